"""Target networks."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


class Target(Generic[Network]):
    """A frozen copy of a network, called like it."""

    graph_state = ("network",)  # the count of syncs is only for the log

    def __init__(self, online: Network) -> None:
        self.network = copy.deepcopy(online).requires_grad_(False)
        self.syncs = 0
        self._weights: list[Tensor] = [*self.network.parameters()]
        self._online_weights = [weight.detach() for weight in online.parameters()]
        self._buffers = [*zip(self.network.buffers(), online.buffers(), strict=True)]

    def __call__(self, *inputs: Tensor) -> Tensor:
        output: Tensor = self.network(*inputs)
        return output

    def sync(self, tau: float = 1.0) -> None:
        """Move a share `tau` of the way to the online network."""
        if tau == 1:
            torch._foreach_copy_(self._weights, self._online_weights)
        else:
            torch._foreach_lerp_(self._weights, self._online_weights, tau)
        for own, online in self._buffers:
            own.copy_(online)
        self.syncs += 1

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "syncs": self.syncs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.syncs = state["syncs"]
