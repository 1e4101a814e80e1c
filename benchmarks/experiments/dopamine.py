"""Whether `--preset dopamine` follows Dopamine's published Breakout curves, to 750,000 steps.

It trains the runs that are not yet recorded, one a core. Stop it at any time, and start it again.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from benchmarks import markdown
from benchmarks.experiments.recorded import (
    DIVERGED,
    EARLIER,
    Cell,
    RecordOptions,
    is_current,
    obtain,
)
from benchmarks.experiments.verdicts import curves
from cleanrl_style.args import one_of
from cleanrl_style.flags import parse_flags
from cleanrl_style.report.published import WIDEST_GAP, read_published
from cleanrl_style.report.results import Result
from cleanrl_style.report.statistics import Array

GAME, POINTS = "Breakout-v5", 3
FLAGS = f"--preset dopamine --env-id {GAME} --total-timesteps {POINTS * WIDEST_GAP}"
AGENTS = {
    "dqn_atari": "DQN",
    "c51_atari": "C51",
    "rainbow_atari": "Rainbow",
    "qrdqn_atari": "QR-DQN",
    "iqn_atari": "IQN",
}


@dataclass(kw_only=True)
class Selection(RecordOptions):
    scripts: Annotated[tuple[str, ...], one_of(AGENTS)] = tuple(AGENTS)
    """only these scripts"""
    seeds: tuple[int, ...] = (1,)
    """whose mean is compared"""


def span_means(runs: list[Result]) -> Array:
    """Of each published point's steps, from the finer spans that a result keeps."""
    return np.array(curves(runs).mean(0).repeat(POINTS).reshape(POINTS, -1).mean(1))


def judged(ours: float, mean: float, sd: float) -> str:
    is_close = abs(ours - mean) <= max(3 * sd, 0.25 * mean)
    return f"{ours:.1f} vs {mean:.1f} ± {sd:.1f}{'' if is_close else ', **missed**'}"


def table(options: Selection) -> str:
    cells = [Cell(AGENTS[script], GAME, script, FLAGS, options.seeds) for script in options.scripts]
    results, published, rows = obtain(cells, options), read_published("sticky"), []
    for cell in cells:
        _, means, sds = published["dopamine", cell.method][GAME]
        figures = ["not yet run"] * POINTS
        if runs := results.get(cell, []):
            figures = [*map(judged, span_means(runs), means, sds)]
        marks = DIVERGED * any(run.diverged for run in runs), EARLIER * (not is_current(cell, runs))
        rows.append(["".join([cell.method, *marks]), *figures])
    ends = (f"To {point * WIDEST_GAP:,}" for point in range(1, POINTS + 1))
    return markdown.table(["Agent", *ends], rows)


if __name__ == "__main__":
    print(table(parse_flags(Selection, description=__doc__)))
