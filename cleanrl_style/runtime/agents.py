"""Build a script's agent, and take its model out and put one in."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from cleanrl_style import optim
from cleanrl_style.agent import AgentT, BaseAgent
from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.compiled import Compiled
from cleanrl_style.compute.cuda_graphs import Graphed
from cleanrl_style.runtime.state import Survey, is_optimizer
from cleanrl_style.wrappers.envs import Envs


def build(
    cls: type[AgentT],
    args: BaseArgs,
    envs: Envs,
    device: torch.device,
    before_update: Callable[[], None] | None = None,
) -> AgentT:
    """The one place where `act` and `update` are wrapped. `before_update` is a training run's."""
    with device:
        agent = cls(args, envs)
    optim.configure(helpers(agent).values(), args)
    if args.cuda_graphs and device.type == "cuda":
        for name in ("act", "update"):
            setattr(agent, name, Graphed(getattr(agent, name), device, agent))
    if before_update:
        compiles = args.compile and device.type == "cpu"
        update = Compiled(agent.update, agent) if compiles else agent.update
        agent.update = _Counted(update, before_update)
    return agent


class _Counted:
    graph_state = ()  # or the whole run would be watched

    def __init__(self, update: Callable[..., Any], count: Callable[[], None]) -> None:
        self.__wrapped__, self._count = update, count

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        self._count()
        return self.__wrapped__(*inputs, **named)


def helpers(agent: BaseAgent) -> dict[str, Any]:
    """Optimizers, targets and the like, at any depth: what has state and is not the model."""
    return {path: place.value for path, place in Survey(agent).helpers.items()}


def weights(agent: BaseAgent) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in agent.state_dict().items()}


def model(
    weights: dict[str, Tensor], attributes: dict[str, Any], step: int, run_id: str
) -> dict[str, Tensor]:
    """A plain `state_dict`. Whatever else `play` may read rides along in its attributes."""
    content = OrderedDict(weights)
    vars(content).update(attributes=attributes, step=step, run_id=run_id)
    return content


def misfit(agent: BaseAgent, stored: Mapping[str, Tensor]) -> str | None:
    """A weight that only one of them has, or has in that shape."""
    own, other = ({(n, w.shape) for n, w in each.items()} for each in (agent.state_dict(), stored))
    return min(own ^ other)[0] if own != other else None


def non_finite(agent: BaseAgent) -> Iterator[str]:
    """Of what learns. Elsewhere an infinity may be meant, as in a mask."""
    for name, parameter in agent.named_parameters():
        if parameter.requires_grad and not parameter.isfinite().all():
            yield name
    for name, helper in helpers(agent).items():
        if is_optimizer(helper) and not _is_finite(helper.state_dict()):
            yield name


def _is_finite(state: Any) -> bool:
    if isinstance(state, dict | list):
        return all(map(_is_finite, state.values() if isinstance(state, dict) else state))
    return not isinstance(state, Tensor) or bool(state.isfinite().all())
