"""The runs that a report counts: one protocol, one kind of score, and each seed once."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cleanrl_style.report.methods import SOURCE, find_methods, group_by
from cleanrl_style.report.results import Problem, Result
from cleanrl_style.report.statistics import Array
from cleanrl_style.wrappers.errors import UserError

Score = Literal["evaluation", "training"]

MOST_DRAWN = 12


@dataclass
class Study:
    cells: dict[str, dict[str, list[Result]]]
    """Environment, then method, then a run for each seed."""
    methods: list[str]
    score: Score
    problems: list[Problem]

    @property
    def runs(self) -> list[Result]:
        return [run for cell in self.cells.values() for runs in cell.values() for run in runs]

    def scores(self, runs: list[Result]) -> Array:
        return np.array([getattr(run, self.score) for run in runs])

    def drawn(self) -> list[str]:
        """The methods that figures have colours for: those that beat the most others."""
        beaten: dict[str, list[float]] = {method: [] for method in self.methods}
        for cell in self.cells.values():
            means = np.array([self.scores(runs).mean() for runs in cell.values()])
            for method, mean in zip(cell, means, strict=True):
                beaten[method].append(float((mean >= means).mean()))
        best = sorted(beaten, key=lambda method: -np.mean(beaten[method]))[:MOST_DRAWN]
        return [method for method in self.methods if method in best]


def make_study(
    rows: list[Result | Problem],
    protocol: str | None = None,
    score: Score | None = None,
    ignore: Collection[str] = (),
) -> Study:
    problems = [row for row in rows if isinstance(row, Problem)]
    runs = _one_protocol([row for row in rows if isinstance(row, Result)], protocol)
    known = {SOURCE}.union(*(run.hyperparameters for run in runs))
    if runs and (unknown := set(ignore) - known):
        raise UserError(f"--ignore {min(unknown)}: these runs have {', '.join(sorted(known))}")
    score = score or ("evaluation" if all(r.evaluation is not None for r in runs) else "training")
    cause = "no evaluation" if score == "evaluation" else "no episode ended in its last tenth"
    scored = group_by(runs, lambda run: getattr(run, score) is not None)
    problems += [Problem(run.name, f"no score: {cause}") for run in scored.get(False, [])]
    if True not in scored:
        listed = "".join(f"\n  {problem.name}: {problem.text}" for problem in problems)
        raise UserError(f"no finished run has a score{listed}")

    methods = find_methods(scored[True], ignore)
    cells: dict[str, dict[str, list[Result]]] = {}
    for method, members in methods.items():
        seeds = group_by(members, lambda run: (run.env_id, run.seed))
        for (env, seed), (first, *repeats) in sorted(seeds.items()):
            cells.setdefault(env, {}).setdefault(method, []).append(first)
            text = f"repeats seed {seed} of {first.name}, which is the one counted"
            problems += [Problem(run.name, text) for run in repeats]
    return Study(dict(sorted(cells.items())), list(methods), score, problems)


def _one_protocol(runs: list[Result], chosen: str | None) -> list[Result]:
    atari = group_by((run for run in runs if run.protocol), lambda run: run.protocol)
    if chosen and chosen not in atari:
        raise UserError(f"no finished run used --protocol {chosen}")
    if not chosen and len(atari) > 1:
        found = (f"{key} ({len(some)}, such as {some[0].name})" for key, some in atari.items())
        raise UserError(
            f"scores under different protocols do not compare, and these runs used "
            f"{' and '.join(found)}. Choose one with --protocol"
        )
    return [run for run in runs if not chosen or run.protocol in (None, chosen)]
