"""Human-normalized Atari scores.

atari57.csv holds the random and human scores (30 no-op starts) tabulated in DeepMind's dqn_zoo.
"""

import csv
import functools
from pathlib import Path

import numpy as np

from cleanrl_style.report.statistics import Array

ATARI_5 = {
    "BattleZone-v5": 0.3820,
    "DoubleDunk-v5": 0.0679,
    "NameThisGame-v5": 0.3108,
    "Phoenix-v5": 0.1241,
    "Qbert-v5": 0.0805,
}


def human_normalized(env_id: str, score: float) -> float | None:
    """0 is random play and 1 is the human tester's. None outside the 57 games."""
    if env_id not in baselines():
        return None
    random, human = baselines()[env_id]
    return (score - random) / (human - random)


def atari_5(scores: Array) -> Array:
    """The median of the 57 games, as Aitchison et al. (2023) estimate it from five.

    Normalized scores run along the first axis, in the order of ATARI_5. The fit is in percent.
    """
    logs = np.log10(1 + 100 * scores.clip(min=0))
    percent: Array = 10 ** (np.array([*ATARI_5.values()]) @ logs) - 1
    return percent / 100


@functools.cache
def baselines() -> dict[str, tuple[float, float]]:
    """Each game's random and human score."""
    rows = csv.DictReader(Path(__file__).with_name("atari57.csv").read_text().splitlines())
    return {row["env_id"]: (float(row["random"]), float(row["human"])) for row in rows}
