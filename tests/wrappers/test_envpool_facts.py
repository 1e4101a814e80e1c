"""What the wrappers and resuming assume of EnvPool. A failure here means that it has changed."""

import zlib

import envpool
import numpy as np
import pytest

FIRE = np.array([1])
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def test_the_step_after_an_end_is_a_reset_that_ignores_its_action():
    starts = []
    for action in (0, 1):
        pool = envpool.make_gymnasium("CartPole-v1", num_envs=1, seed=[1], max_episode_steps=1)
        pool.reset()
        assert pool.step(np.array([0]))[3]
        obs, reward, terminated, truncated, _ = pool.step(np.array([action]))
        assert not (reward or terminated or truncated)
        starts.append(obs)
    np.testing.assert_array_equal(*starts)


def test_a_lost_life_shifts_the_stack_and_a_game_over_refills_it():
    pool = envpool.make_gymnasium("Breakout-v5", num_envs=1, seed=[1], episodic_life=True)
    pool.reset()
    events = []
    while len(events) < 5:
        (last,), _, terminated, truncated, info = pool.step(FIRE)
        assert not truncated
        if terminated:
            (start,) = pool.step(FIRE)[0]
            shifted, refilled = (start[:-1] == last[1:]).all(), (start == start[0]).all()
            events.append((info["terminated"].item(), shifted, refilled))
    assert events == [(0, True, False)] * 4 + [(1, False, True)]


def test_an_atari_time_limit_truncates_and_refills():
    options = {"episodic_life": True, "max_episode_steps": 5}
    pool = envpool.make_gymnasium("Breakout-v5", num_envs=1, seed=[1], **options)
    pool.reset()
    _, _, terminated, truncated, info = [pool.step(FIRE) for _ in range(5)][-1]
    assert truncated and not terminated and not info["terminated"]
    (start,) = pool.step(FIRE)[0]
    assert (start == start[0]).all()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Breakout-v5"])
def test_seeds_and_actions_fix_each_environment_whatever_the_threads(env_id):
    def digests(seeds, threads):
        pool = envpool.make_gymnasium(env_id, num_envs=2, seed=seeds, num_threads=threads)
        frames = [pool.reset()[0], *(pool.step(FIRE.repeat(2))[0] for _ in range(30))]
        return [zlib.crc32(np.array(frames)[:, env].tobytes()) for env in range(2)]

    first, second = digests([5, 900], threads=1)
    assert first != second
    assert digests([900, 5], threads=2) == [second, first]


def test_returned_arrays_are_not_reused():
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=1, seed=[1])
    obs = pool.reset()[0]
    before = obs.copy()
    for _ in range(200):
        pool.step(FIRE)
    np.testing.assert_array_equal(obs, before)
