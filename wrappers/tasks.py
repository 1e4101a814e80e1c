"""From what a user types as `--env-id` and `--protocol` to one exact task."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cleanrl_style.wrappers.catalog import JOINT_DISCRETE, family, ignores_its_seed, import_envpool
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.options import for_envpool, for_gymnasium, keywords

Protocol = Literal["classic", "sticky"]

# Rises when a release changes what an agent sees or scores. A run keeps the rules it began with.
RULES = 2

_ATARI_100K = """Alien Amidar Assault Asterix BankHeist BattleZone Boxing Breakout ChopperCommand
    CrazyClimber DemonAttack Freeway Frostbite Gopher Hero Jamesbond Kangaroo Krull KungFuMaster
    MsPacman Pong PrivateEye Qbert RoadRunner Seaquest UpNDown"""
_REST_OF_57 = """Asteroids Atlantis BeamRider Berzerk Bowling Centipede Defender DoubleDunk Enduro
    FishingDerby Gravitar IceHockey MontezumaRevenge NameThisGame Phoenix Pitfall Riverraid Robotank
    Skiing Solaris SpaceInvaders StarGunner Surround Tennis TimePilot Tutankham Venture VideoPinball
    WizardOfWor YarsRevenge Zaxxon"""
GAME_SETS = {
    name: tuple(sorted(f"{game}-v5" for game in games.split()))
    for name, games in {
        "atari-5": "BattleZone DoubleDunk NameThisGame Phoenix Qbert",
        "atari-100k": _ATARI_100K,
        "atari-57": f"{_ATARI_100K} {_REST_OF_57}",
    }.items()
}


@dataclass(frozen=True)
class Task:
    env_id: str
    protocol: Protocol | None = None
    """Set for Atari games, and only for them."""
    max_episode_steps: int | None = None
    """Replaces the task's own time limit."""
    options: tuple[str, ...] = ()
    """KEY=VALUE, sorted and in one spelling."""
    rules: int = RULES

    @property
    def is_gymnasium(self) -> bool:
        return ":" in self.env_id

    @property
    def keywords(self) -> dict[str, Any]:
        """What the environment is made with."""
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        return keywords(self.options) | limit


def resolve_task(
    env_id: str, protocol: Protocol | None = None, options: Sequence[str] = (), rules: int = RULES
) -> Task:
    """Accept any letter case, `PongNoFrameskip-v4`, `ALE/Pong-v5` and `module:MyEnv-v0`."""
    name = typed = env_id.strip()
    if typed.lower() in GAME_SETS:
        raise UserError(
            f"--env-id {typed} is a set of games, and a run plays one. "
            "Sets are for `cleanrl-style sweep`"
        )
    if ":" not in typed:
        if typed.lower().startswith("ale/"):
            if protocol == "classic":
                raise UserError(
                    f"{typed} means --protocol sticky. For --protocol classic, use {typed[4:]}"
                )
            name, protocol = typed[4:], "sticky"
        name = _envpool_id(re.sub("NoFrameskip-v4$", "-v5", name, flags=re.IGNORECASE), typed)
        if family(name) == "atari":
            return Task(name, protocol or "classic", None, for_envpool(name, options), rules)
    if protocol == "sticky":
        raise UserError(f"--protocol sticky is for EnvPool's Atari games, and {typed} is not one")
    if ":" in typed:
        return Task(name, options=for_gymnasium(name, options), rules=rules)
    if rules > 1 and ignores_its_seed(name):
        raise UserError(
            f"this EnvPool's {name} ignores its seed, so it lacks the original task's randomness. "
            "Install the original, and give it as module:Name-v0"
        )
    return Task(name, options=for_envpool(name, options), rules=rules)


def _envpool_id(name: str, typed: str) -> str:
    ids: list[str] = [*import_envpool().list_all_envs(), *JOINT_DISCRETE]
    by_lower_case = {known.lower(): known for known in ids}
    if name in ids:
        return name
    if name.lower() in by_lower_case:
        return by_lower_case[name.lower()]
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=3, cutoff=0.4)
    hint = f" Nearest: {', '.join(by_lower_case[near] for near in nearest)}." if nearest else ""
    raise UserError(
        f"unknown --env-id {typed!r}.{hint} For a Gymnasium environment, write module:MyEnv-v0"
    )
