"""What a script's `Agent` owes the run, and how the run saves all of it."""

import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from cleanrl_style import optim
from cleanrl_style.args import RunArgs
from cleanrl_style.compute.cuda_graphs import Graphed
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

AgentT = TypeVar("AgentT", bound="BaseAgent")


class BaseAgent(nn.Module):
    """Built as `Agent(args, envs)`, on the run's device.

    Its parameters and buffers are the model. A checkpoint also holds every attribute that is a
    tensor or has a `state_dict`, so a fork's new optimizer or target resumes with no more code.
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


def build(cls: type[AgentT], args: RunArgs, envs: Envs, device: torch.device) -> AgentT:
    with device:
        agent = cls(args, envs)
    optim.configure(helpers(agent).values(), args)
    if args.cuda_graphs and device.type == "cuda":
        for name in ("act", "update"):
            setattr(agent, name, Graphed(getattr(agent, name), device, agent))
    return agent


def helpers(agent: BaseAgent) -> dict[str, Any]:
    """Optimizers, targets and the like: what has state and is no part of the model."""
    return {
        name: value
        for name, value in vars(agent).items()
        if isinstance(value, Tensor) or hasattr(value, "load_state_dict")
    }


def model_state(agent: BaseAgent) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in agent.state_dict().items()}


def training_state(agent: BaseAgent) -> dict[str, Any]:
    return {
        "model": model_state(agent),
        "helpers": {name: _helper_state(name, value) for name, value in helpers(agent).items()},
    }


def _helper_state(name: str, helper: Any) -> Any:
    """Tried out now, as a checkpoint that cannot load would otherwise be found out too late."""
    state = helper if isinstance(helper, Tensor) else helper.state_dict()
    file = io.BytesIO()
    try:
        torch.save(state, file)
        file.seek(0)
        torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise UserError(
            f"agent.{name}.state_dict() may hold only tensors, Python numbers, text, lists and "
            "dicts. Turn NumPy values into tensors"
        ) from error
    return state


@torch.no_grad()
def load_training_state(agent: BaseAgent, state: dict[str, Any]) -> None:
    agent.load_state_dict(state["model"])
    for name, value in helpers(agent).items():
        load = value.copy_ if isinstance(value, Tensor) else value.load_state_dict
        load(state["helpers"][name])


def non_finite(state: Any, path: str = "") -> Iterator[str]:
    """The names of the tensors in a nested state that hold a NaN or an infinity."""
    if isinstance(state, Tensor):
        if not state.isfinite().all():
            yield path
    elif isinstance(state, dict | list):
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            yield from non_finite(value, f"{path}.{key}".lstrip("."))
