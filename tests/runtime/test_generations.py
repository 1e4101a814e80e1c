"""A long run resumes from its latest fresh environments, to the bits of an unbroken run."""

import gc
import weakref

import numpy as np
import pytest
from baseline_flags import tiny
from support import TINY_ATARI, assert_same_run, fork, parse_args, read_config, train, train_until

from cleanrl_style.runtime import playback
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.make import Stream, make_envs

LONG = {"total_timesteps": 4400, "train_frequency": 100, "log_frequency": 1000}
SHORT_GAMES = TINY_ATARI | {"total_timesteps": 1000, "env_options": ("max_episode_steps=60",)}


@pytest.fixture(autouse=True)
def _short_generations(monkeypatch):
    monkeypatch.setattr(playback, "GENERATION_STEPS", 0)
    monkeypatch.setattr(playback, "FEWEST_GENERATION_TURNS", 150)


def turns_to_resume(script, flags, monkeypatch):
    """Stop 100 turns before the end, and resume. Returns the turns that were played back."""
    train(script, "whole", **flags)
    train_until(flags["total_timesteps"] - 100 * flags["num_envs"], script, "cut", **flags)
    turns, recv = [], Envs.recv
    monkeypatch.setattr(Envs, "recv", lambda envs: turns.append(1) or recv(envs))
    train(script, "cut", **flags)
    assert_same_run("whole", "cut")
    assert not read_config("cut")["inexact_resumes"]
    return len(turns) - 100


@pytest.mark.parametrize(
    ("script", "changes"),
    [
        ("dqn_atari", LONG),
        ("rainbow_atari", LONG),
        ("pqn_atari", LONG | {"num_steps": 64}),
        ("sac_ddm", LONG | {"env_id": "Pendulum-v1"}),  # a game outlasts a generation
        ("c51_atari", SHORT_GAMES | {"n_step": 3, "train_frequency": 200}),
    ],
)
def test_playback_leaves_out_the_early_generations(script, changes, monkeypatch):
    flags = tiny(script, changes)
    # Of 1,000 turns or, on Atari, 400.
    assert turns_to_resume(script, flags, monkeypatch) <= (250 if script == "c51_atari" else 450)


def test_a_buffer_whose_frames_ran_out_keeps_the_same_transitions(monkeypatch):
    monkeypatch.setattr("cleanrl_style.replay.SPARE_FRAME_BYTES", 0)
    flags = tiny("dqn_atari", LONG | {"buffer_size": 900, "env_options": ("max_episode_steps=3",)})
    assert turns_to_resume("dqn_atari", flags, monkeypatch) < 500


def test_a_transform_sees_every_step_again(monkeypatch):
    counting = """seen = []
    def bonus(step):
        seen.append(1)
        return step._replace(reward=step.reward + 1 / len(seen))
    run = Run(args, Agent, transform=bonus)"""
    script = fork(("run = Run(args, Agent)", counting))
    assert turns_to_resume(script, tiny(script, LONG), monkeypatch) == 1000


def test_a_run_resumes_again_after_a_short_playback():
    flags = tiny("dqn_atari", LONG)
    train("dqn_atari", "whole", **flags)
    for step in (2400, 2600, 3600):
        train_until(step, "dqn_atari", "cut", **flags)
    train("dqn_atari", "cut", **flags)
    assert_same_run("whole", "cut")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Breakout-v5", "MiniGrid-Empty-Random-5x5-v0"])
def test_a_renewal_changes_no_other_environment_and_frees_the_old_pool(env_id):
    task = parse_args("dqn_atari", env_id=env_id).task
    moved, kept = (make_envs(task, 3, 1, Stream.TRAINING) for _ in range(2))
    old_pool, generator = weakref.ref(moved._pool), np.random.default_rng(0)
    moved.renew([1], 1)
    differed = False
    for _ in range(150):
        action = kept.actions.random(generator, 3)
        one, other = moved.step(action), kept.step(action)
        np.testing.assert_array_equal(one.obs[::2], other.obs[::2])
        np.testing.assert_array_equal(one.reward[::2], other.reward[::2])
        differed |= (one.obs[1] != other.obs[1]).any()
    assert differed
    moved.renew([0, 2], 1)
    gc.collect()
    assert old_pool() is None
