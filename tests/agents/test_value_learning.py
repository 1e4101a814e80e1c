"""Whole runs on tasks with known values. A wrong target, anywhere on its way, moves them."""

import pytest
import torch
from support import TINY, VALUE_AGENTS, series, train

FLAGS = TINY | {
    "total_timesteps": 4000,
    "num_envs": 16,
    "buffer_size": 4000,
    "train_frequency": 8,
    "target_network_frequency": 160,
    "batch_size": 128,
    "hidden_sizes": (32,),
    "learning_rate": 0.02,
    "anneal_lr": True,
    "gamma": 0.5,
    "n_step": 1,
    "start_e": 1,
    "end_e": 1,
}


def learn(script, task, atoms=(21, -5, 5), **flags):
    """Each state's Q values, and the distributions behind them if there are any."""
    if script != "dqn_atari":
        flags |= dict(zip(("n_atoms", "v_min", "v_max"), atoms, strict=True))
    run = train(script, **FLAGS | {"env_id": f"toy_envs:{task}-v0"} | flags)
    states = torch.eye(run.envs.inner.observations.shape[0])
    with torch.no_grad():
        if script == "dqn_atari":
            return run.agent.online(states), None
        z, p = run.agent.return_distributions(states)
        return p @ z, p


def assert_near(actual, expected, tolerance=0.05):
    expected = torch.tensor(expected, dtype=torch.float32).expand_as(actual)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_random_play_teaches_the_optimal_values_and_policy(script):
    q, _ = learn(script, "Chain", eval_episodes=4)
    assert_near(q, [[0, 0.25], [0, 0.5], [0, 1]])
    assert series("run", "eval/episodic_return") == [1] * 4


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_a_time_limit_bootstraps_from_the_last_observation(script, n_step):
    # As a termination, the second value would be 1. From the next episode's start, 4/3.
    assert_near(learn(script, "Endless", n_step=n_step)[0], [[1], [2]])


@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_two_step_returns_are_discounted_and_stop_at_the_end(script):
    assert_near(learn(script, "Corridor", n_step=2)[0], [[3], [4], [4]])


def test_two_step_returns_follow_the_behaviour_policy():
    # Half of the random second actions throw the reward away.
    assert_near(learn("dqn_atari", "Chain", n_step=2)[0], [[0, 0.125], [0, 0.25], [0, 1]])


@pytest.mark.parametrize(
    ("script", "first"), [("c51_atari", [0, 0.5, 0, 0.5, 0]), ("os_c51_atari", [0, 0, 1, 0, 0])]
)
def test_c51_learns_the_whole_return_and_os_c51_one_step(script, first):
    _, p = learn(script, "LateCoin", atoms=(5, -2, 2))
    assert_near(p, [[first], [[0.5, 0, 0, 0, 0.5]]], tolerance=0.1)


@pytest.mark.parametrize("script", ["c51_atari", "os_c51_atari"])
def test_returns_beyond_the_atoms_show_in_the_log(script):
    for v_max, low, high in [(3, 0, 0.01), (0.5, 0.3, 1)]:  # the values are 1 and 2
        flags = {"run_dir": str(v_max), "total_timesteps": 800, "batch_size": 32}
        learn(script, "Endless", atoms=(5, -1, v_max), **flags)
        assert low <= series(str(v_max), "losses/clamped_share")[-1] <= high
