"""Notice a script that clips `.grad`, beside an optimizer whose gradients never go there."""

from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from cleanrl_style.wrappers.errors import UserError

WATCHED_STEPS = 2  # between them lies one whole update, wherever in it the clipping stands


class Tripwire:
    """Until an optimizer's second step, each empty `.grad` holds zeros, and writes are noticed.

    Clipping passes over a `.grad` of None in silence. On zeros it leaves a higher version number.
    """

    graph_state = ()  # it is gone before a graph is captured

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = dict.fromkeys(each for each in parameters if each.requires_grad)
        self._steps_left = WATCHED_STEPS
        self._zeros: dict[Tensor, Tensor] = {}
        self._seen: dict[Tensor, tuple[Tensor, int]] = {}
        self._hooks = [
            each.register_post_accumulate_grad_hook(_after_backward) for each in self._parameters
        ]
        self._lay()
        _armed.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tripwire, ([],)  # a copy of a parameter has no .grad and no hooks

    def _lay(self) -> None:
        for each in self._parameters:
            if each.grad is None:
                each.grad = self._zeros[each] = torch.zeros_like(each)
                self._seen[each] = each.grad, each.grad._version

    def holds(self, parameter: Tensor) -> bool:
        """Whether its `.grad` is still the zeros that were put there."""
        return parameter in self._zeros and parameter.grad is self._zeros[parameter]

    def check(self, after_backward_too: bool) -> None:
        """Call at each step that does not read `.grad`."""
        if not self._steps_left:
            return
        for parameter, (grad, version) in self._seen.items():
            if grad._version != version and (after_backward_too or parameter in self._zeros):
                raise UserError(
                    "the script changes .grad, as clip_grad_norm_ does, but this step takes its "
                    "gradients from elsewhere. To clip, give --max-grad-norm or "
                    "Adam(..., max_grad_norm=10), or write adam.zero_grad(); loss.backward(); "
                    "clip_grad_norm_(...); adam.step()"
                )
        self._steps_left -= 1
        if self._steps_left:
            self._lay()  # again, where the network's zero_grad took them away
        else:
            self.remove()

    def remove(self) -> None:
        for parameter in filter(self.holds, self._zeros):
            parameter.grad = None
        _armed.discard(self)
        for hook in self._hooks:
            hook.remove()
        self._steps_left, self._zeros, self._seen, self._hooks = 0, {}, {}, []


_armed = WeakSet[Tripwire]()


def _after_backward(parameter: Tensor) -> None:
    """No method, as a hook that led back to its parameter would keep it alive for ever."""
    assert parameter.grad is not None
    for tripwire in _armed:
        if parameter in tripwire._parameters:
            tripwire._zeros.pop(parameter, None)
            tripwire._seen[parameter] = parameter.grad, parameter.grad._version


def grads_were_used(parameters: list[Tensor]) -> None:
    """An optimizer stepped by these `.grad`. Clipping them was right, whoever shares them."""
    for tripwire in _armed:
        for parameter in parameters:
            tripwire._seen.pop(parameter, None)


register_optimizer_step_post_hook(
    lambda optimizer, *_: grads_were_used(
        [parameter for group in optimizer.param_groups for parameter in group["params"]]
    )
)
