"""Tasks on which a soft actor-critic's answer is known, used as `bandits:Name-v0`."""

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_envs import Table, register


class TwoArms(Table):
    """Q = (1, 0)."""

    def move(self, state, action):
        return None, 1 - action


class Aim(gymnasium.Env):
    """One step, which pays more the nearer the action is to (3, -1)."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Box(np.float32([0, -2]), np.float32([4, 2]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, -float(np.square(action - (3, -1)).sum()), True, False, {}


class Steady(Aim):
    """Pays 1 for ever, whatever the action."""

    def step(self, action):
        return 0, 1.0, False, False, {}


register("TwoArms", TwoArms)
register("Aim", Aim)
register("Steady", Steady, time_limit=3)
