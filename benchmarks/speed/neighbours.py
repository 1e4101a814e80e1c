"""What sharing the cores costs: default runs started together, beside one run alone."""

from dataclasses import dataclass

from benchmarks import markdown
from benchmarks.speed.timing import script_command, time_together
from cleanrl_style.args import Positive, Several
from cleanrl_style.flags import parse_flags


@dataclass
class Options:
    script: str = "c51_atari"
    runs: Several = 2
    """started together"""
    seconds: Positive = 10
    """that they are timed for"""


def speeds(runs: int, options: Options) -> list[float]:
    flags = ([f"--seed={seed}", "--log-frequency=16"] for seed in range(runs))
    return time_together([script_command(options.script, own) for own in flags], options.seconds)


if __name__ == "__main__":
    options = parse_flags(Options, description=__doc__)
    (alone,), together = speeds(1, options), speeds(options.runs, options)
    each = ", ".join(f"{speed:,.0f}" for speed in together)
    row = [f"{alone:,.0f}", each, f"{sum(together) / alone:.2f}"]
    print(markdown.table(["Alone: steps/s", "Together: each", "Their sum over one alone"], [row]))
