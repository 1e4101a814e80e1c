"""Users' own Gymnasium environments, stepped one after another in this process."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers import RecordEpisodeStatistics, TransformObservation
from numpy.typing import NDArray

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.envs import Envs, Outcome
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.observations import Observations, holds_images
from cleanrl_style.wrappers.options import gymnasium_spec
from cleanrl_style.wrappers.tasks import Task


def make_gymnasium_env(task: Task, render: bool = False) -> gymnasium.Env[Any, Any]:
    options: dict[str, Any] = task.keywords | ({"render_mode": "rgb_array"} if render else {})
    name = gymnasium_spec(task.env_id).id
    try:
        env = gymnasium.make(name, **options)
    except Exception as error:  # an environment refuses an option in whatever way it likes
        expected = isinstance(error, gymnasium.error.Error | ImportError | TypeError | ValueError)
        if not (expected or task.options):
            raise
        given = f" with {' '.join(task.options)}" if task.options else ""
        raise UserError(f"cannot make --env-id {task.env_id}{given}: {error!r}") from error
    space = env.observation_space
    if isinstance(space, spaces.Box | spaces.Discrete):
        return env
    if holds_images(space, task.rules):
        seen = Observations(space)
        joined = spaces.Box(0, 255, seen.shape, np.uint8)
        return AsArray(env, lambda obs: seen.encode(obs)[0], joined)
    try:
        return AsArray(env, partial(spaces.flatten, space), spaces.flatten_space(space))
    except NotImplementedError:
        raise UserError(f"observations must be numbers, and these are {space}") from None


class AsArray(TransformObservation[Any, Any, Any]):
    """Marks the wrapper that is ours, and that a user's own copy of the environment lacks."""


class ArrayObservations(Observations):
    def __init__(self, wrapper: AsArray, rules: int) -> None:
        super().__init__(wrapper.observation_space, rules=rules)
        self._convert, self._own = wrapper.func, wrapper.env.observation_space

    def read(self, batch: Any) -> NDArray[Any]:
        if getattr(batch, "shape", ())[1:] != self.shape:
            try:
                batch = np.array([*map(self._convert, iterate(batch_space(self._own), batch))])
            except (LookupError, TypeError, ValueError):
                raise UserError(f"observations must be a batch of {self._own}") from None
        return super().read(batch)


class Scorekeeper:
    """Reads games from a `RecordEpisodeStatistics`, beneath wrappers that shape or split them."""

    def __init__(self, recorder: RecordEpisodeStatistics[Any, Any]) -> None:
        self._recorder = recorder

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any]) -> "Scorekeeper | None":
        innermost = None
        while isinstance(env, gymnasium.Wrapper):
            if isinstance(env, RecordEpisodeStatistics):
                innermost = cls(env)
            env = env.env
        return innermost

    def reset(self, env: gymnasium.Env[Any, Any], truncated: bool) -> tuple[Any, float | None]:
        """The next observation, and the game's score unless the game goes on."""
        recorder = self._recorder
        began, games = recorder.episode_start_time, recorder.episode_count
        score = float(recorder.episode_returns)
        obs = env.reset()[0]
        if recorder.episode_start_time != began:
            # It may have ended in the steps that a life-loss wrapper's reset takes.
            return obs, recorder.return_queue[-1] if recorder.episode_count > games else score
        if not truncated:
            return obs, None
        recorder.reset()  # a life-loss wrapper knows nothing of a time limit above it
        return env.reset()[0], score


class Infos(Mapping[str, NDArray[Any]]):
    """Each environment's `info` as a row, stacked only on request. One that lacks a key has 0."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self._rows = rows

    def __getitem__(self, key: str) -> NDArray[Any]:
        given = [row[key] for row in self._rows if key in row]
        if not given:
            raise KeyError(key)
        return np.array([row.get(key, np.zeros_like(given[0])) for row in self._rows])

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(key for row in self._rows for key in row))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class GymnasiumEnvs(Envs):
    def __init__(
        self,
        task: Task,
        seeds: list[int],
        actions: Callable[[gymnasium.Space[Any]], Actions],
        make_env: Callable[[], gymnasium.Env[Any, Any]],
    ) -> None:
        super().__init__(task, len(seeds))
        self._envs = [make_env() for _ in seeds]
        self._keepers = [Scorekeeper.of(env) if task.rules > 1 else None for env in self._envs]
        first = self._envs[0]
        self.observations = (
            ArrayObservations(first, task.rules)
            if isinstance(first, AsArray)
            else Observations(first.observation_space, rules=task.rules)
        )
        self.actions = actions(first.action_space)
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        starts = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self.obs = self.observations.encode(np.array(starts))

    def _send(self, action: NDArray[Any]) -> None:
        self._action = action

    def _recv(self) -> Outcome:
        rows, infos, scores = [], [], {}
        for row, (index, action) in enumerate(zip(self.ids, self._action, strict=True)):
            env = self._envs[index]
            next_obs, reward, terminated, truncated, info = env.step(action)
            # reset() may write into the same arrays and dictionary.
            obs = next_obs = np.array(next_obs)
            infos.append({k: v.copy() if type(v) is np.ndarray else v for k, v in info.items()})
            game_over = done = bool(terminated or truncated)
            if done and (keeper := self._keepers[index]):
                obs, score = keeper.reset(env, truncated)
                if game_over := score is not None:
                    scores[row] = score
            elif done:
                obs = env.reset()[0]
            rows.append((float(reward), next_obs, bool(terminated), done, obs, game_over))
        rewards, next_obs, terminals, dones, obs, overs = map(np.array, zip(*rows, strict=True))
        next_obs, obs = self.observations.encode(next_obs), self.observations.encode(obs)
        return Outcome(rewards, next_obs, terminals, dones, obs, overs, Infos(infos), scores)

    def render(self) -> NDArray[np.uint8]:
        return np.asarray(self._envs[self.ids[0]].render(), np.uint8)

    def close(self) -> None:
        for env in self._envs:
            env.close()
