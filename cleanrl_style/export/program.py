"""An agent's `play` as a `torch.export` program, checked against the agent."""

import io
import json
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr

import numpy as np
import torch
from torch import Tensor, nn

from cleanrl_style.agent import BaseAgent
from cleanrl_style.compute.device import python_random_state
from cleanrl_style.compute.graph_guards import Watch
from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.errors import UserError


class Player(nn.Module):
    """`play`, and then what `Actions.decode` does, in tensors."""

    table: Tensor

    def __init__(self, agent: BaseAgent, actions: Actions) -> None:
        super().__init__()
        self.agent, self.continuous = agent, not actions.n
        levels = np.arange(actions.n) if actions.n else np.array([-1.0, 1.0])
        chosen = np.stack([np.full(actions.shape, level) for level in levels])
        self.register_buffer("table", torch.tensor(actions.decode(chosen, len(levels))))

    def forward(self, obs: Tensor) -> Tensor:
        # A program does not look at its input's type, and would read floats' bytes as pixels.
        if obs.dtype == torch.uint8:
            torch.ops.aten._assert_tensor_metadata.default(obs, dtype=torch.uint8)
        else:
            obs = torch.empty(obs.shape).copy_(obs)
        decoded: Tensor
        table = self.table.reshape(len(self.table), -1)
        action = self.agent.play(obs.contiguous()).reshape(obs.shape[0], -1)
        if self.continuous:
            low, high = table.double()
            decoded = low.lerp(high, (action.double() + 1) / 2).to(table.dtype)
        else:
            decoded = table.gather(0, action.long().expand(-1, table.shape[1]))
        return decoded.view(-1, *self.table.shape[1:])


@torch.no_grad()
def export_program(
    agent: BaseAgent, actions: Actions, batches: Sequence[Tensor], about: dict[str, object]
) -> bytes:
    """`batches` are real observations, in batches of several sizes."""
    # torch.export.save warns of weights that are laid out channels last.
    agent.requires_grad_(False).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    example, file = batches[0][[0, 0, 0]], io.BytesIO()
    try:
        # The tracer prints half-made graphs, and warns of state in Python, which _check refuses.
        with redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            program = torch.export.export(
                Player(agent, actions),
                (example,),
                dynamic_shapes=[{0: torch.export.Dim("batch")}],
                strict=True,  # otherwise len(obs) would fix the size of the batch
            )
        torch.export.save(program, file, extra_files={"about.json": json.dumps(about, indent=2)})
    except Exception as error:  # the tracer's errors share no other base
        cause = "\n".join(str(error).strip().splitlines()[:2])
        for frame in (getattr(error, "real_stack", None) or [])[-1:]:
            cause += f"\n  At {frame.filename}:{frame.lineno}"
        raise UserError(
            f"torch.export cannot trace this agent's play: {cause}\nIt must be tensor operations "
            "for any size of batch: no .item(), no `if` on a tensor, and no NumPy"
        ) from error
    file.seek(0)
    _check(torch.export.load(file).module(), agent, actions, batches)
    return file.getvalue()


def _check(
    loaded: nn.Module, agent: BaseAgent, actions: Actions, batches: Sequence[Tensor]
) -> None:
    watch, draws = Watch(agent, agent.play), python_random_state()
    harmless = watch.obstacle()  # such as a NumPy array that is only there
    for seed, obs in enumerate(batches):
        torch.manual_seed(seed)
        expected = actions.decode(agent.play(obs).numpy(), len(obs))
        if draws != python_random_state():
            raise UserError("play draws from Python's or NumPy's generator, which no file can hold")
        if (change := watch.obstacle()) != harmless:
            raise UserError(f"play keeps state that no file can hold: {change}")
        torch.manual_seed(seed)
        found = loaded(obs).numpy()
        if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-5):
            raise UserError(
                f"the exported policy chose other actions than the agent, in a batch of {len(obs)}."
                " Does play use Python values that change, or args.actions a mapping of its own?"
            )
