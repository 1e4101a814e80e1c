"""An emulator that costs nothing, for the tests of buffers."""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from cleanrl_style.wrappers.actions import Choice
from cleanrl_style.wrappers.envs import Step


class FakeAtari:
    """Stacks of one-number frames, through random lost lives, game overs and time limits."""

    actions = Choice(spaces.Discrete(200))

    def __init__(self, num_envs, stack, end_chance, frame_values, seed):
        self.num_envs, self.stack = num_envs, stack
        self.end_chance, self.frame_values = end_chance, frame_values
        self.observations = SimpleNamespace(shape=(stack, 1), stack=stack, dtype=np.dtype("int32"))
        self.generator = np.random.default_rng(seed)
        self.obs, self.lengths = self.refilled(), np.zeros(num_envs, int)

    def frames(self):
        return self.generator.integers(self.frame_values, size=(self.num_envs, 1, 1), dtype="int32")

    def refilled(self):
        return self.frames().repeat(self.stack, 1)

    def shifted(self, obs):
        return np.concatenate([obs[:, 1:], self.frames()], 1)

    def step(self, action):
        next_obs = self.shifted(self.obs)
        done = self.generator.random(self.num_envs) < self.end_chance
        event = self.generator.choice(["life", "game", "time"], self.num_envs)
        starts = np.where((event == "life")[:, None, None], self.shifted(next_obs), self.refilled())
        self.obs = np.where(done[:, None, None], starts, next_obs)
        reward = self.generator.normal(size=self.num_envs)
        terminated = done & (event != "time")
        return Step(action, reward, next_obs, terminated, done, self.obs, [], reward, {})

    def random_step(self):
        return self.step(self.actions.random(self.generator, self.num_envs))
