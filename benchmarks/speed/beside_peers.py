"""Our speed beside the peers', on the same work: network, batch size and steps per update.

uv run --with-requirements benchmarks/speed/peers.txt python -m benchmarks.speed.beside_peers
"""

import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

from benchmarks import markdown
from benchmarks.speed.timing import Timing, peer_command, script_command, time_in_turns
from cleanrl_style.args import Count, Positive, one_of
from cleanrl_style.flags import parse_flags

# Steps are counted from the log, so where they are slow its rows must be close together.
BREAKOUT = "--env-id Breakout-v5 --log-frequency 16"
SWIMMER = "--env-id Swimmer-v5 --log-frequency 16"
# Each of our runs, and what it is compared with: peers, or our own runs.
WORK = {
    "os-c51": ("os_c51_atari", BREAKOUT, ["tianshou-c51"]),
    "c51": ("c51_atari", BREAKOUT, ["tianshou-c51"]),
    "dqn": ("dqn_atari", BREAKOUT, ["sb3-dqn"]),
    "rainbow": ("rainbow_atari", BREAKOUT, ["tianshou-rainbow"]),
    "qrdqn": ("qrdqn_atari", BREAKOUT, ["tianshou-qrdqn"]),
    "iqn": ("iqn_atari", BREAKOUT, ["tianshou-iqn"]),
    "sac-discrete-atari": ("sac_discrete", BREAKOUT, ["c51"]),
    "c51-cartpole": ("c51_atari", "--env-id CartPole-v1 --num-envs 40", ["tianshou-cartpole"]),
    "sac": ("sac_continuous", SWIMMER, ["sb3-sac", "sbx-sac"]),
    "ddm": ("sac_ddm", SWIMMER, ["sac"]),
    "gumbel": ("sac_gumbel", SWIMMER, ["sac"]),
}


@dataclass
class Options:
    only: Annotated[tuple[str, ...], one_of(WORK)] = tuple(WORK)
    """which of our runs to time"""
    flags: str = ""
    """more flags for our runs, such as --flags=--no-mixed-precision"""
    seconds: Positive = 4
    """that each process runs in a round"""
    rounds: Count = 3
    """each starts new processes, and the median counts"""
    peer_python: str = sys.executable
    """the Python that has benchmarks/speed/peers.txt installed"""


def command(name: str, options: Options) -> list[str]:
    if name not in WORK:
        return peer_command(name, options.peer_python)
    script, flags, _ = WORK[name]
    return script_command(script, [*flags.split(), *options.flags.split()])


def measure(options: Options) -> dict[str, list[Timing]]:
    """The runs on one task take turns with each other."""
    tasks: dict[str, set[str]] = defaultdict(set)
    for ours in options.only:
        _, task, others = WORK[ours]
        tasks[task] |= {ours, *others}
    timings = defaultdict(list)
    for names in [*map(sorted, tasks.values())] * options.rounds:
        commands = [command(name, options) for name in names]
        for name, timing in zip(names, time_in_turns(commands, options.seconds), strict=True):
            timings[name].append(timing)
            print(f"{name}: {timing.steps_per_second:,.0f} steps/s", file=sys.stderr)
    return timings


def row(ours: str, other: str, timings: dict[str, list[Timing]]) -> list[str]:
    cells = []
    for name in (ours, other):
        speeds, peaks = zip(*timings[name], strict=True)
        cells += [name, f"{statistics.median(speeds):,.0f}", f"{max(peaks):.2f}"]
    pairs = zip(timings[ours], timings[other], strict=True)
    ratios = [mine.steps_per_second / theirs.steps_per_second for mine, theirs in pairs]
    return [*cells, f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"]


def main(options: Options) -> None:
    timings, figures = measure(options), ["Steps/s", "Peak GB"]
    rows = [row(ours, other, timings) for ours in options.only for other in WORK[ours][2]]
    print(markdown.table(["Ours", *figures, "Beside", *figures, "Ratio"], rows))


if __name__ == "__main__":
    main(parse_flags(Options, description=__doc__))
