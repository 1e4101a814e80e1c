"""Atari curves that other projects published. published.txt has their origins and licences."""

import csv
import lzma
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cleanrl_style.report.results import Result
from cleanrl_style.report.statistics import Array
from cleanrl_style.report.study import MOST_DRAWN, Study
from cleanrl_style.wrappers.errors import UserError

DEFAULT_AGENTS = ("DQN", "C51", "Rainbow")
WIDEST_GAP = 250_000
"""The most steps between two points of a published curve."""


class Source(NamedTuple):
    title: str
    protocol: str
    credit: str
    point: str
    remark: str = ""
    is_main: bool = True
    """Whether an agent's name alone chooses it."""


DOPAMINE = Source(
    "Dopamine",
    "sticky",
    "google/dopamine, Apache-2.0",
    "the mean training return of the 250,000 steps before it",
    "Dopamine's Rainbow is only C51 with 3-step returns and prioritized replay. Its QR-DQN has "
    "both too.",
)
SOURCES = {
    "dopamine": DOPAMINE,
    "dopamine-impala": DOPAMINE._replace(title="Dopamine IMPALA", is_main=False),
    "dopamine-legacy": DOPAMINE._replace(title="Dopamine legacy", is_main=False),
    "btr": Source(
        "Beyond the Rainbow",
        "sticky",
        "VIPTankz/BeyondTheRainbowICML, MIT",
        "the mean of 100 evaluation episodes",
    ),
    "tianshou": Source(
        "Tianshou",
        "classic",
        "thu-ml/tianshou, MIT",
        "the mean evaluation return",
        "Tianshou's protocol is close to classic. Its DQN and C51 use 3-step returns, and its Pong "
        "runs seem to stop once they win.",
    ),
    "cleanrl": Source(
        "CleanRL",
        "classic",
        "vwxyzjn/cleanrl, MIT",
        "the final training return",
        "CleanRL's Rainbow table states no length, so its script's 10M steps are assumed.",
    ),
}


class Points(NamedTuple):
    steps: Array
    mean: Array
    sd: Array
    """Over seeds. NaN where the source gives none."""


@dataclass
class Baseline:
    """One source's agent, on the games that it shares with a study."""

    label: str
    source: Source
    curves: dict[str, Points]
    scores: dict[str, tuple[float, float]]
    """The mean and the standard deviation at the last step of each game's longest run."""


@dataclass
class Published:
    baselines: list[Baseline] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(baseline.source for baseline in self.baselines))


def find_published(study: Study, names: Sequence[str] = ()) -> Published:
    protocol = next((run.protocol for run in study.runs if run.protocol), None)
    if not protocol:
        return Published(notes=["No published result is shown, as these runs have no Atari game."])
    table = read_published(protocol)
    chosen = [key for name in names or DEFAULT_AGENTS for key in _choose(name, table, protocol)]
    if len(chosen := list(dict.fromkeys(chosen))) > MOST_DRAWN:
        raise UserError(f"--published-agents names {len(chosen)}, and figures hold {MOST_DRAWN}")
    ends = {
        env: study.steps(env)
        for env, cell in study.cells.items()
        if any(all(map(_plays_the_standard_game, runs)) for runs in cell.values())
    }
    published = Published()
    for source, agent in chosen:
        whole = {env: points for env, points in table[source, agent].items() if env in ends}
        curves = {env: _until(points, ends[env]) for env, points in whole.items()}
        curves = {env: points for env, points in curves.items() if len(points.steps)}
        scores = {
            env: (float(np.interp(ends[env], x, mean)), float(np.interp(ends[env], x, sd)))
            for env, (x, mean, sd) in curves.items()
            if x[0] <= ends[env] <= x[-1]
        }
        if curves:
            label = f"{agent} ({SOURCES[source].title})"
            published.baselines.append(Baseline(label, SOURCES[source], curves, scores))
    games = dict.fromkeys(run.env_id for run in study.runs if run.protocol)
    bare = [env for env in games if all(env not in b.curves for b in published.baselines)]
    unscored = [env for env in games if all(env not in b.scores for b in published.baselines)]
    reasons = {
        "No published result applies, as --env-options changed the game": [
            env for env in bare if env not in ends
        ],
        f"These agents have no published result under {protocol}, at this length": [
            env for env in bare if env in ends
        ],
        "The runs end outside the published curves, so there is no score to compare": [
            env for env in unscored if env not in bare
        ],
    }
    published.notes += [f"{text}: {', '.join(envs)}." for text, envs in reasons.items() if envs]
    return published


def _plays_the_standard_game(run: Result) -> bool:
    return bool(run.protocol) and not run.hyperparameters["env_options"]


def read_published(protocol: str) -> dict[tuple[str, str], dict[str, Points]]:
    rows: dict[tuple[str, str], dict[str, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    with lzma.open(Path(__file__).with_name("published.csv.xz"), "rt") as file:
        for row in csv.DictReader(file):
            if SOURCES[row["source"]].protocol == protocol:
                point = [row["steps"], row["mean"], row["sd"] or "nan"]
                rows[row["source"], row["agent"]][f"{row['game']}-v5"].append(point)
    return {
        key: {env: Points(*np.array(points, float).T) for env, points in games.items()}
        for key, games in rows.items()
    }


def _choose(
    name: str, table: dict[tuple[str, str], dict[str, Points]], protocol: str
) -> list[tuple[str, str]]:
    def plain(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())

    chosen = [
        (source, agent)
        for source, agent in table
        if plain(name) in map(plain, [source, source + agent, *[agent] * SOURCES[source].is_main])
    ]
    if not chosen:
        known = ", ".join(f"{source}/{agent}" for source, agent in table)
        raise UserError(f"--published-agents {name}: under --protocol {protocol} there are {known}")
    return chosen


def _until(points: Points, end: int) -> Points:
    """Up to the first point at or after `end`, unless that one is far beyond it."""
    count = min(np.searchsorted(points.steps, [end, end + WIDEST_GAP]) + np.array([1, 0]))
    return Points(*(column[:count] for column in points))
