"""Finish a list of runs, on this machine or on Slurm."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cleanrl_style.args import Whole
from cleanrl_style.runtime.folder import RunFolder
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
    directory = RunFolder(options.sweep_dir).path.resolve()
    planned = plan(requests, directory)
    runs = list(dict.fromkeys(planned))
    states = {run: _state(run) for run in runs}
    missing = [run for run in runs if states[run].startswith("to ")]
    say(f"{len(runs)} run(s) in {directory}: {[*states.values()].count('finished')} finished")
    if edited := sum("__code=" in run.name and not run.stored for run in runs):
        say(f"The code has changed, so {edited} start anew. The earlier code's folders stay.")
    if options.dry_run:
        for run in runs:
            say(f"{states[run]:10}{run.name}")
    elif missing:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make {directory}: {error.strerror}") from None
        if options.slurm is None:
            run_here(missing, options.jobs)
        else:
            run_on_slurm(missing, directory, options.slurm, options.jobs, options.wait)
    if not options.dry_run and (options.slurm is None or options.wait):
        _conclude(runs, options.slurm is not None)
    return [run.folder.path for run in planned]


def _state(run: SweepRun) -> str:
    if run.is_finished():
        return "finished"
    return "diverged" if run.has_diverged() else "to resume" if run.stored else "to start"


def _conclude(runs: list[SweepRun], slurm: bool) -> None:
    failed = [run for run in runs if _state(run).startswith("to ")]
    diverged = [run for run in runs if run.has_diverged()]
    for run in diverged:
        say(f"{run.name} diverged")
    for run in failed:
        say(f"\n{run.name} failed")
        for log in [run.log, *([Path(job_record(run)["log"])] if slurm else [])]:
            if log.exists():  # a job cancelled in the queue has none
                lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
                say("\n    ".join([f"  {log} ends:", *lines]))
    total = len(runs)
    if failed:
        raise UserError(f"{len(failed)} of {total} runs failed. The same command tries them again")
    if diverged:
        raise UserError(
            f"{len(diverged)} of {total} runs diverged. Reports count them as they ended"
        )
    say(f"All {total} finished.")
