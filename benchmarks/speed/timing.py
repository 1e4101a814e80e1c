"""Time a script as users run it: its own process, its own log."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import peers
from benchmarks.speed.peers import BUFFER_SIZE, LEARNING_STARTS
from cleanrl_style.runtime.scripts import find_script

WARM_STEPS = 320
TURN_SECONDS = 0.2


class Timing(NamedTuple):
    steps_per_second: float
    peak_gb: float


class Learner(NamedTuple):
    process: subprocess.Popen[bytes]
    log: Path

    def steady_rows(self, key: str = "global_step") -> list[dict[str, float]]:
        """Those that have `key`, from once the updates are warm."""
        if self.process.poll() is not None:
            raise SystemExit(f"ended with status {self.process.returncode}: {self.process.args!r}")
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        warm = LEARNING_STARTS + WARM_STEPS
        return [row for row in map(json.loads, lines) if key in row and row["global_step"] > warm]

    def step(self) -> float:
        return self.steady_rows()[-1]["global_step"]

    def kill_for_peak_gb(self) -> float:
        self.process.kill()
        return os.wait4(self.process.pid, 0)[2].ru_maxrss * 1024 / 1e9


def script_command(script: str, flags: Sequence[str]) -> list[str]:
    """Learning starts early, with epsilon at its final value."""
    command = [sys.executable, str(find_script(script))]
    if not script.startswith("pqn"):
        command += ["--buffer-size", str(BUFFER_SIZE), "--learning-starts", str(LEARNING_STARTS)]
    command += ["--total-timesteps", "1e9", "--log-frequency", str(WARM_STEPS)]
    return [*command, *([] if script.startswith("sac") else ["--exploration-fraction=0"]), *flags]


def peer_command(name: str, python: str = sys.executable) -> list[str]:
    return [python, peers.__file__, name]


def steps_per_second(script: str, flags: Sequence[str], seconds: float) -> float:
    """Of one script, by its own clock."""
    with _learning(script_command(script, flags)) as learner:
        while True:
            # The first update, which may compile, can come late.
            rows = [row for row in learner.steady_rows("charts/SPS") if row["charts/updates"]]
            times = [row["global_step"] / row["charts/SPS"] for row in rows]
            if rows and (spent := times[-1] - times[0]) >= seconds:
                return (rows[-1]["global_step"] - rows[0]["global_step"]) / spent
            time.sleep(0.25)


def time_together(commands: Sequence[Sequence[str]], seconds: float) -> list[float]:
    """Each one's steps a second, over the same span, once all are learning."""
    with ExitStack() as stack:
        learners = [stack.enter_context(_learning(command)) for command in commands]
        first_steps, start = [learner.step() for learner in learners], time.monotonic()
        time.sleep(seconds)
        spent, pairs = time.monotonic() - start, zip(learners, first_steps, strict=True)
        return [(learner.step() - first) / spent for learner, first in pairs]


def time_in_turns(commands: Sequence[Sequence[str]], seconds: float) -> list[Timing]:
    """The processes run one at a time, in brief turns, so a machine's drift falls on all alike."""
    with ExitStack() as stack:
        learners = []
        for command in commands:
            # Or one of ours would wait for the cores that a stopped one has booked.
            apart = os.environ | {"TMPDIR": stack.enter_context(tempfile.TemporaryDirectory())}
            learners.append(stack.enter_context(_learning(command, apart)))
            learners[-1].process.send_signal(signal.SIGSTOP)
        first_steps, spent = [learner.step() for learner in learners], [0.0] * len(learners)
        while min(spent) < seconds:
            for index, learner in enumerate(learners):
                start = time.monotonic()
                learner.process.send_signal(signal.SIGCONT)
                time.sleep(TURN_SECONDS)
                learner.process.send_signal(signal.SIGSTOP)
                spent[index] += time.monotonic() - start
        return [
            Timing((learner.step() - first) / own_seconds, learner.kill_for_peak_gb())
            for learner, first, own_seconds in zip(learners, first_steps, spent, strict=True)
        ]


@contextmanager
def _learning(command: Sequence[str], env: dict[str, str] | None = None) -> Iterator[Learner]:
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*command, "--run-dir", folder], stdout=subprocess.DEVNULL, env=env
        ) as process,
    ):
        try:
            learner = Learner(process, Path(folder, "metrics.jsonl"))
            while not learner.steady_rows():
                time.sleep(0.25)
            yield learner
        finally:
            process.kill()
