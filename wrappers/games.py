"""Facts about Atari games that EnvPool does not tell."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cleanrl_style.wrappers.catalog import envpool_spec

NOOP, FIRE = 0, 1

# A reward is the change in the digits that the ALE reads of a game's score, and those roll over.
# Most games do so at a million or a multiple of it, and no game has a true penalty of half that.
ROLLOVERS = {
    **dict.fromkeys(("Frogger-v5", "KeystoneKapers-v5", "KingKong-v5", "Tutankham-v5"), 10**4),
    **dict.fromkeys(("Carnival-v5", "MrDo-v5", "Turmoil-v5", "WizardOfWor-v5"), 10**5),
}


def _decimal(byte: NDArray[np.uint8]) -> NDArray[np.float64]:
    return np.asarray(10.0 * (byte >> 4) + (byte & 15))


# The two games that pay during a game's opening no-ops: their scores, from rows of RAM.
OPENING_SCORES: dict[str, Callable[[NDArray[np.uint8]], NDArray[Any]]] = {
    "Skiing-v5": lambda ram: -_decimal(ram[:, 0x6A]),  # its clock's hundredths of a second
    "Entombed-v5": lambda ram: ram[:, 0x63],
}


def without_rollover(env_id: str, reward: NDArray[np.float64]) -> NDArray[np.float64]:
    rollover = ROLLOVERS.get(env_id, 10**6)
    if min(reward.tolist()) > -rollover / 2:
        return reward
    return np.where(reward > -rollover / 2, reward, reward % rollover)


class Cartridge(NamedTuple):
    modes: list[int]
    """The first is the default, as is the first difficulty."""
    difficulties: list[int]
    fires: bool
    """Whether FIRE is in the minimal set of actions."""


@functools.cache
def cartridge(env_id: str) -> Cartridge:
    from ale_py import Action, ALEInterface, LoggerMode, roms

    ALEInterface.setLoggerMode(LoggerMode.Error)  # or it prints a banner
    ale = ALEInterface()
    ale.loadROM(str(roms.get_rom_path(envpool_spec(env_id).config.task)))
    fires = Action.FIRE in ale.getMinimalActionSet()
    return Cartridge(ale.getAvailableModes(), ale.getAvailableDifficulties(), fires)


def serve(env_id: str, full_action_space: bool) -> int:
    """The action that starts each life under the classic protocol."""
    return FIRE if full_action_space or cartridge(env_id).fires else NOOP
