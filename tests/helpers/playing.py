"""Steps of random or constant play."""

import numpy as np


def play(envs, turns, action=None):
    generator = np.random.default_rng(0)
    for _ in range(turns):
        random = envs.actions.random(generator, envs.num_envs)
        yield envs.step(random if action is None else np.full_like(random, action))


def episodes(steps):
    return [episode for step in steps for episode in step.episodes]
