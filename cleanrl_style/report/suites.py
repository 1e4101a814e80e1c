"""Scores put on one scale, and methods compared across the environments that they share."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cleanrl_style.report.human import ATARI_5, atari_5, human_normalized
from cleanrl_style.report.methods import group_by
from cleanrl_style.report.statistics import Array, Bootstrap, Estimate
from cleanrl_style.report.study import Study, first_returns

MOST_FOR_ALL_PAIRS = 5


@dataclass
class Suite:
    key: str
    title: str
    scale: str
    description: str
    envs: list[str]
    """Those that the aggregates are over."""
    aggregates: dict[str, dict[str, Estimate]]
    """Method, best first, then the statistic's name."""
    thresholds: Array
    profiles: dict[str, Estimate]
    improvements: dict[tuple[str, str], Estimate]
    atari_5: dict[str, Estimate]
    """For each method that ran its five games, in the aggregates or not."""

    def statistics(self, method: str) -> dict[str, Estimate]:
        estimate = {"Atari-5": self.atari_5[method]} if method in self.atari_5 else {}
        return self.aggregates.get(method, {}) | estimate


def make_suites(study: Study) -> Iterator[Suite]:
    """Two scales never share an aggregate."""
    kinds = group_by(study.cells, lambda env: human_normalized(env, 0) is not None)
    if True in kinds:
        meaning = "0 is a random policy's score, and 1 a human's."
        yield _suite(study, kinds[True], "atari", "Atari", "human-normalized score", meaning)
    if False in kinds:
        meaning = (
            "1 is the best run in this report, and 0 the mean return at the start of training "
            "(or the worst run, if lower), so these scores do not compare between reports."
        )
        title = "Other tasks" if True in kinds else "All tasks"
        yield _suite(study, kinds[False], "tasks", title, "normalized score", meaning)


def normalized(study: Study, env: str) -> dict[str, Array]:
    scores = {method: study.scores(runs) for method, runs in study.cells[env].items()}
    if human_normalized(env, 0) is not None:
        return {m: np.array([human_normalized(env, x) for x in xs]) for m, xs in scores.items()}
    starts = first_returns([*itertools.chain(*study.cells[env].values())])
    everyone = np.concatenate(list(scores.values()))
    low, high = min(np.mean(starts or np.inf), everyone.min()), everyone.max()
    return {method: (values - low) / (high - low or 1) for method, values in scores.items()}


def _suite(study: Study, envs: list[str], key: str, title: str, scale: str, meaning: str) -> Suite:
    ran = {m: {env for env in envs if m in study.cells[env]} for m in study.methods}
    ran = {method: its for method, its in ran.items() if its}
    shared, methods = _largest_grid(ran)
    scores = [normalized(study, env) for env in shared]
    # Each method has a stream of its own, which other methods' presence does not change.
    samples = {m: Bootstrap([task[m] for task in scores], list(m.encode())) for m in methods}
    aggregates = {
        method: {"IQM": sample.iqm(), "Median": sample.median(), "Mean": sample.mean()}
        for method, sample in samples.items()
    }
    ranked = sorted(methods, key=lambda method: -aggregates[method]["IQM"].value)
    pairs = list(itertools.combinations(ranked, 2))
    if len(ranked) > MOST_FOR_ALL_PAIRS:
        pairs = pairs[: len(ranked) - 1]
    everyone = np.sort(np.concatenate([task[m] for task in scores for m in methods]))
    outliers = len(everyone) // 20  # one game at 50 times a human would flatten all the others
    low, high = min(0, everyone[outliers]), max(0, everyone[-1 - outliers])
    thresholds = low + (high - low or 1) * np.linspace(-0.02, 1.02, 209)

    description = f"Over {', '.join(shared)}. {meaning}"
    if missing := [name for name in (*envs, *ran) if name not in (*shared, *methods)]:
        description += f" Left out, so that all have the same tasks: {', '.join(missing)}."
    drawn = study.drawn()
    return Suite(
        key,
        title,
        scale,
        description,
        shared,
        {method: aggregates[method] for method in ranked},
        thresholds,
        {method: samples[method].profile(thresholds) for method in methods if method in drawn},
        {(x, y): samples[x].improvement(samples[y]) for x, y in pairs},
        {m: _atari_5(study, m) for m, its in ran.items() if its >= ATARI_5.keys()},
    )


def _atari_5(study: Study, method: str) -> Estimate:
    games = [normalized(study, env)[method] for env in ATARI_5]
    return Bootstrap(games, list(method.encode())).of_task_means(atari_5)


def _largest_grid(ran: dict[str, set[str]]) -> tuple[list[str], list[str]]:
    """Environments, and methods that ran them all: the most cells, with two methods if possible."""
    sets = {frozenset(envs) for envs in ran.values()}
    choices = {a & b for a in sets for b in sets} | {frozenset.intersection(*sets)}
    grids = [(sorted(envs), [m for m in ran if envs <= ran[m]]) for envs in choices if envs]
    return max(grids, key=lambda g: (len(g[1]) > 1, len(g[0]) * len(g[1]), len(g[1]), g[0]))
