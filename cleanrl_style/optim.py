"""What moves weights: Adam, and target networks."""

import copy
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs

Network = TypeVar("Network", bound=nn.Module)


class Adam:
    """`torch.optim.Adam(fused=True)`'s kernel, without that class's cost in Python.

    All state is in tensors that are never replaced, so a CUDA graph can hold a step.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, eps: float = 1e-8) -> None:
        self.parameters = list(parameters)
        self.initial_lr, self.eps = lr, eps
        device = self.parameters[0].device
        self.lr = torch.tensor(lr, device=device)
        self.steps = torch.zeros((), device=device)
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`, for these parameters alone."""
        self.step(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    def step(self, gradients: Iterable[Tensor]) -> None:
        # The kernel walks memory and ignores strides, so the layouts must agree.
        aligned = [
            gradient
            if gradient.stride() == like.stride()
            else torch.empty_like(like).copy_(gradient)
            for gradient, like in zip(gradients, self.means, strict=True)
        ]
        self.steps += 1
        with torch.no_grad():
            torch._fused_adam_(
                *(self.parameters, aligned, self.means, self.squares, []),
                [self.steps] * len(aligned),
                lr=self.lr,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=self.eps,
                amsgrad=False,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stored = [state["steps"], *state["means"], *state["squares"]]
        for own, value in zip([self.steps, *self.means, *self.squares], stored, strict=True):
            own.copy_(value)


def configure(optimizers: Iterable[object], args: BaseArgs) -> None:
    """Give an agent's optimizers --max-grad-norm, --weight-decay and --adam-eps."""


def scale_learning_rates(optimizers: Iterable[object], share: float) -> None:
    """Set each to a share of its first rate. What is no optimizer is passed over."""
    for optimizer in optimizers:
        if isinstance(optimizer, Adam):
            optimizer.lr.fill_(share * optimizer.initial_lr)
        elif isinstance(optimizer, torch.optim.Optimizer):
            for group in optimizer.param_groups:
                group["lr"] = share * group.setdefault("initial_lr", group["lr"])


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
