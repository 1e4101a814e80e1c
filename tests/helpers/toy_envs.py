"""Tasks with known values, used as `--env-id toy_envs:Name-v0`."""

import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics, TransformReward


class Table(gymnasium.Env):
    """Starts in state 0. `move` returns the next state, or None at the end, and the reward."""

    n_states, n_actions = 1, 2

    def __init__(self):
        self.observation_space = spaces.Discrete(self.n_states)
        self.action_space = spaces.Discrete(self.n_actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        state, reward = self.move(self.state, int(action))
        self.state = state or 0
        return self.state, reward, state is None, False, {}


class Chain(Table):
    """Action 1 goes on, and pays 1 after the third state. Action 0 ends with nothing."""

    n_states = 3

    def move(self, state, action):
        return (state + 1, 0) if action and state < 2 else (None, action)


class Corridor(Table):
    """Pays 1, 2 and 4 whatever the agent does, and ends."""

    n_states = 3

    def move(self, state, action):
        return (state + 1 if state < 2 else None), 2**state


class Endless(Table):
    """Leaves state 0 for nothing, then pays 1 for ever. V = (γ, 1) / (1 - γ)."""

    n_states = 2

    def move(self, state, action):
        return 1, state


class LateCoin(Table):
    """Pays nothing, then -2 or 2. The first return is ±2γ, and its one-step law is δ(0)."""

    n_states = 2

    def move(self, state, action):
        return (None, self.np_random.choice([-2, 2])) if state else (1, 0)


class Exploding(Table):
    """From its 60th step on, pays more than float32 can square."""

    steps = 0

    def move(self, state, action):
        self.steps += 1
        return None, 1e30 if self.steps >= 60 else 1


class NanReward(Table):
    def move(self, state, action):
        return 0, float("nan")


class Unseeded(Table):
    """Draws from a generator that no seed reaches."""

    def move(self, state, action):
        return None, random.SystemRandom().random()


class Blocking(Table):
    """Waits for ever, as on a simulator that has died."""

    def move(self, state, action):
        Path("blocked").touch()
        time.sleep(10**6)


class Counter(gymnasium.Env):
    """Shows 0, 1, 2, ..., and starts each episode 100 higher. Writes into one array throughout."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.obs, self.starts = np.zeros(1, np.float32), iter(range(0, 10**9, 100))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0] = next(self.starts)
        return self.obs, {}

    def step(self, action):
        self.obs += 1
        return self.obs, 1, False, False, {}


class Lasting(Table):
    """Pays 1 a step, and ends after `length` steps."""

    def __init__(self, length=3):
        super().__init__()
        self.length, self.steps = length, 0

    def move(self, state, action):
        self.steps += 1
        return (0 if self.steps % self.length else None), 1


class Echo(gymnasium.Env):
    """Shows the action that it was given, in a dictionary."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Dict(action=spaces.Box(-1, 1, (1,)), flag=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"action": np.zeros(1, np.float32), "flag": 0}, {}

    def step(self, action):
        info = {"moved": action} if action else {}
        return {"action": np.float32([action]), "flag": 1}, 0, False, False, info


class Pictures(gymnasium.Env):
    """Shows random [height, width, RGB] pictures."""

    action_space = spaces.Discrete(2)

    def __init__(self, height=42, width=39):
        self.observation_space = spaces.Box(0, 255, (height, width, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        return self.draw(), float(action), False, False, {}

    def draw(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


class Showing(gymnasium.Env):
    """Shows `shown`, which lies in `space`."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, shown):
        self.observation_space, self.shown = space, shown

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, 0, False, False, {}


class TwoStepLives(gymnasium.Wrapper):
    """Ends an episode every second step. As on Atari, its reset takes a step of the same game."""

    over = True

    def reset(self, **options):
        self.steps = 0
        if not self.over:
            obs, _, self.over, _, info = self.env.step(0)
        if self.over:
            (obs, info), self.over = self.env.reset(**options), False
        return obs, info

    def step(self, action):
        obs, reward, self.over, truncated, info = self.env.step(action)
        self.steps += 1
        return obs, reward, self.over or self.steps == 2, truncated, info


def shaped():
    return TransformReward(RecordEpisodeStatistics(Corridor()), lambda reward: -10 * reward)


def lives(length=7):
    return TwoStepLives(RecordEpisodeStatistics(Lasting(length)))


def register(name, cls, time_limit=None, **kwargs):
    gymnasium.register(
        f"{name}-v0", cls, max_episode_steps=time_limit, disable_env_checker=True, kwargs=kwargs
    )


for task in (Chain, Corridor, LateCoin, Exploding, NanReward, Unseeded, Blocking, Lasting, Echo):
    register(task.__name__, task)
register("Endless", Endless, time_limit=2)
register("Unlimited", Endless)
register("Counter", Counter, time_limit=2)
register("Pictures", Pictures, time_limit=5)
register("TinyPictures", Pictures, time_limit=5, height=8, width=8)
register("StackedPictures", lambda: FrameStackObservation(Pictures(), 4), time_limit=5)
register("Shaped", shaped)
register("Lives", lives)
