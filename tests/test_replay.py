"""Replay against a naive buffer that keeps every observation whole."""

from unittest import mock

import numpy as np
import pytest
import torch
from fake_atari import FakeAtari
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, refused

from cleanrl_style import replay as replay_module
from cleanrl_style.replay import Batch, Layout, Replay
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import Task, resolve_task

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
    replay.uploads.together = seed % 2 == 1
    for _ in range(2 * len(replay.frames) // num_envs if seed % 4 == 0 else 40):
        step = envs.random_step()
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


def test_an_id_names_one_transition_until_it_leaves():
    envs = FakeAtari(2, 4, 0.1, 2**30, seed=0)
    replay, first = new_replay(envs, 10), torch.tensor([1, 0])
    replay.add(envs.random_step())
    stored = replay.fetch(first)
    for _ in range(4):
        replay.add(envs.random_step())
        assert_same_bits(replay.fetch(first), stored)
    replay.add(envs.random_step())
    assert replay.holds(torch.tensor([-1, 1, 2, 11, 12])).tolist() == [0, 0, 1, 1, 0]
    for ids, cause in [([2, 1], "not 1"), ([12], "not 12"), ([2.0], "int64"), ([[2]], "vector")]:
        with refused(cause):
            replay.fetch(torch.tensor(ids))


def test_a_forks_sampler_needs_one_method():
    class Newest(Replay):
        def sample_ids(self, batch_size):
            return torch.tensor(self.ids[-batch_size:])

    envs = FakeAtari(2, 4, 0, 2**30, seed=0)
    replay = Newest(envs, Layout(envs, 6, 1, (0,)), GAMMA, torch.device("cpu"))
    for _ in range(9):
        replay.add(step := envs.random_step())
    _obs, action, _reward, _discount, next_obs, _extra = replay.sample(2)
    assert np.array_equal(action, step.action) and np.array_equal(next_obs, step.next_obs)


def test_a_cleared_buffer_is_a_new_one():
    envs = FakeAtari(2, 4, 0.3, 2**30, seed=0)
    replay = new_replay(envs, 10, 3)
    for _ in range(13):
        replay.add(envs.random_step())
    replay.clear(envs := FakeAtari(2, 4, 0.3, 2**30, seed=1))
    new, naive = new_replay(envs, 10, 3), Naive(envs, 3)
    for _ in range(13):
        assert_holds_the_newest(replay, naive)
        replay.add(step := envs.random_step())
        new.add(step)
        naive.add(step, torch.zeros(2, 0))
    assert_same_bits(replay.state_dict(), new.state_dict())


def test_a_buffer_on_the_host_delivers_whatever_its_class_samples():
    class WithAges(Replay):
        def sample(self, batch_size):
            ids = self.sample_ids(batch_size)
            return {"batch": self.fetch(ids), "ages": self.ids.stop - ids}

    envs = FakeAtari(2, 4, 0, 2**30, seed=0)
    replay = WithAges(envs, Layout(envs, 6, 1, (0,)), GAMMA, torch.device("cpu"))
    replay.deliver_to(torch.device("meta"))
    replay.add(envs.random_step())
    sampled = replay.sample(batch_size=3)
    assert sampled["ages"].is_meta and sampled["batch"].obs.is_meta and replay.frames.is_cpu


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pong-v5"])
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda s: {"reward": s.reward[:, None]}, r"step.reward .* shape \(2,\)"),
        (lambda s: {"reward": s.reward.mean()}, "step.reward must be a NumPy array"),
        (lambda s: {"reward": torch.tensor(s.reward)}, "step.reward must be a NumPy array"),
        (lambda s: {"reward": s.reward * np.nan}, "finite"),
        (lambda s: {"reward": s.reward + 1e39}, "finite"),
        (lambda s: {"action": s.action[:1]}, "step.action"),
        (lambda s: {"terminated": s.terminated.astype(int)}, "booleans"),
        (lambda s: {"terminated": ~s.terminated}, "what terminates is done"),
        (lambda s: {"next_obs": s.next_obs / 255}, "observations must be"),
        (lambda s: {"obs": s.obs + 1, "next_obs": s.next_obs + 1}, "observations must be"),
    ],
)
def test_a_step_that_would_be_stored_wrongly_is_refused(env_id, edit, cause):
    envs = make_envs(resolve_task(env_id, None), 2, seed=1)
    replay, step = new_replay(envs, 10), envs.step(np.array([0, 1]))
    with refused(cause):
        replay.add(step._replace(**edit(step)))
    replay.add(step._replace(reward=step.reward + 5, next_obs=step.next_obs.copy()))
    assert len(replay) == 2 and (replay.sample(4).reward >= 5).all()


def test_a_step_that_is_skipped_or_repeated_is_refused():
    envs, action = make_envs(Task("CartPole-v1"), 2, seed=1), np.array([0, 1])
    replay = new_replay(envs, 10)
    replay.add(step := envs.step(action))
    with refused("every step once"):
        replay.add(step)
    envs.step(action)
    with refused("every step once"):
        replay.add(envs.step(action))
