"""The statistics of Agarwal et al. (2021), with 95% stratified bootstrap intervals.

A resample is a row of weights over runs, so each statistic is a few array products, and tasks
count equally however many seeds each has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]

RESAMPLES = 10_000


class Estimate(NamedTuple):
    """The ends are NaN where a single seed leaves no spread to measure."""

    value: Array
    low: Array
    high: Array


def mean_interval(values: Array) -> Estimate:
    """Student's t along the first axis. With few seeds, a bootstrap's is too narrow."""
    n, mean = len(values), values.mean(0)
    half = stdtrit(n - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(n) if n > 1 else np.nan
    return Estimate(mean, mean - half, mean + half)


def mean_band(curves: Array) -> Estimate:
    """For [seed, point] curves. Unlike Student's, this band holds only returns that can occur."""
    weights = _resample(len(curves), np.random.default_rng(0), RESAMPLES // 5)
    return _estimate(weights @ curves, len(curves) > 1)


class Bootstrap:
    """One method's scores, an array of seeds for each task. Seeds are resampled within tasks."""

    def __init__(self, tasks: Sequence[Array], seed: int | Sequence[int] = 0) -> None:
        rng = np.random.default_rng(seed)
        self.tasks = tasks
        self.weights = [_resample(len(scores), rng, RESAMPLES) for scores in tasks]
        self.has_spread = all(len(scores) > 1 for scores in tasks)

    def iqm(self) -> Estimate:
        """The mean of the middle half, with whole runs cut from each end as scipy cuts them."""
        scores = np.concatenate(self.tasks)
        order, cut = scores.argsort(), len(scores) // 4 / len(scores)
        cumulative = np.hstack(self.weights)[:, order].cumsum(1) / len(self.tasks)
        kept = np.diff(cumulative.clip(cut, 1 - cut), prepend=cut)
        return _estimate(kept @ scores[order] / (1 - 2 * cut), self.has_spread)

    def median(self) -> Estimate:
        return self.of_task_means(lambda means: np.median(means, 0))

    def mean(self) -> Estimate:
        return self.of_task_means(lambda means: means.mean(0))

    def of_task_means(self, statistic: Callable[[Array], Array]) -> Estimate:
        """`statistic` reduces [task, resample] means along their first axis."""
        means = np.array([w @ x for w, x in zip(self.weights, self.tasks, strict=True)])
        return _estimate(statistic(means), self.has_spread)

    def profile(self, thresholds: Array) -> Estimate:
        """The share of runs that score above each threshold."""
        above = np.concatenate(self.tasks)[:, None] > thresholds
        return _estimate(np.hstack(self.weights) @ above / len(self.tasks), self.has_spread)

    def improvement(self, other: "Bootstrap") -> Estimate:
        """The chance that a run beats one of `other`'s on a random task. A tie counts half."""
        wins = np.zeros(RESAMPLES + 1)
        for x, y, wx, wy in zip(self.tasks, other.tasks, self.weights, other.weights, strict=True):
            wins += (wx @ ((1 + np.sign(x[:, None] - y)) / 2) * wy).sum(1)
        return _estimate(wins / len(self.tasks), self.has_spread and other.has_spread)


def _resample(n: int, rng: np.random.Generator, count: int) -> Array:
    """Row 0 is the sample itself."""
    counts: Array = np.vstack([np.ones(n), rng.multinomial(n, np.full(n, 1 / n), count)])
    return counts / n


def _estimate(values: Array, has_spread: bool) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5], axis=0) * (1 if has_spread else np.nan)
    return Estimate(values[0], low, high)
