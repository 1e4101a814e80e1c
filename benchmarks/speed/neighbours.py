"""What sharing the cores costs: default runs started together, beside one run alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks import markdown
from benchmarks.speed.timing import steps_per_second
from cleanrl_style.args import Positive, Several
from cleanrl_style.flags import parse_flags


@dataclass
class Options:
    script: str = "c51_atari"
    runs: Several = 2
    """started together"""
    seconds: Positive = 10
    """that each is timed"""


def speeds(runs: int, options: Options) -> list[float]:
    def time_one(seed: int) -> float:
        flags = [f"--seed={seed}", "--log-frequency=16"]
        return steps_per_second(options.script, flags, options.seconds)

    with ThreadPoolExecutor(runs) as pool:
        return [*pool.map(time_one, range(runs))]


if __name__ == "__main__":
    options = parse_flags(Options, description=__doc__)
    (alone,), together = speeds(1, options), speeds(options.runs, options)
    each = ", ".join(f"{speed:,.0f}" for speed in together)
    row = [f"{alone:,.0f}", each, f"{sum(together) / alone:.2f}"]
    print(markdown.table(["Alone: steps/s", "Together: each", "Their sum over one alone"], [row]))
