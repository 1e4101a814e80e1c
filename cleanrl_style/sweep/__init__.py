"""Finish a list of runs, on this machine or on Slurm."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cleanrl_style.args import Whole
from cleanrl_style.runtime.progress import say
from cleanrl_style.sweep.local import run_here
from cleanrl_style.sweep.plan import Request, SweepRun, plan
from cleanrl_style.sweep.slurm import job_record, run_on_slurm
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
