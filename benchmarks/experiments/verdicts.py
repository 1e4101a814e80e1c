"""From two methods' runs to a verdict, by an interval over seeds."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from cleanrl_style.args import flag
from cleanrl_style.report.results import BINS, Result
from cleanrl_style.report.statistics import Array
from cleanrl_style.report.study import planned_steps

Measure = Literal["final", "curve", "start"]
Relation = Literal["above", "level", "differs"]
HOLDS, OPEN, FAILS = 1, 0, -1
MARGIN = 0.1  # the share of what was learned within which two methods are level
START = 2_000_000  # the first fifth of the one-step paper's runs, and all of a shorter one
# What sets the methods apart. The entropy's scale means another thing in continuous SAC.
METHODS_OWN = {"one_step", "mixing", "beta_a", "beta_b", "actor_gradient", "target_entropy_scale"}


class Comparison(NamedTuple):
    outcome: int
    difference: float
    low: float
    high: float
    learned: float
    """From the first training returns to the better method's final score."""


def compare(
    runs: list[Result], others: list[Result], measure: Measure, relation: Relation, tries: int = 1
) -> Comparison:
    """With `tries` methods given a chance, each interval widens so that all hold at 95%."""
    both = [runs, others]
    difference, low, high = welch(measured(runs, measure), measured(others, measure), 0.05 / tries)
    best = max(measured(some, "final").mean() for some in both)
    learned = abs(best - min(curves(some)[:, 0].mean() for some in both))
    margin = MARGIN * learned
    within = -margin <= low and high <= margin
    holds, fails = {
        "above": (low > 0, high <= 0),
        "level": (within, low > margin or high < -margin),
        "differs": (low > 0 or high < 0, within),
    }[relation]
    return Comparison(HOLDS if holds else FAILS if fails else OPEN, difference, low, high, learned)


def confounds(run: Result, other: Result) -> list[str]:
    """Settings that both have, at different values. Any of them could explain a gap."""
    return [
        f"`{flag(name)}` {value} against {theirs}"
        for name, value in run.hyperparameters.items()
        if name not in METHODS_OWN and value != (theirs := other.hyperparameters.get(name, value))
    ]


def verdict(outcomes: Sequence[int], tasks: int, needed: int) -> str:
    """Of a claim that must hold on `needed` of its tasks, from those that have run."""
    if outcomes.count(HOLDS) >= needed:
        return "reproduced"
    if outcomes.count(FAILS) > tasks - needed:
        return "not reproduced"
    return "inconclusive" if outcomes else "not yet run"


def measured(runs: list[Result], measure: Measure) -> Array:
    if measure == "final":
        return final_scores(runs)
    spans = BINS * START // planned_steps(runs[0]) if measure == "start" else BINS
    return np.array(curves(runs)[:, :spans].mean(1))


def welch(x: Array, y: Array, risk: float) -> tuple[float, float, float]:
    """The difference of means, and its interval. SciPy's warns where every seed scores alike."""
    sizes = np.array([len(x), len(y)])
    variances, difference = np.array([x.var(ddof=1), y.var(ddof=1)]) / sizes, x.mean() - y.mean()
    if not (total := variances.sum()):
        return difference, difference, difference
    half = stdtrit(total**2 / (variances**2 / (sizes - 1)).sum(), 1 - risk / 2) * total**0.5
    return difference, difference - half, difference + half


def final_scores(runs: list[Result]) -> Array:
    return np.array([run.evaluation for run in runs], float)


def curves(runs: list[Result]) -> Array:
    return np.array([_curve(run) for run in runs])


def _curve(run: Result) -> Array:
    """Spans before the first episode's end take its return, and any after divergence the score."""
    (score,) = final_scores([run])
    known = [value for value in run.returns if value is not None] or [score]
    returns = [known[0]] * (BINS - len(known)) + known
    middles = (np.arange(BINS) + 0.5) / BINS
    return np.array(
        np.interp(middles * planned_steps(run), middles * run.steps, returns, right=score)
    )
