"""One table of finished runs, kept in the repository, so that no figure needs training twice."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmarks.experiments.learning_code import learning_code, shared_code
from cleanrl_style.commands import report
from cleanrl_style.flags import parse
from cleanrl_style.report.reading import read_all
from cleanrl_style.report.results import Problem, Result, read_table, write_table
from cleanrl_style.report.study import with_scores
from cleanrl_style.runtime.scripts import find_script
from cleanrl_style.sweep import Options, run_sweep
from cleanrl_style.sweep.plan import script_module

TABLE = Path(__file__).with_name("results.jsonl")
EARLIER, DIVERGED = " (earlier code)", " (diverged)"


class Cell(NamedTuple):
    """One method on one task. `method` and `task` are what tables and figures call them."""

    method: str
    task: str
    script: str
    flags: str
    seeds: tuple[int, ...]


@dataclass(kw_only=True)
class RecordOptions(Options):
    sweep_dir: str = "runs/benchmarks"
    results: str = ""
    """the table (default: the repository's); a new one and a new --sweep-dir train all anew"""
    out: str = ""
    """a folder in which to draw the runs, with `cleanrl-style report`"""
    dry_run: bool = False
    """train nothing, and show what is recorded"""


def obtain(cells: Iterable[Cell], options: RecordOptions) -> dict[Cell, list[Result]]:
    """Train and record what is missing. Returns the cells that have all their seeds.

    A run of earlier code is missing too. Only a dry run shows it, where there is none newer.
    A run's `evaluation` is the score that a report would count, so a diverged run has one too.
    """
    table = Path(options.results).expanduser() if options.results else TABLE
    known = _read(table)
    found = {cell: _find(cell, known) for cell in cells}
    missing = [
        (cell.script, [*cell.flags.split(), f"--seed={seed}"])
        for cell, runs in found.items()
        for seed in cell.seeds
        if seed not in runs or not is_current(cell, [runs[seed]])
    ]
    if missing and not options.dry_run:
        table.parent.mkdir(parents=True, exist_ok=True)
        # A sweep notices an edited script, and not an edited package.
        place = str(Path(options.sweep_dir, shared_code()))
        folders = run_sweep(missing, replace(options, sweep_dir=place))
        new = [
            msgspec.structs.replace(run, source=learning_code(run.script))
            for run in _results(read_all(folders) if options.wait else [])
        ]
        known = [*_read(table), *new]  # again, as another command may have added to it meanwhile
        write_table(table, [*known])
        found = {cell: _find(cell, known) for cell in found}
    complete = {
        cell: [runs[seed] for seed in cell.seeds]
        for cell, runs in found.items()
        if runs.keys() >= {*cell.seeds}
    }
    if options.out and complete:
        _draw(complete, options.out)
    scored = {cell: _results(with_scores(runs, "evaluation")) for cell, runs in complete.items()}
    return {cell: runs for cell, runs in scored.items() if len(runs) == len(cell.seeds)}


def is_current(cell: Cell, runs: list[Result]) -> bool:
    return all(run.source == learning_code(cell.script) for run in runs)


def each_seed(cell: Cell, runs: list[Result]) -> str:
    scores = (f"{run.evaluation:,.1f}{DIVERGED if run.diverged else ''}" for run in runs)
    return ", ".join(scores) + EARLIER * (not is_current(cell, runs))


def _read(table: Path) -> list[Result]:
    return _results(read_table(table)) if table.exists() else []


def _results(rows: Iterable[Result | Problem]) -> list[Result]:
    return [row for row in rows if isinstance(row, Result)]


def _find(cell: Cell, results: list[Result]) -> dict[int, Result]:
    """By every hyperparameter, so a changed preset makes its runs missing again."""
    wanted = _arguments(cell.script, cell.flags)
    return {
        run.seed: run
        for run in sorted(results, key=lambda run: is_current(cell, [run]))
        if (run.script, run.env_id, run.protocol)
        == (f"{cell.script}.py", wanted["env_id"], wanted["protocol"])
        and all(
            wanted.get(name) == value or (name, wanted.get(name)) == ("num_envs", 0)
            for name, value in run.hyperparameters.items()
        )
    }


@cache
def _arguments(script: str, flags: str) -> dict[str, Any]:
    args = parse(script_module(find_script(script)).Args, flags.split())
    as_stored: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(vars(args)))
    return as_stored


def _draw(cells: Mapping[Cell, list[Result]], out: str) -> None:
    with tempfile.NamedTemporaryFile() as file:
        write_table(
            Path(file.name),
            [
                msgspec.structs.replace(run, exp_name=cell.method, env_id=cell.task, given=[])
                for cell, runs in cells.items()
                for run in runs
            ],
        )
        # A script's text changes with any task's preset.
        report.main([file.name, f"--out={out}", "--ignore", "source"])
