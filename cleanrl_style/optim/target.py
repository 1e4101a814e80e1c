"""Target networks."""

import copy
import operator
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from cleanrl_style.wrappers.errors import UserError

Network = TypeVar("Network", bound=nn.Module)


class Target(Generic[Network]):
    """A frozen copy of a network, called like it.

    PyTorch's layers are in evaluation mode: dropout is off, and batch norm uses the statistics of
    the last sync. Other layers, such as noisy ones, keep the mode that they had.
    """

    graph_state = ("network",)

    def __init__(self, online: Network) -> None:
        if not isinstance(online, nn.Module):
            raise UserError(f"Target takes an nn.Module, not a {type(online).__name__}")
        self.network = copy.deepcopy(online).requires_grad_(False)
        # In a tensor, so that a graph or a compiled update that syncs also counts.
        self._syncs, self._one = (
            torch.zeros((), dtype=torch.int64),
            torch.ones((), dtype=torch.int64),
        )
        pairs = [*zip(self.network.modules(), online.modules(), strict=True)]
        for own, _ in pairs:
            if isinstance(own, _NormBase | _DropoutNd) or type(own).__module__.startswith("torch."):
                own.training = False
        self._weights: list[Tensor] = [*self.network.parameters()]
        self._online_weights: list[Tensor] = [*online.parameters()]
        self._with_buffers = [(own, other) for own, other in pairs if own._buffers]
        # Walking the modules at each sync would cost more than a small network's copy.
        modules = [module for pair in pairs for module in pair]
        self._tables = [table for m in modules for table in (m._modules, m._parameters) if table]
        self._parts = self._current_parts()

    @property
    def syncs(self) -> int:
        return int(self._syncs)

    @syncs.setter
    def syncs(self, count: int) -> None:
        self._syncs.fill_(count)

    def __call__(self, *inputs: Any, **named: Any) -> Tensor:
        output: Tensor = self.network(*inputs, **named)
        return output

    @torch.no_grad()
    def sync(self, tau: float = 1.0) -> None:
        """Move the weights a share `tau` of the way to the online network, and copy its buffers."""
        if not 0 <= tau <= 1:
            raise UserError(f"tau is the share of the way that a target moves, 0 to 1, not {tau}")
        parts = self._current_parts()
        if len(parts) != len(self._parts) or any(map(operator.is_not, parts, self._parts)):
            raise UserError(
                "a layer or parameter was added or replaced after its Target was made. Finish the "
                "network first, and change weights in place, as reset_weights does"
            )
        if self._weights and tau == 1:
            torch._foreach_copy_(self._weights, self._online_weights)
        elif self._weights:
            torch._foreach_lerp_(self._weights, self._online_weights, tau)
        for own, online in self._with_buffers:
            for name, buffer in own._buffers.items():
                if buffer is not None:
                    buffer.copy_(getattr(online, name))
        self._syncs.add_(self._one)

    def _current_parts(self) -> list[object]:
        return [self.network, *(part for table in self._tables for part in table.values())]

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "syncs": self.syncs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.syncs = state["syncs"]
