"""The runs that a report counts: one protocol, one kind of score, and each seed once."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from cleanrl_style.report.human import baselines
from cleanrl_style.report.methods import SOURCE, group_by, labelled_methods
from cleanrl_style.report.results import Problem, Result
from cleanrl_style.report.statistics import Array
from cleanrl_style.wrappers.errors import UserError

Score = Literal["evaluation", "training"]

MOST_DRAWN = 12
# What runs from before these flags did. Any other flag that a run lacks counts as None.
ABSENT = {"env_options": [], "env_rules": 1}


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

    def steps(self, env: str) -> int:
        """Of the environment's longest run."""
        return max(planned_steps(run) for runs in self.cells[env].values() for run in runs)

    def drawn(self) -> list[str]:
        """The methods that figures have colours for: those that beat the most others."""
        beaten: dict[str, list[float]] = {method: [] for method in self.methods}
        for cell in self.cells.values():
            means = np.array([self.scores(runs).mean() for runs in cell.values()])
            for method, mean in zip(cell, means, strict=True):
                beaten[method].append(float((mean >= means).mean()))
        best = sorted(beaten, key=lambda method: -np.mean(beaten[method]))[:MOST_DRAWN]
        return [method for method in self.methods if method in best]


def planned_steps(run: Result) -> int:
    """A diverged run counts as if it had gone on to its total."""
    total: int = run.hyperparameters.get("total_timesteps", run.steps)
    return total if run.diverged else run.steps


def first_returns(runs: list[Result]) -> list[float]:
    return [x for run in runs for x in [x for x in run.returns if x is not None][:1]]


def make_study(
    rows: list[Result | Problem],
    protocol: str | None = None,
    score: Score | None = None,
    ignore: Collection[str] = (),
    labels: Collection[str] = (),
) -> Study:
    problems = [row for row in rows if isinstance(row, Problem)]
    runs = _one_protocol([_complete(row) for row in rows if isinstance(row, Result)], protocol)
    known = {SOURCE}.union(*(run.hyperparameters for run in runs))
    if runs and (unknown := set(ignore) - known):
        raise UserError(f"--ignore {min(unknown)}: these runs have {', '.join(sorted(known))}")
    evaluated = [run.evaluation is not None for run in runs if not run.diverged]
    if score == "evaluation" and evaluated and not any(evaluated):
        raise UserError("--score evaluation: no run has a final evaluation. Use --score training")
    score = score or ("evaluation" if evaluated and all(evaluated) else "training")

    by_env = group_by(runs, lambda run: run.env_id)
    rows = [row for members in by_env.values() for row in with_scores(members, score)]
    problems += [row for row in rows if isinstance(row, Problem)]
    if not (scored := [row for row in rows if isinstance(row, Result)]):
        listed = "".join(f"\n  {problem.name}: {problem.text}" for problem in problems)
        raise UserError(f"no finished run has a score{listed}")

    methods = labelled_methods(scored, ignore, labels)
    cells: dict[str, dict[str, list[Result]]] = {}
    for method, members in methods.items():
        # A diverged run comes first, so that trying its seed again does not hide it.
        for run in sorted(members, key=lambda run: (run.env_id, run.seed, not run.diverged)):
            counted = cells.setdefault(run.env_id, {}).setdefault(method, [])
            if first := next((other for other in counted if _repeats(run, other)), None):
                text = f"repeats seed {run.seed} of {first.name}, which is the one counted"
                problems = [p for p in problems if p.name != run.name or p.name == first.name]
                problems.append(Problem(run.name, text))
            else:
                counted.append(run)
    return Study(dict(sorted(cells.items())), list(methods), score, problems)


def _complete(run: Result) -> Result:
    """A changed Atari game is an environment of its own, with no human or published score."""
    absent = {key: value for key, value in ABSENT.items() if key not in run.hyperparameters}
    run = replace(run, hyperparameters=run.hyperparameters | absent)
    options = run.hyperparameters["env_options"] if run.protocol else []
    changes = [option for option in options if not option.startswith("full_action_space=")]
    return replace(run, env_id=f"{run.env_id} ({', '.join(changes)})") if changes else run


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


def with_scores(runs: list[Result], score: Score) -> Iterator[Result | Problem]:
    """One environment's runs, each with a score, as leaving out the failures would flatter."""
    found = [_own_score(run, score) for run in runs]
    lows = [value for value, _ in found if value is not None] + first_returns(runs)
    for run, (value, origin) in zip(runs, found, strict=True):
        cause = "no episode ended in its last tenth" if score == "training" else "no evaluation"
        if run.diverged:
            cause = f"diverged at step {run.steps:,} ({run.diverged})"
        elif run.returns[-1] is None:
            cause = "no episode ended in its training"
        if value is None and run.diverged and run.env_id in baselines():
            value, origin = min([baselines()[run.env_id][0], *lows]), "the game's lowest score"
        elif value is None and lows:
            value, origin = min(lows), "the environment's lowest score"
        if value is None:
            yield Problem(run.name, f"no score: {cause}, and nothing was evaluated")
            continue
        if origin or run.returns[-1] is None:
            yield Problem(run.name, f"counted at {origin or 'its evaluation'}, {value:,g}: {cause}")
        fields: dict[str, Any] = {score: value}
        yield replace(run, **fields)


def _own_score(run: Result, score: Score) -> tuple[float | None, str]:
    """With where it comes from, if it is not of the kind that was asked for."""
    if not run.diverged and (value := getattr(run, score)) is not None:
        return value, ""
    for value in (run.training, run.returns[-1]):
        if value is not None:
            return value, "its last training return"
    last = run.evaluations[-1][1] if run.evaluations else None
    return last if run.evaluation is None else run.evaluation, "its last evaluation"


def _repeats(run: Result, other: Result) -> bool:
    """Under --ignore, one seed may have been run with several settings, and each counts."""
    same_settings = (run.source, run.hyperparameters) == (other.source, other.hyperparameters)
    same_results = (run.returns, run.evaluation) == (other.returns, other.evaluation)
    return run.seed == other.seed and (same_settings or same_results)
