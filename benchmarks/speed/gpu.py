"""Check and time the GPU path, in under ten minutes.

uv run --with-requirements benchmarks/speed/peers.txt python -m benchmarks.speed.gpu
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import markdown
from benchmarks.speed.timing import peer_command, steps_per_second, time_in_turns
from cleanrl_style.args import Positive
from cleanrl_style.flags import parse_flags

TESTS = Path(__file__).parents[2] / "tests/compute"
MODES = {
    "Default": "",
    "Light host": "--light-host",
    "Eager float32": "--no-cuda-graphs --no-mixed-precision",
}
# A script with its flags, and the peers that do the same work.
WORK = {
    "os_c51_atari --env-id Breakout-v5": ["tianshou-c51"],
    "os_c51_atari --env-id Breakout-v5 --batch-size 256 --train-frequency 32": [],
    "dqn_atari --env-id Breakout-v5": ["sb3-dqn"],
    "rainbow_atari --env-id Breakout-v5": ["tianshou-rainbow"],
    "qrdqn_atari --env-id Breakout-v5": ["tianshou-qrdqn"],
    "iqn_atari --env-id Breakout-v5": ["tianshou-iqn"],
    "pqn_atari --env-id Breakout-v5": [],
    "sac_ddm --env-id Swimmer-v5": [],
    "sac_continuous --env-id Swimmer-v5": ["sb3-sac", "sbx-sac"],
}


@dataclass
class Options:
    seconds: Positive = 3
    """that each process is timed for"""
    peers: bool = True
    """time them too, which needs benchmarks/speed/peers.txt installed"""


def our_speed(work: str, mode: str, seconds: float) -> str:
    buffer = "--buffer-size 1000000" * (not work.startswith("pqn"))
    script, *flags = f"{work} {buffer} --log-frequency 1000 {mode}".split()
    return f"{steps_per_second(script, flags, seconds):,.0f}"


def peer_speed(name: str, seconds: float) -> str:
    (timing,) = time_in_turns([peer_command(name)], seconds)
    return f"{name} {timing.steps_per_second:,.0f}"


def main(options: Options) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU here")
    if subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "6", TESTS]).returncode:
        raise SystemExit("a check failed, so nothing was timed")
    print(f"Steps/s on {torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(markdown.table(["Work", *MODES, "Peers"]))
    for work, others in WORK.items():
        ours = [our_speed(work, mode, options.seconds) for mode in MODES.values()]
        theirs = [peer_speed(name, options.seconds) for name in others if options.peers]
        print(markdown.row([f"`{work}`", *ours, ", ".join(theirs)]), flush=True)


if __name__ == "__main__":
    main(parse_flags(Options, description=__doc__))
