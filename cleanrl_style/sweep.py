"""Run every combination of scripts and flag values. The same command finishes what is missing.

    cleanrl-style sweep SCRIPT... [--FLAG VALUE...]... [options]
    cleanrl-style sweep c51_atari my_fork.py --env-id Pong-v5 Breakout-v5 --seed 1 2 3

Any flag of the scripts may have several values, and goes to the scripts that have it.
"""

import difflib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import get_origin, get_type_hints

from cleanrl_style.args import Whole, flag
from cleanrl_style.flags import parse_flags
from cleanrl_style.progress import say
from cleanrl_style.scripts import find_script
from cleanrl_style.sweep_local import run_here
from cleanrl_style.sweep_plan import Request, SweepRun, plan, script_module
from cleanrl_style.sweep_slurm import job_record, run_on_slurm
from cleanrl_style.wrappers.errors import UserError

LOG_LINES = 8


@dataclass(kw_only=True)
class Options:
    sweep_dir: str = "runs/sweep"
    """holds a folder for each run; its last part names the W&B group and the Slurm jobs"""
    jobs: Whole = 0
    """the most runs at once; 0 is as many as fit"""
    dry_run: bool = False
    """check everything and list the runs, but start none"""
    slurm: tuple[str, ...] | None = None
    """run on Slurm, with any of sbatch's options: --slurm partition=gpu gpus=1 time=8:00:00"""
    wait: bool = True
    """with --slurm, stay until the jobs have ended"""


def main(argv: Sequence[str]) -> None:
    argv = ["--help"] if not argv or {"-h", "--help"} & {*argv} else argv
    scripts = list(itertools.takewhile(lambda word: not word.startswith("--"), argv))
    mentions: list[list[str]] = []  # each a flag, and the words after it
    for word in argv[len(scripts) :]:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            mentions.append([name.lower().replace("_", "-"), *([value] if equals else [])])
        else:
            mentions[-1].append(word)
    own = {"--help", *(flag(field.name) for field in fields(Options))}
    words = [word for mention in mentions if _plain(mention[0], own) in own for word in mention]
    options = parse_flags(Options, words, prog="cleanrl-style sweep", description=__doc__)
    if not scripts:
        raise UserError("name the scripts first: cleanrl-style sweep SCRIPT... [flags]")
    run_sweep(_grid(scripts, [m for m in mentions if _plain(m[0], own) not in own]), options)


def run_sweep(requests: Iterable[Request], options: Options) -> list[Path]:
    """Finish each (script, flags) run, and return their folders in the same order.

    If any fails, raises `UserError` once the others have ended.
    """
    directory = Path(options.sweep_dir).expanduser().resolve()
    planned = plan(requests, directory)
    runs = list(dict.fromkeys(planned))
    missing = [run for run in runs if not run.is_finished()]
    say(f"{len(runs)} run(s) in {directory}: {len(runs) - len(missing)} finished")
    if options.dry_run:
        for run in runs:
            state = "finished" if run not in missing else "to resume" if run.stored else "to start"
            say(f"{state:10}{run.name}")
    elif missing:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make {directory}: {error.strerror}") from None
        if options.slurm is None:
            run_here(missing, options.jobs)
        else:
            run_on_slurm(missing, directory, options.slurm, options.jobs, options.wait)
        if options.slurm is None or options.wait:
            _conclude(missing, len(runs), options.slurm is not None)
    return [run.folder.path for run in planned]


def _grid(scripts: list[str], mentions: list[list[str]]) -> list[Request]:
    hints = {
        script: {
            flag(name): hint
            for name, hint in get_type_hints(script_module(find_script(script)).Args).items()
        }
        for script in scripts
    }
    known = {name for names in hints.values() for name in names}
    for name, *_ in mentions:
        if _plain(name, known) not in known:
            nearest = difflib.get_close_matches(name, [*known, *map(flag, vars(Options()))])
            hint = f". Nearest: {', '.join(nearest)}" if nearest else ""
            raise UserError(f"none of the scripts has {name}{hint}")

    requests: list[Request] = []
    for script in scripts:
        axes: dict[str, list[list[str]]] = {}
        for name, *values in mentions:
            if kind := hints[script].get(plain := _plain(name, known)):
                # `--hidden-sizes 64 64` is one value, as for a script; `64,64 32,32` is two.
                is_list = get_origin(kind) is tuple and not any("," in value for value in values)
                whole = is_list or not values
                choices = [[name, *values]] if whole else [[f"{name}={value}"] for value in values]
                axes.setdefault(plain, []).extend(choices)
        points = itertools.product(*axes.values())
        requests += [(script, [*itertools.chain(*point)]) for point in points]
    return requests


def _plain(name: str, known: set[str]) -> str:
    return name if name in known else name.replace("--no-", "--", 1)


def _conclude(runs: list[SweepRun], total: int, slurm: bool) -> None:
    failed = [run for run in runs if not run.is_finished()]
    for run in failed:
        say(f"\n{run.name} failed")
        for log in [run.log, *([Path(job_record(run)["log"])] if slurm else [])]:
            if log.exists():  # a job cancelled in the queue has none
                lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
                say("\n    ".join([f"  {log} ends:", *lines]))
    if failed:
        raise UserError(f"{len(failed)} of {total} runs failed. The same command tries them again")
    say(f"All {total} finished.")
