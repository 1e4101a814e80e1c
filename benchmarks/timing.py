"""Time a script as users run it: its own process, its own log."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import BUFFER_SIZE, LEARNING_STARTS
from cleanrl_style.scripts import find_script

WARM_STEPS = 320


class Timing(NamedTuple):
    steps_per_second: float
    peak_gb: float


def peak_gb(process: subprocess.Popen[bytes]) -> float:
    """Waits for the process to end."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * 1024 / 1e9


def time_script(script: str, flags: Sequence[str], seconds: float) -> Timing:
    """Steps per second after learning has started, with epsilon at its final value."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(find_script(script)), "--run-dir", folder]
        command += ["--buffer-size", str(BUFFER_SIZE), "--learning-starts", str(LEARNING_STARTS)]
        command += ["--total-timesteps", "1e9", "--log-frequency", str(WARM_STEPS)]
        command += [] if script.startswith("sac") else ["--exploration-fraction", "0"]
        process = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL)
        try:
            marks: list[tuple[int, float]] = []
            while len(marks) < 2 or marks[-1][1] - marks[0][1] < seconds:
                time.sleep(0.25)
                if process.poll() is not None:
                    raise SystemExit(f"{script} {' '.join(flags)} ended early")
                marks = _steady_marks(Path(folder, "metrics.jsonl"))
        finally:
            process.terminate()
        (first_step, first_time), (last_step, last_time) = marks[0], marks[-1]
        return Timing((last_step - first_step) / (last_time - first_time), peak_gb(process))


def _steady_marks(log: Path) -> list[tuple[int, float]]:
    """(step, seconds) of each row but the first after updates began."""
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    rows = [json.loads(line) for line in lines if "losses/loss" in line][1:]
    return [(row["global_step"], row["global_step"] / row["charts/SPS"]) for row in rows]
