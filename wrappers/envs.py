"""The vector interface. Resets happen within a step, so every step is a real transition."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.observations import Observations
from cleanrl_style.wrappers.tasks import Task


class Episode(NamedTuple):
    """A whole game, however many lives it had."""

    env: int
    score: float
    length: int


class Step(NamedTuple):
    """One transition of each environment."""

    action: NDArray[Any]
    reward: NDArray[np.float64]
    """For learning: clipped to its sign on Atari."""
    next_obs: NDArray[Any]
    """Where the action led, before any reset."""
    terminated: NDArray[np.bool_]
    """Nothing follows. A time limit is not that, and still bootstraps."""
    done: NDArray[np.bool_]
    """Terminated or cut by the time limit."""
    obs: NDArray[Any]
    """What to act on now: `next_obs`, or a new episode's start where `done`."""
    episodes: list[Episode]
    raw_reward: NDArray[np.float64]
    """As the environment paid it."""
    info: Mapping[str, NDArray[Any]]
    """What the environment said of this step, before any reset, with a row for each."""


class Outcome(NamedTuple):
    """What a backend reports of a step. The fields are `Step`'s, with the reward still raw."""

    reward: NDArray[np.float64]
    next_obs: NDArray[Any]
    terminated: NDArray[np.bool_]
    done: NDArray[np.bool_]
    obs: NDArray[Any]
    game_over: NDArray[np.bool_]
    info: Mapping[str, NDArray[Any]]
    scores: Mapping[int, float] = {}
    """By row, the scores of finished games that are not the sum of their rewards."""


def hashed_seeds(keys: list[int], count: int) -> list[int]:
    """Hashed, because with `seed + i` runs seeded 1 and 2 share all streams but one."""
    hashed = np.random.SeedSequence(keys).generate_state(count)
    return [1 + int(value) % (2**31 - 1) for value in hashed]


class Envs(ABC):
    observations: Observations
    actions: Actions
    time_limit: int | None
    obs: NDArray[Any]
    is_renewable = False
    """Whether a fresh environment can take the place of one whose game is over."""

    def __init__(self, task: Task, num_envs: int) -> None:
        self.task = task
        self.ids = np.arange(num_envs, dtype=np.int32)
        """The environments still running, in the order of every array's rows."""
        self.scores = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)
        self._sent: NDArray[Any] | None = None

    @property
    def num_envs(self) -> int:
        return len(self.ids)

    def send(self, action: NDArray[Any]) -> None:
        """Start a step. EnvPool takes it in the background until `recv`."""
        if self._sent is not None:
            raise UserError("send() was called twice with no recv() between")
        self._send(self.actions.decode(action, self.num_envs))
        self._sent = action.astype(self.actions.dtype)

    def recv(self) -> Step:
        if self._sent is None:
            raise UserError("recv() was called with no send() before it")
        action, self._sent = self._sent, None
        reward, next_obs, terminated, done, self.obs, game_over, info, scores = self._recv()
        if not np.isfinite(reward).all():
            raise UserError("the environment returned a non-finite reward")
        self.scores += reward
        self.lengths += 1
        episodes = []
        for row in game_over.nonzero()[0].tolist():
            score, length = float(scores.get(row, self.scores[row])), int(self.lengths[row])
            episodes.append(Episode(int(self.ids[row]), score, length))
            self.scores[row] = self.lengths[row] = 0
        clipped = np.sign(reward) if self.task.protocol else reward.copy()
        return Step(action, clipped, next_obs, terminated, done, self.obs, episodes, reward, info)

    def step(self, action: NDArray[Any]) -> Step:
        self.send(action)
        return self.recv()

    def finish_steps_in_background(self) -> None:  # noqa: B027
        """Where resets are slow, make them as soon as the step is over, and not only in `recv`."""

    def renew(self, rows: list[int], generation: int) -> None:
        """Swap these for fresh environments, which their seeds and the generation alone decide."""
        raise NotImplementedError

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """Stop stepping the other environments, for good."""
        self.ids, self.obs = self.ids[rows], self.obs[rows]
        self.scores, self.lengths = self.scores[rows], self.lengths[rows]

    @abstractmethod
    def render(self) -> NDArray[np.uint8]:
        """The first running environment as [height, width, RGB]. Needs `render=True`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _send(self, action: NDArray[Any]) -> None: ...

    @abstractmethod
    def _recv(self) -> Outcome: ...
