"""From observations to values, by the networks that the flags name."""

import math

import torch
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.networks.cnn import CNN
from cleanrl_style.networks.impala import Impala
from cleanrl_style.networks.mlp import MLP
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError


def encoder(args: BaseArgs, envs: Envs, conv_norm: bool = False) -> tuple[nn.Module, int]:
    """A CNN for images and nothing for vectors, with the width of what comes out."""
    if envs.observations.is_image:
        network = (Impala if args.encoder == "impala" else CNN)(args, envs, conv_norm)
        return network, network.features
    return nn.Identity(), envs.observations.shape[0]


def value_network(args: BaseArgs, envs: Envs, *shape: int, conv_norm: bool = False) -> nn.Module:
    """Observations to [batch, *shape]."""
    body, features = encoder(args, envs, conv_norm)
    head = MLP(args, [features, *args.hidden_sizes, math.prod(shape)], args.layer_norm)
    return nn.Sequential(body, head, nn.Identity() if len(shape) == 1 else nn.Unflatten(1, shape))


def of_action(outputs: Tensor, action: Tensor) -> Tensor:
    """From [batch, action, ...], each row's own action."""
    rows = outputs.shape[:1]
    if outputs.ndim < 2 or action.shape[:1] != rows or action.numel() != rows[0]:
        raise UserError(
            "of_action takes [batch, action, ...] outputs and [batch] actions, not "
            f"{[*outputs.shape]} and {[*action.shape]}"
        )
    if action.is_floating_point():
        raise UserError(f"of_action takes integer actions, not {action.dtype}")
    index = action.long().view(-1, *[1] * (outputs.ndim - 1))
    if outputs.is_cpu:
        return outputs.gather(1, index.expand(-1, 1, *outputs.shape[2:])).squeeze(1)
    # The gradient of a gather is a scatter, which a GPU makes repeatable by sorting.
    actions = torch.arange(outputs.shape[1], device=outputs.device).view(-1, *index.shape[2:])
    return torch.where(index == actions, outputs, 0).sum(1)
