"""How long a user waits for all but training, on OS-C51 and Breakout under `--preset paper`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import markdown
from cleanrl_style.args import Count
from cleanrl_style.flags import parse_flags
from cleanrl_style.runtime.folder import RunFolder

COMMAND = [sys.executable, "-m", "cleanrl_style"]
MODELS = {"CartPole": "--env-id CartPole-v1", "Breakout, IMPALA": "--encoder impala"}
MODEL_WAITS = ("An evaluation during training", "`load`, in a new Python", "`export`")


@dataclass
class Options:
    steps: Count = 32_000
    """of the run that is stopped and resumed"""


def to_the_end(*words: str | Path) -> float:
    start = time.monotonic()
    subprocess.run([*COMMAND, *words], stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - start


def until_and_stopped(words: list[str], reached: Callable[[], bool]) -> tuple[float, float]:
    """Seconds until `reached`, and from SIGTERM then until the process has gone."""
    start = time.monotonic()
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL) as process:
        try:
            while not reached():
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} ended early")
                time.sleep(0.02)
        finally:
            signalled = time.monotonic()
            process.terminate()
    return signalled - start, time.monotonic() - signalled


def measure(place: Path, steps: int) -> dict[str, float]:
    run = RunFolder(place / "run")
    train = ["train", "os_c51_atari", f"--run-dir={run.path}", "--log-frequency=64"]

    def past(step: int) -> Callable[[], bool]:
        def reached() -> bool:
            rows = run.metrics.read_text().split('"global_step": ') if run.metrics.exists() else []
            return len(rows) > 2 and int(rows[-2].split(",")[0]) > step

        return reached

    waits = {
        "`cleanrl-style --help`": to_the_end("--help"),
        "A script's `--help`": to_the_end("train", "os_c51_atari", "--help"),
        "Start-up, to the first rows of the log": until_and_stopped(train, past(0))[0],
        "From SIGTERM through the checkpoint to the exit": until_and_stopped(train, past(steps))[1],
        f"Resuming {steps:,} steps": until_and_stopped(train, past(steps + 1000))[0],
        "`evaluate`, ten episodes": to_the_end("evaluate", run.path),
    }
    tiny = ["--env-id=CartPole-v1", "--total-timesteps=1000", "--seed", "1", "2", "3", "4"]
    sweep = ["sweep", "os_c51_atari", *tiny, f"--sweep-dir={place / 'sweep'}"]
    return waits | {
        "`sweep` of four 1,000-step CartPole runs": to_the_end(*sweep),
        "The same, once they are finished": to_the_end(*sweep),
        "`report` of them": to_the_end("report", place / "sweep", f"--out={place / 'report'}"),
    }


def of_a_model(run: Path, flags: str) -> list[float]:
    """Seconds for each of MODEL_WAITS."""
    tiny = [*flags.split(), "--total-timesteps=128", "--num-envs=16", "--buffer-size=1000"]
    train = ["train", "os_c51_atari", *tiny]
    once = to_the_end(*train, f"--run-dir={run}")
    four_times = to_the_end(*train, f"--run-dir={run}-again", "--eval-frequency=32")
    start = time.monotonic()
    load = "import sys, cleanrl_style; cleanrl_style.load(sys.argv[1])"
    subprocess.run([sys.executable, "-c", load, run], check=True)
    return [(four_times - once) / 3, time.monotonic() - start, to_the_end("export", run)]


if __name__ == "__main__":
    options = parse_flags(Options, description=__doc__)
    with tempfile.TemporaryDirectory() as folder:
        waits = measure(Path(folder), options.steps)
        for number, (model, flags) in enumerate(MODELS.items()):
            names = (f"{wait}: {model}" for wait in MODEL_WAITS)
            waits.update(zip(names, of_a_model(Path(folder, str(number)), flags), strict=True))
    print(markdown.table(["Wait", "Seconds"], ([name, f"{s:.1f}"] for name, s in waits.items())))
