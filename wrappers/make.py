"""Make a task's environments, each with a random stream of its own."""

from collections.abc import Callable
from contextlib import closing
from enum import IntEnum
from typing import Any

from gymnasium import Space

from cleanrl_style.wrappers.actions import Actions, Choice
from cleanrl_style.wrappers.atari_envs import AtariEnvs
from cleanrl_style.wrappers.catalog import envpool_spec
from cleanrl_style.wrappers.envpool_envs import EnvPoolEnvs
from cleanrl_style.wrappers.envs import Envs, hashed_seeds
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.gymnasium_envs import GymnasiumEnvs, make_gymnasium_env
from cleanrl_style.wrappers.observations import holds_images
from cleanrl_style.wrappers.tasks import Task

MAX_ENVS = 1024


class Stream(IntEnum):
    TRAINING = 0
    EVALUATION = 1
    CALIBRATION = 2


def env_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    return hashed_seeds([seed, stream], count)


def make_envs(
    task: Task,
    num_envs: int,
    seed: int,
    stream: Stream = Stream.TRAINING,
    actions: Callable[[Space[Any]], Actions] = Choice,
    threads: int = 1,
    render: bool = False,
) -> Envs:
    if not 1 <= num_envs <= MAX_ENVS or threads < 1:
        raise UserError(f"need 1 to {MAX_ENVS} environments and a thread: {num_envs=}, {threads=}")
    seeds = env_seeds(seed, stream, num_envs)
    if task.is_gymnasium:
        return GymnasiumEnvs(task, seeds, actions, lambda: make_gymnasium_env(task, render))
    return (AtariEnvs if task.protocol else EnvPoolEnvs)(task, seeds, actions, threads, render)


def has_images(task: Task) -> bool:
    if task.is_gymnasium:
        with closing(make_gymnasium_env(task)) as env:
            return holds_images(env.observation_space, task.rules)
    return holds_images(envpool_spec(task.env_id).gymnasium_observation_space, task.rules)
