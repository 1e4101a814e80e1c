"""Atari from Gymnasium's own ALE and preprocessing, as an outside check on EnvPool's."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import (
    AtariPreprocessing,
    FrameStackObservation,
    RecordEpisodeStatistics,
    TransformReward,
)

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.games import FIRE, NOOP, serve, without_rollover
from cleanrl_style.wrappers.gymnasium_envs import GymnasiumEnvs
from cleanrl_style.wrappers.tasks import Task

FRAMES_A_STEP = 4


class Serve(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Start each life with FIRE, where a game has it. Classic agents never learn to."""

    def __init__(self, env: gymnasium.Env[Any, Any], task: Task) -> None:
        super().__init__(env)
        self._action = serve(task.env_id, task.keywords.get("full_action_space", False))
        self._rules = task.rules

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        if self._action == FIRE:
            obs, *_, info = self.env.step(FIRE)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        serves = info["lives"] > 0 if self._rules > 1 else self._action == FIRE
        if serves and info["lives"] < self._lives and not (terminated or truncated):
            obs, more, terminated, truncated, info = self.env.step(self._action)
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
        if classic and env.get_wrapper_attr("get_action_meanings")()[NOOP] != "NOOP":
            raise UserError(
                f"--ale cannot give {task.env_id} the classic protocol's opening no-ops, as it has "
                "no such action. Leave out --ale, or add --protocol sticky"
            )
        if task.rules > 1:  # beneath the wrappers that drop the points of their resets
            env = TransformReward(env, lambda r: without_rollover(task.env_id, np.array([r]))[0])
            env = RecordEpisodeStatistics(env)
        env = AtariPreprocessing(env, noop_max=30 if classic else 0, frame_skip=FRAMES_A_STEP)
        return FrameStackObservation(Serve(env, task) if classic else env, 4)

    return GymnasiumEnvs(task, seeds, actions, make_env)


def action_names(task: Task) -> list[str]:
    with closing(_emulator(task)) as env:
        return list(env.get_wrapper_attr("get_action_meanings")())


def _emulator(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or it prints a banner
    options |= task.keywords
    if limit := options.pop("max_episode_steps", None):
        options["max_num_frames_per_episode"] = FRAMES_A_STEP * limit
    return gymnasium.make(f"ALE/{task.env_id.replace('Toe3d', 'Toe3D')}", **options)
