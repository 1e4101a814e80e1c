"""Encoders and MLPs. Wide layers may compute in bfloat16; what comes out is float32."""

from cleanrl_style.networks.cnn import CNN
from cleanrl_style.networks.impala import Impala
from cleanrl_style.networks.mlp import MLP, WIDE_LAYER
from cleanrl_style.networks.resets import reset_weights
from cleanrl_style.networks.values import encoder, of_action, value_network

__all__ = [
    "CNN",
    "MLP",
    "WIDE_LAYER",
    "Impala",
    "encoder",
    "of_action",
    "reset_weights",
    "value_network",
]
