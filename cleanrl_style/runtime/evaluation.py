"""Whole episodes, without bias toward short ones, in bounded time and memory."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import own_randomness, seed_everything
from cleanrl_style.compute.hardware import cores
from cleanrl_style.runtime.progress import Heartbeat, say
from cleanrl_style.runtime.state import State
from cleanrl_style.wrappers.envs import Envs, Episode
from cleanrl_style.wrappers.make import Stream, env_seeds, make_envs

MAX_EVALUATION_ENVS = 16
DEFAULT_TIME_LIMIT = 27_000  # for environments that have none; it is Atari's


def evaluate(
    agent: BaseAgent,
    args: BaseArgs,
    count: int,
    device: torch.device,
    each_turn: Callable[[], None] = lambda: None,
    ale: bool = False,
) -> list[Episode]:
    """The same model, seed and count give the same episodes."""
    with playing(agent, args, device), closing(evaluation_envs(args, count, ale=ale)) as envs:
        seed_everything(args.seed)
        return play_episodes(agent, envs, count, device, each_turn)


@contextmanager
def playing(agent: BaseAgent, args: BaseArgs, device: torch.device) -> Iterator[None]:
    """Afterwards the agent and the generators are as they were, even if `play` keeps state."""
    modes = {module: module.training for module in agent.modules()}
    stored = {name: value.clone() for name, value in agent.state_dict().items()}
    with own_randomness(args.seed, device), State(agent, "agent.").preserved(device):
        agent.eval()
        try:
            yield
        finally:
            agent.load_state_dict(stored)
            for module, mode in modes.items():
                module.training = mode


def evaluation_envs(args: BaseArgs, count: int, render: bool = False, ale: bool = False) -> Envs:
    """Environments that share no stream with training, and whose every episode ends."""
    task, num_envs = args.task, min(count, MAX_EVALUATION_ENVS)
    if ale:
        from cleanrl_style.wrappers.ale import make_ale_envs

        seeds = env_seeds(args.seed, Stream.EVALUATION, num_envs)
        return make_ale_envs(task, seeds, args.actions, render)
    with closing(make_envs(task, 1, args.seed, Stream.EVALUATION, args.actions)) as probe:
        if probe.time_limit is None:
            task = dataclasses.replace(task, max_episode_steps=DEFAULT_TIME_LIMIT)
    threads = args.num_threads or cores()
    return make_envs(task, num_envs, args.seed, Stream.EVALUATION, args.actions, threads, render)


def play_episodes(
    agent: BaseAgent,
    envs: Envs,
    count: int,
    device: torch.device,
    each_turn: Callable[[], None] = lambda: None,
) -> list[Episode]:
    """Each environment owes a share fixed in advance: the first to finish would be the shortest."""
    owed = np.bincount(np.arange(count) % envs.num_envs, minlength=envs.num_envs)
    episodes: list[Episode] = []
    heartbeat, turns = Heartbeat(), 0
    while True:
        if not (running := owed[envs.ids] > 0).all():
            envs.keep(running)
        if not envs.num_envs:
            return sorted(episodes, key=lambda episode: episode.env)
        each_turn()
        if heartbeat.is_due():
            say(
                f"evaluating: {len(episodes)} of {count} episodes have ended, after {turns:,} turns"
            )
        turns += 1
        with torch.no_grad():
            action = agent.play(torch.from_numpy(envs.obs).to(device))
        for episode in envs.step(action.numpy(force=True)).episodes:
            episodes.append(episode)
            owed[episode.env] -= 1
