"""Start and stop the processes of a sweep's runs."""

import os
import signal
import subprocess
import time
from pathlib import Path

STOP_SECONDS = 60


def start(command: list[str], log: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    # Inherited as ignored: Slurm's warning goes to every process of a job, and would end the run.
    handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            env = os.environ | {"PYTHONUNBUFFERED": "1"} | variables
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )
    finally:
        signal.signal(signal.SIGUSR2, handler)


def stop(children: list[subprocess.Popen[bytes]]) -> None:
    """Let each write its checkpoint. One that hangs is killed, and keeps its last one."""
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
