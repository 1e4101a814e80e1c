"""Encoders and MLPs. Wide layers may compute in bfloat16; what comes out is float32."""

from cleanrl_style.networks.cnn import CNN
from cleanrl_style.networks.impala import Impala
from cleanrl_style.networks.mlp import MLP
from cleanrl_style.networks.resets import reset_weights
from cleanrl_style.networks.values import encoder, of_action, value_network

__all__ = ["CNN", "MLP", "Impala", "encoder", "of_action", "reset_weights", "value_network"]
