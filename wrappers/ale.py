"""Atari from Gymnasium's own ALE and preprocessing, as an outside check on EnvPool's."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import ale_py
import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.gymnasium_envs import GymnasiumEnvs
from cleanrl_style.wrappers.tasks import Task

FIRE = 1


class PressFire(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Start each life with FIRE. The classic protocol does, so its agents never learn to."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.env.reset(**options)
        obs, *_, info = self.env.step(FIRE)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if info["lives"] < self._lives and not (terminated or truncated):
            obs, more, terminated, truncated, info = self.env.step(FIRE)
            reward = float(reward) + float(more)
        self._lives = info["lives"]
        return obs, float(reward), terminated, truncated, info


def make_ale_envs(
    task: Task, seeds: list[int], actions: Callable[[gymnasium.Space[Any]], Actions], render: bool
) -> Envs:
    def make_env() -> gymnasium.Env[Any, Any]:
        classic = task.protocol == "classic"
        env = _emulator(
            task,
            frameskip=1,
            repeat_action_probability=0.0 if classic else 0.25,
            render_mode="rgb_array" if render else None,
        )
        env = AtariPreprocessing(env, noop_max=30 if classic else 0)
        if classic and env.get_wrapper_attr("get_action_meanings")()[FIRE] == "FIRE":
            env = PressFire(env)
        return FrameStackObservation(env, 4)

    return GymnasiumEnvs(task, seeds, actions, make_env)


def action_names(task: Task) -> list[str]:
    with closing(_emulator(task)) as env:
        return list(env.get_wrapper_attr("get_action_meanings")())


def _emulator(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or it prints a banner
    return gymnasium.make(f"ALE/{task.env_id.replace('Toe3d', 'Toe3D')}", **options)
