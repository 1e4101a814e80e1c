"""The table that a paper prints: a row for each environment, and a column for each method."""

from typing import NamedTuple

import numpy as np

from cleanrl_style.report.human import ATARI_5, atari_5, human_normalized
from cleanrl_style.report.published import Baseline, Published
from cleanrl_style.report.statistics import mean_interval
from cleanrl_style.report.study import Study, planned_steps
from cleanrl_style.report.suites import Suite
from cleanrl_style.report.tables import SCORES, Table, count, credits, decimals_for, printable

LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {c: f"{{{c}}}" for c in "[]*"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
LATEX |= {"±": r"$\pm$", "†": r"$^\dagger$"}
# pdfLaTeX stops at a Greek letter, and labels often hold one.
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho"
GREEK += " varsigma sigma tau upsilon phi chi psi omega"
LATEX |= {chr(ord("α") + index): f"$\\{name}$" for index, name in enumerate(GREEK.split())}


class Cell(NamedTuple):
    value: float = np.nan
    spread: float = np.nan
    has_diverged: bool = False


class Games(NamedTuple):
    columns: list[str]
    scores: dict[str, list[Cell]]
    summary: dict[str, list[Cell]]
    """Rows of human-normalized statistics."""
    caption: str


def make_games(study: Study, suites: list[Suite], published: Published) -> Games:
    others = [baseline for baseline in published.baselines if baseline.scores]
    scores = {
        env: [_own(study, env, method) for method in study.methods]
        + [Cell(*baseline.scores.get(env, ())) for baseline in others]
        for env in study.cells
    }
    caption = f"The mean return of {SCORES[study.score]}, over seeds, ± its 95% t interval."
    least, *more = sorted({*map(planned_steps, study.runs)})
    caption += f" Runs take {least:,}{f' to {more[-1]:,}' if more else ''} agent steps."
    if any(run.diverged for run in study.runs):
        caption += " † A seed diverged, and counts at its last score."
    summary: dict[str, list[Cell]] = {}
    for suite in (suite for suite in suites if suite.key == "atari"):
        summary = _summary(study, suite, others)
        caption += f" The last rows are human-normalized, over {count(len(suite.envs), 'game')}."
    if others:
        caption += (
            " Published scores are ± one standard deviation over seeds. They are taken at the last "
            "step of each game's longest run, by interpolation if it lies between two points. "
        )
        shown = Published(others)
        remarks = dict.fromkeys(source.remark for source in shown.sources if source.remark)
        caption += " ".join([*credits(shown), *remarks])
    return Games([*study.methods, *(other.label for other in others)], scores, summary, caption)


def as_table(games: Games) -> Table:
    rows = [[name, *_texts(cells)] for name, cells in games.scores.items()]
    rows += [[name, *_texts(cells, 3)] for name, cells in games.summary.items()]
    return [["Environment", *games.columns], *rows]


def as_numbers(games: Games) -> list[list[object]]:
    rows = (games.scores | games.summary).items()
    return [["env_id", *games.columns], *([name, *(c.value for c in row)] for name, row in rows)]


def as_latex(games: Games) -> str:
    """Each row's best mean is bold."""
    header, *body = as_table(games)
    lines = [" & ".join(map(_latex, header)) + r" \\", r"\midrule"]
    cells = [*games.scores.values(), *games.summary.values()]
    for index, ((name, *texts), row) in enumerate(zip(body, cells, strict=True)):
        values = [cell.value for cell in row if not np.isnan(cell.value)]
        best = max(values) if len(values) > 1 else None
        entries = [_latex(name.removesuffix("-v5") if _is_game(name) else name)]
        for text, cell in zip(texts, row, strict=True):
            number, _, rest = text.partition(" ")
            number = _latex(number).replace("-", "$-$")
            number = rf"\textbf{{{number}}}" if cell.value == best else number
            entries.append(number + (rf" {{\scriptsize {_latex(rest)}}}" if rest else ""))
        lines += [r"\midrule"] * (index == len(games.scores)) + [" & ".join(entries) + r" \\"]
    start = [r"% Needs \usepackage{booktabs}. For the caption:", f"% {_latex(games.caption)}"]
    start += [rf"\begin{{tabular}}{{l{'r' * len(games.columns)}}}", r"\toprule"]
    return "\n".join([*start, *lines, r"\bottomrule", r"\end{tabular}", ""])


def _is_game(env: str) -> bool:
    return human_normalized(env, 0) is not None


def _own(study: Study, env: str, method: str) -> Cell:
    if not (runs := study.cells[env].get(method)):
        return Cell()
    mean, _, high = mean_interval(study.scores(runs))
    return Cell(float(mean), float(high - mean), any(run.diverged for run in runs))


def _summary(study: Study, suite: Suite, others: list[Baseline]) -> dict[str, list[Cell]]:
    """A published agent has a statistic only if it has all its games. IQM needs each seed."""

    def scaled(other: Baseline, envs: list[str]) -> list[float | None]:
        return [human_normalized(env, other.scores.get(env, [np.nan])[0]) for env in envs]

    shared = [np.array(scaled(other, suite.envs)) for other in others]
    theirs = {
        "IQM": [np.nan] * len(others),
        "Median": [*map(np.median, shared)],
        "Mean": [*map(np.mean, shared)],
        "Atari-5": [atari_5(np.array(scaled(other, [*ATARI_5]))) for other in others],
    }
    summary = {}
    for name, values in theirs.items():
        ours = [suite.statistics(method).get(name, [np.nan])[0] for method in study.methods]
        if not np.isnan(np.array(ours)).all():
            summary[name] = [Cell(float(value)) for value in (*ours, *values)]
    return summary


def _texts(cells: list[Cell], decimals: int | None = None) -> list[str]:
    """A row has one number of decimals."""
    if decimals is None:
        decimals = decimals_for(np.nanmax([abs(cell.value) for cell in cells]))
    return [
        "–"
        if np.isnan(value)
        else f"{value:z,.{decimals}f}"
        + f" ± {spread:,.{decimals}f}" * (not np.isnan(spread))
        + " †" * has_diverged
        for value, spread, has_diverged in cells
    ]


def _latex(text: str) -> str:
    return "".join(LATEX.get(c, c) for c in printable(text))
