"""`cleanrl-style report`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from cleanrl_style.args import between
from cleanrl_style.flags import parse_flags
from cleanrl_style.report import figures, games, page, tables
from cleanrl_style.report import style as plots
from cleanrl_style.report.curves import View, XAxis
from cleanrl_style.report.published import find_published
from cleanrl_style.report.reading import as_unicode, metric_names, read_all
from cleanrl_style.report.results import BINS, TABLE_NAME, write_file, write_table
from cleanrl_style.report.study import Score, Study, make_study
from cleanrl_style.report.suites import Suite, make_suites
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.tasks import Protocol

METRIC = r'(?!global_step$)[^"\\\x00-\x1f]+'  # the names that msgspec can look for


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
    """rename an --exp-name or a method, as in os_c51_atari=OS-C51 'c51_atari (n_atoms=4)=C4'"""
    metric: tuple[str, ...] = ()
    """also draw these logged values, such as losses/q_values"""
    x_axis: XAxis = "steps"
    """count Atari curves in agent steps or in frames"""
    smooth: Annotated[int, between(1, BINS)] = 1
    """draw moving averages of this many points; a training curve has 50"""
    published: bool = False
    """show published results of DQN, C51 and Rainbow beside Atari runs of the same protocol"""
    published_agents: tuple[str, ...] = ()
    """show these instead, such as Rainbow, IQN, BTR or dopamine-impala/Rainbow"""


def main(argv: list[str]) -> None:
    args = parse_flags(Args, argv, prog="cleanrl-style report")
    if not args.paths:
        raise UserError("name a folder of runs, as in: cleanrl-style report runs")
    view = View(args.x_axis, args.smooth, tuple(dict.fromkeys(as_unicode(args.metric))))
    if bad := [name for name in view.metrics if not re.fullmatch(METRIC, name)]:
        raise UserError(f"--metric {bad[0]}: name a logged value, such as losses/loss")
    try:
        out, *paths = (Path(os.path.expanduser(path)) for path in (args.out, *args.paths))  # noqa: PTH111
        rows = read_all(paths, view.metrics)
        ignore = [name.replace("-", "_") for name in args.ignore]
        study = make_study(rows, args.protocol, args.score, ignore, as_unicode(args.label))
        _check_metrics(study, view, paths)
        if args.published or args.published_agents:
            view.published = find_published(study, args.published_agents)
        suites = list(make_suites(study))
        files = _files(study, suites, view, args.title)
        out.mkdir(parents=True, exist_ok=True)
        write_table(out / TABLE_NAME, rows)
        for name, content in files.items():
            write_file(out / name, content)
        for path in out.iterdir():  # one that an earlier report left would pass for this one's
            is_figure = figures.NAMES.fullmatch(path.stem) and path.suffix[1:] in plots.FORMATS
            if is_figure and path.name not in files:
                path.unlink()
    except OSError as error:
        raise UserError(f"cannot use {error.filename or out}: {error.strerror}") from None
    _print(study, suites, view)
    index = tables.printable(str(out / "index.html"))
    print(f"\nWrote {index}, and beside it the figures, tables and {TABLE_NAME}")


def _check_metrics(study: Study, view: View, paths: list[Path]) -> None:
    found = {name for run in study.runs for name in run.metrics}
    if missing := [name for name in view.metrics if name not in found]:
        known = ", ".join(sorted(found.union(metric_names(paths))))
        hint = f"They have {known}" if known else f"A {TABLE_NAME} keeps those of its own report"
        raise UserError(f"--metric {missing[0]}: no run has it. {hint}")


def _files(study: Study, suites: list[Suite], view: View, title: str) -> dict[str, bytes]:
    by_game = games.make_games(study, suites, view.published)
    files = tables.csv_files(study, suites)
    files["games.csv"] = tables.as_csv(games.as_numbers(by_game))
    files["games.tex"] = games.as_latex(by_game).encode()
    with plots.style():
        for name, figure in figures.draw(study, suites, view):
            files |= plots.render(figure, name)
    return files | {"index.html": page.render(study, suites, view, title, files).encode()}


def _print(study: Study, suites: list[Suite], view: View) -> None:
    blocks = [tables.overview(study), tables.as_text(tables.score_table(study), 2)]
    if any(baseline.scores for baseline in view.published.baselines):
        by_game = games.make_games(study, suites, view.published)
        blocks += [tables.as_text(games.as_table(by_game), 1), by_game.caption]
    blocks += map(tables.printable, view.published.notes)
    for suite in suites:
        heading = tables.printable(f"{suite.title}: {suite.scale}. {suite.description}")
        blocks += [heading, tables.as_text(tables.aggregate_table(suite), 1)]
        if suite.atari_5:
            blocks.append(tables.as_text(tables.atari_5_table(suite), 1))
        if suite.improvements:
            blocks.append(tables.as_text(tables.improvement_table(suite), 2))
    if study.problems:
        notes = (tables.printable(f"  {p.name}: {p.text}") for p in study.problems)
        blocks.append("\n".join(["Runs left out or flagged:", *notes]))
    print("\n\n".join(blocks))
