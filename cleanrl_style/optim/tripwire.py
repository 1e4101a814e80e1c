"""Notice a script that clips `.grad`, beside an optimizer whose gradients never go there."""

import torch
from torch import Tensor

from cleanrl_style.wrappers.errors import UserError

WATCHED_STEPS = 2  # between them lies one whole update, wherever in it the clipping stands


class Tripwire:
    """Until an optimizer's second step, each empty `.grad` holds zeros, and writes are noticed.

    Clipping passes over a `.grad` of None in silence. On zeros it leaves a higher version number.
    """

    graph_state = ()  # it is gone before a graph is captured

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = [each for each in parameters if each.requires_grad]
        self._steps_left = WATCHED_STEPS
        self._zeros: set[Tensor] = set()
        self._seen: dict[Tensor, tuple[Tensor, int]] = {}
        self._hooks = [
            each.register_post_accumulate_grad_hook(self._after_backward)
            for each in self._parameters
        ]
        for each in self._parameters:
            if each.grad is None:
                each.grad = torch.zeros_like(each)
                self._zeros.add(each)
            self._seen[each] = each.grad, each.grad._version

    def _after_backward(self, parameter: Tensor) -> None:
        assert parameter.grad is not None
        self._zeros.discard(parameter)
        self._seen[parameter] = parameter.grad, parameter.grad._version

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
        if not self._steps_left:
            self.remove()

    def remove(self) -> None:
        for parameter in self._zeros:
            if parameter.grad is self._seen[parameter][0]:
                parameter.grad = None
        for hook in self._hooks:
            hook.remove()
        self._steps_left, self._zeros, self._seen, self._hooks = 0, set(), {}, []
