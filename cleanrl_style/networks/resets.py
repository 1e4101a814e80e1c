"""Start a network afresh, wholly or in part, in the tensors that it has."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cleanrl_style.wrappers.errors import UserError


@torch.no_grad()
def reset_weights(
    network: nn.Module,
    keep: float = 0.0,
    *,
    only: Iterable[Tensor] | None = None,
    fresh: nn.Module | None = None,
) -> None:
    """Set each weight to `keep * old + (1 - keep) * new`. Optimizers and targets stay attached.

    The new weights are those of `fresh`, or are drawn by each layer's `reset_parameters`.
    `only` names the parameters to change.
    """
    if not isinstance(network, nn.Module):
        raise UserError("reset_weights takes an nn.Module, such as online[1] or target.network")
    if not 0 <= keep <= 1:
        raise UserError(f"keep is a share, from 0 to 1, not {keep}")
    old = _tensors(network)
    if only is not None:
        chosen = {only} if isinstance(only, Tensor) else set(only)
        if not chosen or not chosen <= set(old.values()):
            raise UserError("only= must list parameters of the network that is reset")
        old = {name: tensor for name, tensor in old.items() if tensor in chosen}
    new = _tensors(_redrawn(network, set(old)) if fresh is None else fresh)
    for name, tensor in old.items():
        if name not in new or new[name].shape != tensor.shape:
            raise UserError(f"the fresh network has no {name} of shape {[*tensor.shape]}")
    for name, tensor in old.items():
        value = new[name].to(tensor)
        if keep and tensor.is_floating_point():  # a constant stays exact, even a mask of -inf
            value = torch.where(value == tensor, tensor, value.lerp(tensor, keep))
        tensor.copy_(value)


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    return {**dict(network.named_parameters()), **dict(network.named_buffers())}


def _redrawn(network: nn.Module, wanted: set[str]) -> nn.Module:
    fresh, drawn = copy.deepcopy(network), set[Tensor]()

    def redraw(module: nn.Module) -> None:
        # PyTorch's attention and transformer layers have the second name.
        for name in ("reset_parameters", "_reset_parameters"):
            if hasattr(module, name):
                getattr(module, name)()
                drawn.update(module.parameters())

    fresh.apply(redraw)  # a layer comes after its parts, and may draw them again its own way
    for name, parameter in fresh.named_parameters():
        if name in wanted and parameter not in drawn:
            raise UserError(
                f"nothing says how to draw {name} anew. Give its module a reset_parameters(), or "
                "pass a newly built network as fresh="
            )
    return fresh
