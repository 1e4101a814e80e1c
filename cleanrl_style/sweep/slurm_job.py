"""What runs inside a Slurm job: one script, stopped and requeued when the job's time is up."""

import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from submitit import JobEnvironment
from submitit.helpers import DelayedSubmission

from cleanrl_style.sweep.processes import start, stop


@dataclass
class Job:
    """submitit pickles this, so it holds a command and nothing of the user's script."""

    command: list[str]
    log: Path
    child: subprocess.Popen[bytes] | None = None

    def __call__(self) -> None:
        # Inherited as ignored: Slurm's warning goes to every process of a job.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self.child = child = start(self.command, self.log, {})
        signal.signal(signal.SIGUSR2, handler)
        # Popen.wait would hold a lock that checkpoint(), a signal handler, then waits for.
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        terminated = child.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM)
        # A job that Slurm cancelled or requeued is COMPLETING by now. One still RUNNING is in
        # a pre-emption's grace time, and would count as ended if it left.
        if terminated and queue().get(JobEnvironment().job_id, "").startswith("RUNNING"):
            signal.raise_signal(signal.SIGUSR2)
        if child.returncode:
            raise SystemExit(f"the run ended with status {child.returncode}: see {self.log}")

    def checkpoint(self) -> DelayedSubmission:
        """submitit calls this on SIGUSR2, and then requeues the job."""
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        stop([self.child] if self.child else [])
        return DelayedSubmission(Job(self.command, self.log))


def queue() -> dict[str, str]:
    """The state and reason of each job of ours that has not ended. sacct would need a database."""
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i|%T (%r)"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dict(line.removesuffix(" (None)").split("|", 1) for line in lines.splitlines())
