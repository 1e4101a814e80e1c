"""What a script's `Agent` owes the run."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from torch import Tensor, nn

AgentT = TypeVar("AgentT", bound="BaseAgent")


class BaseAgent(nn.Module):
    """Built as `Agent(args, envs)`, on the run's device.

    Its parameters and buffers are the model. A checkpoint also holds its other attributes, so a
    fork's new optimizer, target or counter resumes with no more code.
    """

    extra_shape: tuple[int, ...] = (0,)
    """Of a float32 column that replay keeps beside each action."""

    update: Callable[..., Mapping[str, Tensor]]
    """One gradient step on a batch, returning values to log. The run counts the calls."""

    def play(self, obs: Tensor) -> Tensor:
        """The actions to be evaluated."""
        raise NotImplementedError

    def return_distributions(self, obs: Tensor) -> tuple[Tensor, Tensor] | None:
        """For videos: the atoms, and [batch, action, atom] probabilities, if the agent has them."""
        return None
