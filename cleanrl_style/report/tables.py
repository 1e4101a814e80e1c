"""A report's numbers as rows, for the terminal, the page and CSV files."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

import numpy as np

from cleanrl_style.report.methods import group_by, shown
from cleanrl_style.report.published import Published
from cleanrl_style.report.statistics import Estimate, mean_interval
from cleanrl_style.report.study import Study, planned_steps
from cleanrl_style.report.suites import Suite, normalized

Table = list[list[str]]
"""Its first row is the header."""

SCORES = {
    "evaluation": "a run's final evaluation",
    "training": "the episodes in the last tenth of a run's training",
}


def printable(text: str) -> str:
    """Control characters would act on a terminal, and break an SVG file."""
    return "".join(c if c.isprintable() else "?" for c in text)


def decimals_for(size: float) -> int:
    """For three significant digits."""
    return max(0, 2 - math.floor(math.log10(size or 1)))


def with_interval(estimate: Estimate, decimals: int | None = None) -> str:
    if decimals is None:
        size = max(abs(float(estimate.value)), float(np.nan_to_num(estimate.high - estimate.low)))
        decimals = decimals_for(size)
    value, low, high = (f"{float(x):z,.{decimals}f}" for x in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def overview(study: Study) -> str:
    runs = study.runs
    parts = [count(len(runs), "run"), count(len(study.methods), "method")]
    parts += [count(len(study.cells), "environment")]
    parts += {f"{run.protocol} Atari protocol" for run in runs if run.protocol}
    return f"{', '.join(parts)}. A score is the mean return of {SCORES[study.score]}."


def credits(published: Published) -> list[str]:
    return [f"{s.title} ({s.credit}): a point is {s.point}." for s in published.sources]


def score_table(study: Study) -> Table:
    rows = [["Environment", "Method", "Seeds", "Score [95% interval]", "Steps", "Time a run"]]
    for env, cell in study.cells.items():
        for method, runs in cell.items():
            whole = [run for run in runs if not run.diverged]
            seeds = f"{len(runs)}" + f" ({len(runs) - len(whole)} diverged)" * (whole != runs)
            minutes, seconds = divmod(round(np.mean([r.seconds[-1] for r in whole or runs])), 60)
            time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            lengths = [*map(planned_steps, runs)]
            steps = " to ".join(f"{n:,}" for n in sorted({min(lengths), max(lengths)}))
            score = with_interval(mean_interval(study.scores(runs)))
            rows.append([env, method, seeds, score, steps, time])
    return rows


def atari_5_table(suite: Suite) -> Table:
    return [["Method", "Atari-5"], *([m, with_interval(e, 3)] for m, e in suite.atari_5.items())]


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


def csv_files(study: Study, suites: list[Suite]) -> dict[str, bytes]:
    runs: list[Sequence[object]] = []
    scores: list[Sequence[object]] = []
    for env, cell in study.cells.items():
        scaled = normalized(study, env)
        for method, members in cell.items():
            raw, diverged = study.scores(members), sum(bool(run.diverged) for run in members)
            scores.append([env, method, len(members), *mean_interval(raw), diverged])
            runs += [
                [env, method, r.seed, *numbers, r.steps, r.seconds[-1], r.name, r.diverged]
                for r, *numbers in zip(members, raw, scaled[method], strict=True)
            ]
    aggregates: list[Sequence[object]] = []
    for suite in suites:
        for method in dict.fromkeys([*suite.aggregates, *suite.atari_5]):
            estimates = suite.statistics(method)
            aggregates += [[suite.key, name, method, "", *e] for name, e in estimates.items()]
        aggregates += [[suite.key, "P(beats)", *xy, *e] for xy, e in suite.improvements.items()]
    files = {
        "runs.csv": ("env_id method seed score normalized steps seconds run diverged", runs),
        "scores.csv": ("env_id method seeds mean low high diverged", scores),
        "aggregates.csv": ("suite statistic method versus value low high", aggregates),
    }
    return {name: as_csv([header.split(), *rows]) for name, (header, rows) in files.items()}


def as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str):  # a spreadsheet would run text that starts like a formula
        return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    return value
