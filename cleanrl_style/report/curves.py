"""What a learning curve shows, and one method's seeds on common points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from cleanrl_style.report.published import Published
from cleanrl_style.report.results import BINS, Result, Spans
from cleanrl_style.report.statistics import Array
from cleanrl_style.report.study import Study, planned_steps

XAxis = Literal["steps", "frames"]
Series = tuple[Array, Array]


@dataclass
class View:
    """What the user asked to see."""

    x_axis: XAxis = "steps"
    smooth: int = 1
    metrics: tuple[str, ...] = ()
    published: Published = field(default_factory=Published)


class Quantity(NamedTuple):
    label: str
    points: Callable[[Result], Series]
    """A run's steps, and its values at them."""
    is_return: bool = True


def training(study: Study) -> Quantity:
    return Quantity("Training return", lambda run: _held(study, run, _spans(run, run.returns)))


def evaluation(study: Study) -> Quantity:
    def points(run: Result) -> Series:
        has_final = run.evaluation is not None and not run.diverged
        pairs = [*run.evaluations, *[(run.steps, run.evaluation)] * has_final]
        steps, scores = np.array(pairs, float).reshape(-1, 2).T
        return _held(study, run, (steps, scores))

    return Quantity("Evaluation return", points)


def metric(name: str) -> Quantity:
    return Quantity(name, lambda run: _spans(run, run.metrics.get(name, [None] * BINS)), False)


def seed_curves(runs: list[Result], quantity: Quantity, timed: bool = False) -> Series:
    """Common x, and [seed, x] values, from where every seed has one. An ended run keeps its last.

    A seed with no curve, such as one that was evaluated only at its end, has no row.
    """
    series = [(run, *quantity.points(run)) for run in runs]
    most = max([len(x) for run, x, _ in series if not run.diverged] or [1])
    last = max(x.max(initial=0) for _, x, _ in series)
    series = [(run, x, y) for run, x, y in series if len(x) and (x[0] < last or most == 1)]
    if not (most and series):
        return np.empty(0), np.empty((0, 0))
    xs = [_seconds(run, x) if timed else x for run, x, _ in series]
    whole = [x for x, (run, *_) in zip(xs, series, strict=True) if not run.diverged]
    longest = max(whole or xs, key=lambda x: x[-1])
    start, end = max(x[0] for x in xs), max(x[-1] for x in xs)
    common = np.unique([start, *longest[longest > start], end])
    return common, np.array([np.interp(common, x, s[2]) for x, s in zip(xs, series, strict=True)])


def smoothed(curves: Array, width: int) -> Array:
    """A centred moving average. It narrows towards each end, so that it shifts no trend."""
    index = np.arange(curves.shape[1])
    reach = np.minimum((width + 1) / 2, 1 + np.minimum(index, index[::-1]))
    weights = (reach - abs(index[:, None] - index)).clip(0, 1)
    result: Array = curves @ (weights / weights.sum(0))
    return result


def _spans(run: Result, spans: Spans) -> Series:
    steps, values = np.arange(1, BINS + 1) / BINS * run.steps, np.array(spans, float)
    return steps[~np.isnan(values)], values[~np.isnan(values)]


def _held(study: Study, run: Result, series: Series) -> Series:
    """From where it diverged, a run stays at the score that the tables count."""
    if not run.diverged:
        return series
    steps, values = series
    before, (score,) = steps < run.steps, study.scores([run])
    start = run.steps if len(steps) else 0
    return np.r_[steps[before], start, planned_steps(run)], np.r_[values[before], score, score]


def _seconds(run: Result, steps: Array) -> Array:
    return np.interp(steps, np.arange(BINS + 1) / BINS * run.steps, [0, *run.seconds])
