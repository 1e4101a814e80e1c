"""Adam and RAdam, whose state is in tensors that are never replaced: a graph can hold a step."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cleanrl_style.optim.tripwire import Tripwire, grads_were_used
from cleanrl_style.wrappers.errors import UserError


class Adam:
    """`torch.optim.AdamW(fused=True)`'s kernel, without that class's cost in Python.

    As there, a step leaves alone the parameters that are frozen or that its loss does not reach.
    A `max_grad_norm` of 0 does not clip.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        eps: float = 1e-8,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        max_grad_norm: float = 0.0,
    ) -> None:
        self.parameters = _distinct(parameters)
        if not all(value >= 0 for value in (lr, eps, weight_decay, max_grad_norm)):
            raise UserError("lr, eps, weight_decay and max_grad_norm must each be 0 or more")
        if not all(0 <= beta < 1 for beta in betas):
            raise UserError(f"betas must be at least 0 and below 1, not {betas}")
        self.eps, self.betas = eps, betas
        self.weight_decay, self.max_grad_norm = weight_decay, max_grad_norm
        device = self.parameters[0].device
        self._lr = torch.tensor(lr, dtype=torch.float64, device=device)
        self.lr_share = torch.ones_like(self._lr)
        """What --anneal-lr multiplies `lr` by."""
        self._rate, self._one = torch.zeros((), device=device), torch.ones((), device=device)
        self.steps = torch.zeros(len(self.parameters), device=device)
        self.means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._own_steps = self.steps.unbind()
        self._tripwire = Tripwire(self.parameters)

    @property
    def lr(self) -> Tensor:
        """Set it to a number or a tensor at any time. A checkpoint keeps it."""
        return self._lr

    @lr.setter
    def lr(self, value: Tensor | float) -> None:
        self._lr.fill_(value.detach().squeeze() if isinstance(value, Tensor) else value)

    @property
    def rate(self) -> Tensor:
        """The next step's learning rate, after annealing."""
        return torch.mul(self._lr, self.lr_share, out=self._rate)

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`, for these parameters alone. It neither reads nor sets `.grad`."""
        if loss.numel() != 1:
            raise UserError(f"a loss must be one number, not {[*loss.shape]}. Take its mean")
        self._tripwire.check(after_backward_too=True)
        live = [index for index, each in enumerate(self.parameters) if each.requires_grad]
        gradients: Sequence[Tensor | None] = [None] * len(live)
        if live and loss.requires_grad:
            inputs = [self.parameters[index] for index in live]
            gradients = torch.autograd.grad(loss, inputs, allow_unused=True)
        self._step(zip(live, gradients, strict=True))

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters:
            if parameter.grad is None or self._tripwire.holds(parameter):
                continue
            parameter.grad = None if set_to_none else torch.zeros_like(parameter)

    def step(self, gradients: Iterable[Tensor | None] | None = None) -> None:
        """One step by a gradient for each parameter, or by the `.grad` that `backward` left."""
        if gradients is None:
            self._tripwire.remove()
            grads_were_used(self.parameters)
            gradients = [parameter.grad for parameter in self.parameters]
        else:
            gradients = [*gradients]
            self._tripwire.check(after_backward_too=False)
            if len(gradients) != len(self.parameters) or any(
                gradient is not None and (gradient.shape, gradient.dtype) != (own.shape, own.dtype)
                for gradient, own in zip(gradients, self.parameters, strict=True)
            ):
                raise UserError("step needs one gradient for each parameter, of its shape and type")
        self._step(enumerate(gradients))

    def reset(self, parameters: Iterable[Tensor] | None = None) -> None:
        """Forget the moments and the count of steps, for these parameters or for all."""
        places = {parameter: index for index, parameter in enumerate(self.parameters)}
        chosen = self.parameters if parameters is None else _distinct(parameters)
        if not all(parameter in places for parameter in chosen):
            raise UserError("reset was given a parameter that is not this optimizer's")
        for index in map(places.__getitem__, chosen):
            torch._foreach_zero_([self._own_steps[index], self.means[index], self.squares[index]])

    def _step(self, numbered: Iterable[tuple[int, Tensor | None]]) -> None:
        found = {index: self._aligned(index, each) for index, each in numbered if each is not None}
        if not found:
            raise UserError(
                "no gradient reaches this optimizer's parameters. Is the loss detached or another "
                "network's, are they frozen or replaced, or did step() come before backward()?"
            )
        gradients: Sequence[Tensor] = [*found.values()]
        if self.max_grad_norm:
            norm = torch.nn.utils.get_total_norm(gradients)
            scale = (self.max_grad_norm / (norm + 1e-6)).clamp_(max=1)
            gradients = torch._foreach_mul(list(gradients), scale)
        if len(found) == len(self.parameters):
            self.steps.add_(self._one)  # quicker than a Python number
        else:
            torch._foreach_add_([self._own_steps[index] for index in found], 1)
        with torch.no_grad():
            self._move([*found], gradients)

    def _aligned(self, index: int, gradient: Tensor) -> Tensor:
        """The kernel walks memory and ignores strides, so the layouts must agree."""
        parameter, like = self.parameters[index], self.means[index]
        layout = like.stride()
        if parameter.stride() != layout or parameter.dtype != like.dtype:
            raise UserError(
                "a parameter is a slice of another tensor, or changed its type or layout after its "
                "optimizer was made. Call .to(...) before making the optimizer"
            )
        return gradient if gradient.stride() == layout else torch.empty_like(like).copy_(gradient)

    def _move(self, indices: list[int], gradients: Sequence[Tensor]) -> None:
        steps = [self._own_steps[index] for index in indices]
        self._kernel(indices, gradients, steps, self.rate, self.weight_decay)

    def _kernel(
        self,
        indices: list[int],
        gradients: Sequence[Tensor],
        steps: list[Tensor],
        rate: Tensor,
        weight_decay: float,
    ) -> None:
        (torch._fused_adamw_ if weight_decay else torch._fused_adam_)(
            [self.parameters[index] for index in indices],
            list(gradients),
            [self.means[index] for index in indices],
            [self.squares[index] for index in indices],
            [],
            steps,
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"lr": self._lr, "steps": self.steps, "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Format 1 has no rate, and one count of steps for all parameters.
        self.lr = state.get("lr", self._lr)
        stored = [state["steps"], *state["means"], *state["squares"]]
        for own, value in zip([self.steps, *self.means, *self.squares], stored, strict=True):
            own.copy_(value)


class RAdam(Adam):
    """Rectified Adam (Liu et al., 2020), as `torch.optim.RAdam` with decoupled weight decay."""

    def _move(self, indices: list[int], gradients: Sequence[Tensor]) -> None:
        beta1, beta2 = self.betas
        t = self.steps.double()
        faded, limit = beta2**t, 2 / (1 - beta2) - 1
        rho = limit - 2 * t * faded / (1 - faded)
        rectifier = (1 - faded) * (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        rate, adaptive = self.rate / (1 - beta1**t), rho > 5
        # Until the variance can be trusted, a step follows the mean alone.
        adaptive_rates = torch.where(adaptive, rate * rectifier.sqrt(), 0).float().unbind()
        plain_rates = torch.where(adaptive, 0, -rate).float().unbind()
        if self.weight_decay:
            parameters = [self.parameters[index] for index in indices]
            torch._foreach_mul_(parameters, 1 - self.rate * self.weight_decay)
        # The rates correct the moments' bias already, and at this step the kernel does not.
        late = self.steps.new_full((), 1e30)
        for index, gradient in zip(indices, gradients, strict=True):
            self._kernel([index], [gradient], [late], adaptive_rates[index], 0.0)
            self.parameters[index].addcmul_(self.means[index], plain_rates[index])


def _distinct(parameters: Iterable[Tensor]) -> list[Tensor]:
    """Two networks that share an encoder list it twice, and it must take one step."""
    listed = [parameters] if isinstance(parameters, Tensor | nn.Module) else [*parameters]
    if not listed:
        raise UserError("the list of parameters is empty. A generator can be used only once")
    if not all(isinstance(each, Tensor) and each.is_leaf for each in listed):
        raise UserError(
            "an optimizer takes parameters, as network.parameters() gives them. For groups with "
            "other settings, make an optimizer for each"
        )
    return [*dict.fromkeys(listed)]
