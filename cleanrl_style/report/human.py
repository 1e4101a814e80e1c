"""Human-normalized Atari scores.

atari57.csv holds the random and human scores (30 no-op starts) tabulated in DeepMind's dqn_zoo.
"""

import csv
import functools
from pathlib import Path


def human_normalized(env_id: str, score: float) -> float | None:
    """0 is random play and 1 is the human tester's. None outside the 57 games."""
    if env_id not in _baselines():
        return None
    random, human = _baselines()[env_id]
    return (score - random) / (human - random)


@functools.cache
def _baselines() -> dict[str, tuple[float, float]]:
    rows = csv.DictReader(Path(__file__).with_name("atari57.csv").read_text().splitlines())
    return {row["env_id"]: (float(row["random"]), float(row["human"])) for row in rows}
