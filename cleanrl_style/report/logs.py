"""From a run's metrics.jsonl to a few numbers for each curve."""

import functools
import re
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from cleanrl_style.report.methods import group_by
from cleanrl_style.report.results import BINS, Spans
from cleanrl_style.report.statistics import Array

Steps = NDArray[np.int64]

RETURN, EVALUATION, SPEED = "charts/episodic_return", "eval/episodic_return", "charts/SPS"
# Python writes these, and JSON has no such numbers.
NOT_FINITE = re.compile(rb'(?<=": )(NaN|-?Infinity)(?=[,}])')


class Log:
    def __init__(self, path: Path, metrics: Sequence[str] = ()) -> None:
        self._metrics = metrics
        self._keys = tuple(dict.fromkeys([RETURN, EVALUATION, SPEED, *metrics]))
        content = path.read_bytes()
        end = content.rfind(b"\n") + 1
        self.is_cut = end < len(content)
        decode = _decoder(self._keys).decode_lines
        try:
            try:
                self._rows = decode(content[:end])
            except msgspec.DecodeError:  # the search costs more than the parsing
                self._rows = decode(NOT_FINITE.sub(b"null", content[:end]))
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}") from None
        self.last_step: int = self._rows[-1].global_step if self._rows else 0

    def returns(self, end: int, num_envs: int) -> tuple[Spans, float | None]:
        """The learning curve, and the mean return in the last tenth of the run."""
        steps, scores = self._series(RETURN)
        return _spans(steps, scores, end, num_envs), mean(scores[steps > 0.9 * end].tolist())

    def evaluations(self, before: int) -> list[tuple[int, float]]:
        steps, scores = self._series(EVALUATION)
        played = group_by(zip(steps.tolist(), scores.tolist(), strict=True), lambda pair: pair[0])
        means = ((step, mean([score for _, score in some]) or 0.0) for step, some in played.items())
        return [(step, score) for step, score in means if step < before]

    def metrics(self, end: int, num_envs: int) -> dict[str, Spans]:
        series = {name: self._series(name) for name in self._metrics}
        return {
            name: _spans(steps, values, end, num_envs if "/episodic_" in name else 1)
            for name, (steps, values) in series.items()
            if len(steps)
        }

    def clock(self, end: int, seconds: float) -> list[float]:
        """At the end of each span. The logged speed is the mean since the run's start."""
        steps, speeds = self._series(SPEED)
        marks, times = steps[steps < end], (steps / speeds)[steps < end]
        clock = np.interp(_ends(end), np.r_[0, marks, end], np.r_[0, times, seconds])
        return [*map(_rounded, clock)]

    def _series(self, key: str) -> tuple[Steps, Array]:
        get = attrgetter(f"value{self._keys.index(key)}")
        rows = [row for row in self._rows if get(row) is not None]
        return np.array([row.global_step for row in rows], int), np.array([*map(get, rows)], float)


def keys(path: Path) -> set[str]:
    found = re.findall(r'"([^"]+)": ', path.read_text(errors="replace"))
    return set(found) - {"global_step"}


def mean(values: list[float]) -> float | None:
    return _rounded(sum(values) / len(values), 8) if values else None


@functools.cache
def _decoder(keys: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Skipping the other keys while parsing is what makes gigabytes of logs quick."""
    kinds: dict[str, Any] = {SPEED: Annotated[float, msgspec.Meta(gt=0)]}
    fields = [(f"value{i}", kinds.get(key, float) | None, None) for i, key in enumerate(keys)]
    names = {f"value{i}": key for i, key in enumerate(keys)}
    row = msgspec.defstruct("Row", [("global_step", int), *fields], rename=names, gc=False)
    return msgspec.json.Decoder(row)


def _spans(steps: Steps, values: Array, end: int, num_envs: int) -> Spans:
    """The mean in each span, in which every environment has a say.

    Environments start together, so a short span may hold only the episodes that ended early.
    One that has no value in a span adds a value interpolated from its own others.
    """
    if not len(steps):
        return [None] * BINS
    ends = _ends(end)
    spans = np.searchsorted(ends[:-1], steps)
    cells, size = (steps - 1) % num_envs * BINS + spans, num_envs * BINS
    counts = np.bincount(cells, minlength=size).reshape(-1, BINS)
    sums = np.bincount(cells, values, size).reshape(-1, BINS)
    for count, total in zip(counts, sums, strict=True):
        if (known := count > 0).any():
            total[~known] = np.interp(ends[~known], ends[known], total[known] / count[known])
            count[~known] = 1
    means = sums.sum(0) / counts.sum(0)
    return [_rounded(value) if i >= spans.min() else None for i, value in enumerate(means)]


def _ends(end: int) -> Array:
    return np.arange(1, BINS + 1) * end / BINS


def _rounded(value: float, digits: int = 5) -> float:
    return float(f"{value:.{digits}g}")
