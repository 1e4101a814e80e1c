"""Users' own Gymnasium environments, stepped one after another in this process."""

import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.envs import Envs, Outcome
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.observations import Observations
from cleanrl_style.wrappers.tasks import Task


def make_gymnasium_env(task: Task, render: bool = False) -> gymnasium.Env[Any, Any]:
    # Python looks beside the script; users also keep their module in the folder they run from.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    options: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
    try:
        env = gymnasium.make(task.env_id, max_episode_steps=task.max_episode_steps, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UserError(f"cannot make --env-id {task.env_id}: {error}") from error
    if isinstance(env.observation_space, gymnasium.spaces.Box | gymnasium.spaces.Discrete):
        return env
    return gymnasium.wrappers.FlattenObservation(env)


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
        first = self._envs[0]
        self.observations = Observations(first.observation_space)
        self.actions = actions(first.action_space)
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        starts = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self.obs = self.observations.encode(np.array(starts))

    def _send(self, action: NDArray[Any]) -> None:
        self._action = action

    def _recv(self) -> Outcome:
        rows, infos = [], []
        for index, action in zip(self.ids, self._action, strict=True):
            env = self._envs[index]
            next_obs, reward, terminated, truncated, info = env.step(action)
            # reset() may write into the same arrays and dictionary.
            next_obs = np.array(next_obs)
            infos.append({k: v.copy() if type(v) is np.ndarray else v for k, v in info.items()})
            done = bool(terminated or truncated)
            obs = env.reset()[0] if done else next_obs
            rows.append((float(reward), next_obs, bool(terminated), done, obs))
        rewards, next_obs, terminals, dones, obs = map(np.array, zip(*rows, strict=True))
        next_obs, obs = self.observations.encode(next_obs), self.observations.encode(obs)
        return Outcome(rewards, next_obs, terminals, dones, obs, dones, Infos(infos))

    def render(self) -> NDArray[np.uint8]:
        return np.asarray(self._envs[self.ids[0]].render(), np.uint8)

    def close(self) -> None:
        for env in self._envs:
            env.close()
