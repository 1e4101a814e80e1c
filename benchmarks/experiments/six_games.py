"""OS-C51's `--preset quick` on six games with sticky actions, in human-normalized scores.

It trains the runs that are not yet recorded, one a core. Stop it at any time, and start it again.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from benchmarks import markdown
from benchmarks.experiments.recorded import Cell, RecordOptions, each_seed, obtain
from benchmarks.experiments.verdicts import final_scores
from cleanrl_style.args import one_of
from cleanrl_style.flags import parse_flags
from cleanrl_style.report.human import human_normalized

GAMES = ("Breakout-v5", "SpaceInvaders-v5", "Qbert-v5", "Pong-v5", "Seaquest-v5", "BeamRider-v5")
FLAGS = "--preset quick --protocol sticky --total-timesteps 720000"


@dataclass(kw_only=True)
class Selection(RecordOptions):
    env_ids: Annotated[tuple[str, ...], one_of(GAMES)] = GAMES
    """only these games"""
    seeds: tuple[int, ...] = (4, 5)
    """whose mean is given"""


def table(options: Selection) -> str:
    cells = [
        Cell("OS-C51", game, "os_c51_atari", f"{FLAGS} --env-id {game}", options.seeds)
        for game in dict.fromkeys(options.env_ids)
    ]
    results, rows, normalized = obtain(cells, options), [], []
    for cell in cells:
        figures = ["not yet run", ""]
        if runs := results.get(cell):
            normalized.append(human_normalized(cell.task, final_scores(runs).mean()) or 0.0)
            figures = [each_seed(cell, runs), f"{normalized[-1]:.2f}"]
        rows.append([cell.task, *figures])
    if len(normalized) == len(GAMES):
        rows.append(["Mean", "", f"{np.mean(normalized):.2f}"])
        rows.append(["Median", "", f"{np.median(normalized):.2f}"])
    return markdown.table(["Game", "Each seed", "Human-normalized"], rows)


if __name__ == "__main__":
    print(table(parse_flags(Selection, description=__doc__)))
