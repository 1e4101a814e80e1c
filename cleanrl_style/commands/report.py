"""`cleanrl-style report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from tyro.conf import Positional, arg

from cleanrl_style.flags import parse_flags
from cleanrl_style.report import figures, page, tables
from cleanrl_style.report import style as plots
from cleanrl_style.report.reading import read_all
from cleanrl_style.report.results import TABLE_NAME, Problem, Result, write_table
from cleanrl_style.report.study import Score, Study, make_study
from cleanrl_style.report.suites import Suite, make_suites
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.tasks import Protocol


@dataclass
class Args:
    """Compare runs: tables, figures, CSV files and one HTML page."""

    paths: Annotated[Positional[list[str]], arg(metavar="DIR...")]
    """folders to search for runs, or the results.jsonl of earlier reports"""
    out: str = "report"
    """the folder to write to"""
    title: str = "Results"
    """the page's heading"""
    score: Score | None = None
    """the final evaluation (the default, if every run has one) or the last tenth of training"""
    protocol: Protocol | None = None
    """keep only this protocol's Atari runs"""
    ignore: tuple[str, ...] = ()
    """pool runs that differ in these hyperparameters, or in `source`, their script's code"""
    label: tuple[str, ...] = ()
    """show an --exp-name under another name, as in os_c51_atari=OS-C51"""


def main(argv: list[str]) -> None:
    args = parse_flags(Args, argv, prog="cleanrl-style report")
    if not args.paths:
        raise UserError("name a folder of runs, as in: cleanrl-style report runs")
    out = Path(args.out).expanduser()
    try:
        rows = read_all([Path(path).expanduser() for path in args.paths])
        ignore = [name.replace("-", "_") for name in args.ignore]
        study = make_study(_relabel(rows, args.label), args.protocol, args.score, ignore)
        suites = list(make_suites(study))
        out.mkdir(parents=True, exist_ok=True)
        write_table(out / TABLE_NAME, rows)
        tables.write_csvs(study, suites, out)
        html = page.render(study, suites, args.title, _save_figures(study, suites, out))
        (out / "index.html").write_text(html, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot use {error.filename or out}: {error.strerror}") from None
    _print(study, suites)
    print(f"\nWrote {out / 'index.html'}, and beside it the figures, CSV files and {TABLE_NAME}")


def _relabel(rows: list[Result | Problem], pairs: tuple[str, ...]) -> list[Result | Problem]:
    labels = {row.exp_name: row.exp_name for row in rows if isinstance(row, Result)}
    for pair in pairs:
        old = max((name for name in labels if pair.startswith(f"{name}=")), key=len, default=None)
        if old is None or pair == f"{old}=":
            raise UserError(f"--label {pair}: write NAME=LABEL, for a NAME in {', '.join(labels)}")
        labels[old] = pair.removeprefix(f"{old}=")
    return [
        msgspec.structs.replace(r, exp_name=labels[r.exp_name]) if isinstance(r, Result) else r
        for r in rows
    ]


def _save_figures(study: Study, suites: list[Suite], out: Path) -> dict[str, Path]:
    for name in figures.NAMES:  # one that an earlier report left would pass for this one's
        for suffix in plots.FORMATS:
            (out / f"{name}.{suffix}").unlink(missing_ok=True)
    saved = {}
    with plots.style():
        for name, figure in figures.draw(study, suites):
            plots.save(figure, out, name)
            saved[name] = out / f"{name}.svg"
    return saved


def _print(study: Study, suites: list[Suite]) -> None:
    blocks = [tables.overview(study), tables.as_text(tables.score_table(study), 2)]
    for suite in suites:
        heading = tables.printable(f"{suite.title}: {suite.scale}. {suite.description}")
        blocks += [heading, tables.as_text(tables.aggregate_table(suite), 1)]
        if suite.improvements:
            blocks.append(tables.as_text(tables.improvement_table(suite), 2))
    if study.problems:
        notes = (tables.printable(f"  {p.name}: {p.text}") for p in study.problems)
        blocks.append("\n".join(["Runs left out or flagged:", *notes]))
    print("\n\n".join(blocks))
