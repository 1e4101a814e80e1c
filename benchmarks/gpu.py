"""Check and time the GPU path, in under ten minutes: `python -m benchmarks.gpu`."""

import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import markdown
from benchmarks.timing import steps_per_second

SECONDS = 4
MODES = {
    "Eager float32": "--no-cuda-graphs --no-mixed-precision",
    "Graphs": "--cuda-graphs",
    "Graphs, not deterministic": "--cuda-graphs --no-torch-deterministic",
}
# A script, its flags, and the steps/s to reach on one H100 with 16 cores.
WORK = [
    ("os_c51_atari", "--env-id Breakout-v5", 10_000),
    ("os_c51_atari", "--env-id Breakout-v5 --batch-size 256 --train-frequency 32", 20_000),
    ("sac_ddm", "--env-id Swimmer-v5", 1_500),
    ("sac_continuous", "--env-id Swimmer-v5", 1_500),
]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU here")
    tests = Path(__file__).parents[1] / "tests" / "test_devices.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], check=True)
    print(f"Steps/s on {torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(markdown.table(["Work", *MODES, "Target"]))
    for script, flags, target in WORK:
        speeds = [
            f"{steps_per_second(script, f'{flags} {mode}'.split(), SECONDS):,.0f}"
            for mode in MODES.values()
        ]
        print(markdown.row([f"`{script} {flags}`", *speeds, f"{target:,}"]), flush=True)


if __name__ == "__main__":
    main()
