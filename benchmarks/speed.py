"""Our speed beside the peers', on the same work: network, batch size and steps per update.

uv run --with-requirements benchmarks/peers.txt python -m benchmarks.speed
"""

import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass

from benchmarks import markdown, peers
from benchmarks.timing import Timing, peak_gb, time_script
from cleanrl_style.args import Count, Positive
from cleanrl_style.flags import parse_flags

BREAKOUT, SWIMMER = "--env-id Breakout-v5", "--env-id Swimmer-v5"
# Each of our runs, and what it is compared with: peers, or our own runs.
WORK = {
    "os-c51": ("os_c51_atari", BREAKOUT, ["tianshou-c51"]),
    "c51": ("c51_atari", BREAKOUT, ["tianshou-c51"]),
    "dqn": ("dqn_atari", BREAKOUT, ["sb3-dqn"]),
    "c51-cartpole": ("c51_atari", "--env-id CartPole-v1 --num-envs 40", ["tianshou-cartpole"]),
    "sac": ("sac_continuous", SWIMMER, ["sb3-sac", "sbx-sac"]),
    "ddm": ("sac_ddm", SWIMMER, ["sac"]),
    "gumbel": ("sac_gumbel", SWIMMER, ["sac"]),
    "sac-discrete-atari": ("sac_discrete", BREAKOUT, ["c51"]),
}


@dataclass
class Options:
    only: tuple[str, ...] = tuple(WORK)
    """which of our runs to time"""
    flags: str = ""
    """more flags for our runs, such as --flags=--no-mixed-precision"""
    seconds: Positive = 10
    """of each timing"""
    rounds: Count = 3
    """every run is timed once a round, and the median counts"""
    peer_python: str = sys.executable
    """the Python that has benchmarks/peers.txt installed"""


def time_one(name: str, options: Options) -> Timing:
    if name in WORK:
        script, flags, _ = WORK[name]
        return time_script(script, [*flags.split(), *options.flags.split()], options.seconds)
    command = [options.peer_python, peers.__file__, name, str(options.seconds)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout
    output, memory = process.stdout.read(), peak_gb(process)
    if process.returncode:
        raise SystemExit(f"{name} failed. Is benchmarks/peers.txt installed?")
    return Timing(float(output.split()[-1]), memory)


def main(options: Options) -> None:
    if unknown := set(options.only) - set(WORK):
        raise SystemExit(f"unknown: {', '.join(unknown)}. Choose from {', '.join(WORK)}")
    names = dict.fromkeys(name for ours in options.only for name in [ours, *WORK[ours][2]])
    timings = defaultdict(list)
    for _ in range(options.rounds):  # interleaved, so that a slow minute falls on all alike
        for name in names:
            timings[name].append(time_one(name, options))
            print(f"{name}: {timings[name][-1].steps_per_second:,.0f} steps/s", file=sys.stderr)
    speed = {name: statistics.median(t.steps_per_second for t in timings[name]) for name in names}
    cells = {
        name: [name, f"{speed[name]:,.0f}", f"{max(t.peak_gb for t in timings[name]):.2f}"]
        for name in names
    }
    rows = [
        [*cells[ours], *cells[other], f"{speed[ours] / speed[other]:.2f}x"]
        for ours in options.only
        for other in WORK[ours][2]
    ]
    figures = ["Steps/s", "Peak GB"]
    print(markdown.table(["Ours", *figures, "Beside", *figures, "Ratio"], rows))


if __name__ == "__main__":
    main(parse_flags(Options, description=__doc__))
