"""Prioritized replay (Schaul et al., 2016). It uses only what `Replay` offers to any fork.

Each transition's chance is a whole number, so sums are exact in any order and a GPU repeats them.
The chances lie in about √n blocks of √n, each with its sum: a draw finds a block, then a row.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cleanrl_style.replay import Layout, Replay
from cleanrl_style.wrappers.envs import Envs, Step
from cleanrl_style.wrappers.errors import UserError

UNIT = 2**24  # the chance of a priority of 1. No transition in the buffer has less than 1


class WeightedBatch(NamedTuple):
    """`Batch`'s fields, and two more."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    extra: Tensor
    ids: Tensor
    """For `set_priorities`."""
    weights: Tensor
    """Each loss's importance weight: its probability to the power -β, over the batch's largest."""


class PrioritizedReplay(Replay):
    """Draws in proportion to priority ** alpha. New transitions get the largest priority so far."""

    graphed = ("sample", "set_priorities")

    def __init__(
        self, envs: Envs, layout: Layout, gamma: float, device: torch.device, alpha: float = 0.5
    ) -> None:
        if not 0 <= alpha < math.inf:
            raise UserError(f"the priorities' exponent must be 0 or more, not {alpha}")
        super().__init__(envs, layout, gamma, device)
        self.alpha = alpha
        self._width = math.isqrt(self.n_rows) + 1  # which leaves a spare row at the end
        self._blocks = torch.zeros(self._width, self._width, dtype=torch.int64, device=device)
        self._chances, self._sums = self._blocks.view(-1), self._blocks.sum(1)
        self._largest = torch.full((), UNIT, device=device)
        self._limit = 2**62 // len(self._chances)  # so that no sum overflows

    def clear(self, envs: Envs) -> None:
        super().clear(envs)
        self._blocks.zero_()
        self._sums.zero_()
        self._largest.fill_(UNIT)

    def add(self, step: Step, extra: Tensor | None = None) -> None:
        before = self.ids
        super().add(step, extra)
        self._fill(range(before.start, self.ids.start), 0)
        self._fill(range(max(before.stop, self.ids.start), self.ids.stop), self._largest)

    def sample_ids(self, batch_size: int) -> Tensor:
        """One from each of `batch_size` equal shares of the total."""
        self.check_not_empty()
        ends = self._sums.cumsum(0)
        shares = torch.rand(batch_size, dtype=torch.float64, device=self.device)
        shares += torch.arange(batch_size, device=self.device)
        draws = (shares / batch_size * ends[-1]).long().minimum(ends[-1] - 1)
        blocks = torch.searchsorted(ends, draws, right=True)
        draws -= (ends - self._sums).index_select(0, blocks)
        row_ends = self._blocks.index_select(0, blocks).cumsum(1)
        places = torch.searchsorted(row_ends, draws[:, None], right=True).squeeze(1)
        first = self.window[0]
        return first + (blocks * self._width + places - first) % self.n_rows

    def sample(self, batch_size: int, beta: Tensor | float = 1.0) -> WeightedBatch:  # type: ignore[override]
        ids = self.sample_ids(batch_size)
        chances = self._chances.index_select(0, ids % self.n_rows)
        exponent = beta.to(self.device) if isinstance(beta, Tensor) else beta
        return WeightedBatch(*self.fetch(ids), ids, (chances.min() / chances) ** exponent)

    def set_priorities(self, ids: Tensor, priorities: Tensor) -> None:
        """Signs are dropped. An id given twice takes the larger, and one that has left neither."""
        if ids.ndim != 1 or ids.dtype != torch.int64 or priorities.shape != ids.shape:
            raise UserError(
                f"set_priorities needs a vector of int64 ids and one priority for each, not "
                f"{ids.dtype} {(*ids.shape,)} and {(*priorities.shape,)}"
            )
        ids, priorities = ids.to(self.device), priorities.detach().to(self.device)
        chances = (priorities.double().abs() ** self.alpha * UNIT).nan_to_num(self._limit)
        held = self.holds(ids)
        chances = chances.clamp(1, self._limit).long() * held
        rows = torch.where(held, ids % self.n_rows, self.n_rows)
        _assign(self._chances, rows, chances)
        blocks = rows // self._width
        _assign(self._sums, blocks, self._blocks.index_select(0, blocks).sum(1))
        self._largest.clamp_(min=chances.max())

    def state_dict(self) -> dict[str, Any]:
        chances = self._chances[self._rows_held()]
        return super().state_dict() | {"chances": chances.cpu(), "largest": int(self._largest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if len(state.get("chances", ())) != len(self):
            raise UserError("cannot resume: the checkpoint has no priorities for this buffer")
        self._chances[self._rows_held()] = state["chances"].to(self.device)
        torch.sum(self._blocks, 1, out=self._sums)
        self._largest.fill_(state["largest"])

    def _rows_held(self) -> Tensor:
        return torch.arange(self.ids.start, self.ids.stop, device=self.device) % self.n_rows

    def _fill(self, ids: range, chance: Tensor | int) -> None:
        while ids:  # twice where they wrap around
            first = ids.start % self.n_rows
            end = min(first + len(ids), self.n_rows)
            self._chances[first:end] = chance
            blocks = slice(first // self._width, (end - 1) // self._width + 1)
            torch.sum(self._blocks[blocks], 1, out=self._sums[blocks])
            ids = ids[end - first :]


def _assign(column: Tensor, rows: Tensor, values: Tensor) -> None:
    """Where rows repeat, a GPU's `column[rows] = values` must sort them to be repeatable."""
    column.index_fill_(0, rows, 0).scatter_reduce_(0, rows, values, "amax")
