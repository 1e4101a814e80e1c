"""A report's numbers as rows, for the terminal, the page and CSV files."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cleanrl_style.report.methods import group_by, shown
from cleanrl_style.report.statistics import Estimate, mean_interval
from cleanrl_style.report.study import Study
from cleanrl_style.report.suites import Suite, normalized

Table = list[list[str]]
"""Its first row is the header."""


def printable(text: str) -> str:
    """Control characters would act on a terminal, and break an SVG file."""
    return "".join(c if c.isprintable() else "?" for c in text)


def with_interval(estimate: Estimate, decimals: int | None = None) -> str:
    if decimals is None:
        size = max(abs(float(estimate.value)), float(np.nan_to_num(estimate.high - estimate.low)))
        decimals = max(0, 2 - math.floor(math.log10(size or 1)))
    value, low, high = (f"{float(x):z,.{decimals}f}" for x in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def overview(study: Study) -> str:
    runs = study.runs
    parts = [count(len(runs), "run"), count(len(study.methods), "method")]
    parts += [count(len(study.cells), "environment")]
    parts += {f"{run.protocol} Atari protocol" for run in runs if run.protocol}
    score = {
        "evaluation": "its final evaluation",
        "training": "the episodes in the last tenth of its training",
    }
    return f"{', '.join(parts)}. A run's score is the mean return of {score[study.score]}."


def score_table(study: Study) -> Table:
    rows = [["Environment", "Method", "Seeds", "Score [95% interval]", "Steps", "Time a run"]]
    for env, cell in study.cells.items():
        for method, runs in cell.items():
            minutes, seconds = divmod(round(np.mean([run.seconds[-1] for run in runs])), 60)
            time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            steps = " / ".join(f"{n:,}" for n in sorted({run.steps for run in runs}))
            score = with_interval(mean_interval(study.scores(runs)))
            rows.append([env, method, str(len(runs)), score, steps, time])
    return rows


def aggregate_table(suite: Suite) -> Table:
    rows = [[m, *(with_interval(x, 3) for x in e.values())] for m, e in suite.aggregates.items()]
    return [["Method", *next(iter(suite.aggregates.values()))], *rows]


def improvement_table(suite: Suite) -> Table:
    rows = [[*pair, with_interval(estimate, 2)] for pair, estimate in suite.improvements.items()]
    return [["X", "Y", "P(X beats Y)"], *rows]


def settings_table(study: Study, method: str) -> Table:
    """Each value that a method's runs had, and where, if they had several."""
    settings = [
        (env, {"script": f"{run.script} ({run.source})", **run.hyperparameters})
        for env, cell in study.cells.items()
        for run in cell.get(method, [])
    ]
    rows = [["Setting", "Value"]]
    for key in dict.fromkeys(key for _, values in settings for key in values):
        pairs = dict.fromkeys((shown(values.get(key)), env) for env, values in settings)
        where = group_by(pairs, lambda pair: pair[0])
        places = (f"{value} ({', '.join(env for _, env in some)})" for value, some in where.items())
        rows.append([key, "; ".join(places if len(where) > 1 else where)])
    return rows


def as_text(table: Table, labels: int) -> str:
    """The first `labels` columns align left, and the rest, which are numbers, right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    forms = [f"{'<' if i < labels else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join(printable("  ".join(map(format, row, forms))).rstrip() for row in table)


def write_csvs(study: Study, suites: list[Suite], folder: Path) -> None:
    runs: list[Sequence[object]] = []
    scores: list[Sequence[object]] = []
    for env, cell in study.cells.items():
        scaled = normalized(study, env)
        for method, members in cell.items():
            raw = study.scores(members)
            scores.append([env, method, len(members), *mean_interval(raw)])
            runs += [
                [env, method, run.seed, *numbers, run.steps, run.seconds[-1], run.name]
                for run, *numbers in zip(members, raw, scaled[method], strict=True)
            ]
    aggregates: list[Sequence[object]] = []
    for suite in suites:
        for method, estimates in suite.aggregates.items():
            aggregates += [[suite.key, name, method, "", *e] for name, e in estimates.items()]
        aggregates += [[suite.key, "P(beats)", *xy, *e] for xy, e in suite.improvements.items()]
    _write(folder / "runs.csv", "env_id method seed score normalized steps seconds run", runs)
    _write(folder / "scores.csv", "env_id method seeds mean low high", scores)
    _write(folder / "aggregates.csv", "suite statistic method versus value low high", aggregates)


def _write(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *(map(_cell, row) for row in rows)])


def _cell(value: object) -> object:
    if isinstance(value, str):  # a spreadsheet would run text that starts like a formula
        return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    return value
