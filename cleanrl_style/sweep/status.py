"""How a sweep's runs stand, read from their folders."""

import os
import re
import statistics
import time
from collections.abc import Iterable

from filelock import FileLock, Timeout

from cleanrl_style.runtime.folder import read_json
from cleanrl_style.runtime.progress import Progress, say
from cleanrl_style.sweep.plan import SweepRun

READ_SECONDS = 1.0
TAIL_BYTES = 16_384


class Status:
    """One bar for the steps of all runs, and a line as each ends."""

    def __init__(self, runs: list[SweepRun]) -> None:
        self._steps = {run: step(run) for run in runs}
        self._left, self._read_at = len(runs), time.monotonic()
        total = sum(run.args.total_timesteps for run in runs)
        self._progress = Progress("sweep", total, sum(self._steps.values()))

    def show(self, running: Iterable[SweepRun]) -> None:
        if time.monotonic() - self._read_at > READ_SECONDS:
            self._read_at = time.monotonic()
            self._steps |= {run: step(run) for run in running}
            self._progress.show(sum(self._steps.values()))

    def ended(self, run: SweepRun, cause: str = "") -> None:
        self._steps[run] = run.args.total_timesteps
        self._left -= 1
        if _diverged(run):
            outcome = f"DIVERGED {run.name}"
        elif not run.is_finished():
            outcome = f"FAILED {run.name}{cause}"
        else:
            scores = read_json(run.folder.result).get("eval_returns")
            score = f", mean return {statistics.fmean(scores):.2f}" if scores else ""
            outcome = f"finished {run.name}{score}{cause}"
        say(f"{outcome}, {self._left} left")

    def close(self) -> None:
        self._progress.close()


def step(run: SweepRun) -> int:
    """The last one in its log."""
    try:
        with run.folder.metrics.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
            steps = re.findall(rb'"global_step": (\d+),', log.read())
    except OSError:
        return 0
    return min(int(steps[-1]), run.args.total_timesteps) if steps else 0


def has_ended(run: SweepRun) -> bool:
    return run.is_finished() or _diverged(run)


def _diverged(run: SweepRun) -> bool:
    return (run.folder.path / "diverged.json").exists()


def is_running(run: SweepRun) -> bool:
    """Whether some process holds its folder."""
    if not (lock := run.folder.path / ".lock").exists():
        return False
    try:
        with FileLock(lock, timeout=0):
            return False
    except OSError as error:  # any other fault is the run's to report
        return isinstance(error, Timeout)
