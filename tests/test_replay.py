"""Replay against a naive buffer that keeps every observation whole."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refused

from cleanrl_style import replay as replay_module
from cleanrl_style.replay import Batch, Layout, Replay
from cleanrl_style.wrappers.actions import Choice
from cleanrl_style.wrappers.envs import Step
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import Task

GAMMA = 0.9


def new_replay(envs, capacity, n_step=1, extra_shape=(0,)):
    return Replay(envs, Layout(envs, capacity, n_step, extra_shape), GAMMA, torch.device("cpu"))


class Naive:
    def __init__(self, envs, n_step):
        self.obs, self.n_step, self.turns = envs.obs.copy(), n_step, []

    def add(self, step, extra):
        self.turns.append((self.obs, step._replace(next_obs=step.next_obs.copy()), extra.numpy()))
        self.obs = step.obs.copy()

    def __len__(self):
        return max(0, len(self.turns) + 1 - self.n_step) * len(self.obs)

    def __getitem__(self, index):
        turn, env = divmod(index, len(self.obs))
        obs, first, extra = self.turns[turn]
        reward = 0
        for k, (_, step, _) in enumerate(self.turns[turn : turn + self.n_step]):
            reward += GAMMA**k * step.reward[env]
            if step.done[env]:
                break
        discount = 0 if step.terminated[env] else GAMMA ** (k + 1)
        return obs[env], first.action[env], reward, discount, step.next_obs[env], extra[env]


def assert_holds_the_newest(replay, naive):
    if not len(replay):
        assert not len(naive)
        return
    rows = [naive[index] for index in replay.ids]
    assert replay.ids.stop == len(naive)
    expected = Batch(*map(np.array, zip(*rows, strict=True)))
    actual = replay.fetch(torch.tensor(replay.ids))
    for name in ("obs", "action", "next_obs", "extra"):
        assert np.array_equal(getattr(actual, name), getattr(expected, name)), name
    assert np.allclose(actual.reward, expected.reward, atol=1e-6)
    assert np.allclose(actual.discount, expected.discount, atol=0)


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


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    num_envs=st.integers(1, 5),
    more_rows=st.integers(0, 60),
    n_step=st.integers(1, 6),
    stack=st.sampled_from([1, 2, 4]),
    end_chance=st.sampled_from([0, 0.1, 0.5, 1]),
    frame_values=st.sampled_from([2, 2**30]),  # with two, a refill can look like a shift
    spare_bytes=st.sampled_from([0, 16, 10**6]),
    seed=st.integers(0, 1000),
)
def test_replay_equals_a_naive_buffer_after_every_turn(
    num_envs, more_rows, n_step, stack, end_chance, frame_values, spare_bytes, seed
):
    envs = FakeAtari(num_envs, stack, end_chance, frame_values, seed)
    capacity = num_envs + more_rows
    with mock.patch.object(replay_module, "SPARE_FRAME_BYTES", spare_bytes):
        replay, naive = new_replay(envs, capacity, n_step, (2,)), Naive(envs, n_step)
    for _ in range(2 * len(replay.frames) // num_envs if seed % 4 == 0 else 40):
        step = envs.step(envs.actions.random(envs.generator, num_envs))
        extra = torch.tensor(envs.generator.random((num_envs, 2), np.float32))
        replay.add(step, extra)
        naive.add(step, extra)
        assert_holds_the_newest(replay, naive)
        full = min(capacity, len(naive))
        early = spare_bytes < 10**6 and end_chance  # at worst, two frames a transition
        assert (full / 2 if early else full) <= len(replay) <= full


@pytest.mark.parametrize(
    ("protocol", "n_step", "limit"), [("classic", 1, 170), ("classic", 3, 170), ("sticky", 3, 220)]
)
def test_breakout_stacks_are_those_that_the_agent_saw(protocol, n_step, limit):
    envs = make_envs(Task("Breakout-v5", protocol, limit), 2, seed=1)
    replay, naive = new_replay(envs, 101, n_step), Naive(envs, n_step)
    generator, events = np.random.default_rng(0), set()
    for turn in range(520):
        step = envs.step(envs.actions.random(generator, 2))
        replay.add(step)
        naive.add(step, torch.zeros(2, 0))
        over = [episode.env for episode in step.episodes]
        for env in step.done.nonzero()[0]:
            events.add("time" if not step.terminated[env] else "game" if env in over else "life")
        if turn % 40 == 39:
            assert_holds_the_newest(replay, naive)
    assert events == {"time", "game", "life"} - ({"life"} if protocol == "sticky" else set())


def test_samples_bootstrap_at_a_time_limit_and_never_cross_a_reset_or_the_write_head():
    torch.manual_seed(0)
    envs = make_envs(Task("toy_envs:Counter-v0"), 1, seed=1)
    replay, seen = new_replay(envs, 8), []
    for turn in range(50):
        replay.add(envs.step(np.array([0])))
        seen.append(turn // 2 * 100 + turn % 2)
        batch = replay.sample(300)
        assert set(batch.obs.flatten().tolist()) == set(seen[-8:])
        assert (batch.next_obs == batch.obs + 1).all() and (batch.discount == GAMMA).all()


def test_sampling_is_uniform():
    torch.manual_seed(0)
    envs = make_envs(Task("CartPole-v1"), 3, seed=1)
    replay = new_replay(envs, 10, n_step=2)
    for _ in range(20):
        replay.add(envs.step(np.array([0, 1, 0])))
    counts = replay.sample(20_000).obs[:, 0].unique(return_counts=True)[1]
    assert counts.tolist() == pytest.approx([2000] * 10, abs=200)


def test_a_million_atari_steps_fit_in_7_2_gb():
    envs = make_envs(Task("Pong-v5", "classic"), 1, seed=1)
    envs.ids = np.arange(64)
    assert 7.05e9 < Layout(envs, 1_000_000, 1, (0,)).nbytes <= 7.2e9


def test_misuse_is_refused():
    envs = make_envs(Task("CartPole-v1"), 2, seed=1)
    replay, step = new_replay(envs, 10, 2, (3,)), envs.step(np.array([0, 1]))
    for extra in (None, torch.zeros(3), torch.zeros(2, 1)):
        with refused("extra_shape"):
            replay.add(step, extra)
    replay.add(step, torch.zeros(2, 3))
    with refused("no complete transition"):
        replay.sample(1)
