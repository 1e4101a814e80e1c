"""Rainbow, QR-DQN, IQN and PQN: known targets, known values, and what every script must do."""

import json
from pathlib import Path

import pytest
import torch
from baseline_flags import BASELINES, tiny
from support import (
    TINY_ATARI,
    argv,
    assert_same_bits,
    assert_same_run,
    load_script,
    read_checkpoint,
    series,
    train,
    train_until,
)

from cleanrl_style import load
from cleanrl_style.commands import evaluate, sweep

RAINBOW, QRDQN, IQN, PQN = BASELINES
PARTS = ["distributional", "double", "dueling", "noisy", "prioritized"]


def test_rainbows_two_targets():
    z, p = torch.tensor([-2.0, -1, 0, 1, 2]), torch.tensor([0, 1 / 4, 0, 1 / 2, 1 / 4]).expand(2, 5)
    inputs = p, torch.tensor([0, 5 / 8]), torch.tensor([1 / 2, 1 / 2]), z
    whole, one_step = (load_script(RAINBOW).target_distribution(*inputs, x) for x in (False, True))
    assert whole.tolist() == [[0, 1 / 8, 3 / 8, 1 / 2, 0], [0, 0, 7 / 32, 9 / 16, 7 / 32]]
    assert one_step.tolist() == [[0, 0, 5 / 8, 3 / 8, 0], [0, 0, 0, 1, 0]]


@pytest.mark.parametrize(("double", "errors"), [(True, [0.5, 2]), (False, [2.5, 2])])
def test_rainbow_weighs_its_losses_and_lets_the_online_network_choose(double, errors):
    off = dict.fromkeys(["distributional", "dueling", "noisy"], False)
    run = train(RAINBOW, **tiny(RAINBOW) | off, double=double)
    agent, weights = run.agent, torch.tensor([1, 0.5])
    for network, q in [(agent.online, [[1.0], [0]]), (agent.target.network, [[2.0], [6]])]:
        network.register_forward_hook(lambda _, __, y, q=q: y * 0 + torch.tensor(q))
    batch = run.replay.sample(2)._replace(action=torch.tensor([0, 1]), weights=weights)
    logs = agent.update(
        batch._replace(reward=torch.tensor([0.5, -2]), discount=torch.tensor([0.5, 0]))
    )
    assert logs["priorities"].tolist() == errors
    assert logs["losses/loss"] == ((0.125 if double else 2) + 0.5 * 1.5) / 2


def test_each_of_rainbows_flags_changes_its_run():
    changes = [{}, {"one_step": True}, {"n_step": 1}, *({part: False} for part in PARTS)]
    losses = set()
    for n, change in enumerate(changes):
        run = train(RAINBOW, str(n), **tiny(RAINBOW) | change)
        losses.add(series(str(n), "losses/loss")[-1])
        assert (run.replay.sample(64).weights == 1).all() == ("prioritized" in change)
        assert (series(str(n), "charts/epsilon")[0] > 0) == ("noisy" in change)
        assert series(str(n), "charts/beta")[-1] == pytest.approx(0.92, abs=0.01)
    assert len(losses) == len(changes)


def test_quantile_targets_follow_the_action_with_the_largest_mean():
    reward, discount = torch.tensor([1.0, -1]), torch.tensor([0.5, 0])
    theta = torch.tensor([[-9.0, 9], [2, 4]]).expand(2, 2, 2)
    assert load_script(QRDQN).target_quantiles(theta, reward, discount).tolist() == [
        [2, 3],
        [-1, -1],
    ]
    # IQN chooses by other samples than those that it takes.
    z = torch.cat([torch.tensor([[1.0], [0]]).expand(2, 2, 1), theta], -1)
    assert load_script(IQN).target_quantiles(z, reward, discount, 1).tolist() == [
        [-3.5, 5.5],
        [-1, -1],
    ]


def test_lambda_returns():
    # Three environments: one goes on, one terminates in the middle, and one meets its time limit.
    reward, next_v = torch.tensor([[1.0], [2], [4]]), torch.tensor([[8.0], [16], [32]])
    discount = torch.tensor([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 2
    goes_on = torch.tensor([[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    returns = load_script(PQN).lambda_returns(reward, discount, next_v, 0.25 * goes_on)
    assert returns.tolist() == [[5.3125, 4.25, 5.25], [10.5, 2, 10], [20, 20, 20]]


def learn(script, task, **flags):
    """An agent that has played at random, and its Q values in each state."""
    shared = {"env_id": f"toy_envs:{task}-v0", "total_timesteps": 4000, "num_envs": 16}
    shared |= {"hidden_sizes": (32, 32), "learning_rate": 0.01, "anneal_lr": True, "gamma": 0.5}
    shared |= {"start_e": 1, "end_e": 1, "buffer_size": 4000, "batch_size": 64}
    own = {
        RAINBOW: {"n_step": 1, "n_atoms": 21, "v_min": -5, "v_max": 5, "noisy": False},
        QRDQN: {"n_quantiles": 4},
        IQN: {"n_samples": 8, "n_policy_samples": 8},
        PQN: {"q_lambda": 0, "num_steps": 3, "update_epochs": 4, "num_minibatches": 2},
    }
    run = train(script, **tiny(script, shared) | own[script] | flags)
    agent, states = run.agent.eval(), torch.eye(run.envs.inner.observations.shape[0])
    levels = [torch.linspace(0.05, 0.95, 10).expand(len(states), -1)] * (script == IQN)
    outputs = agent.online(states, *levels).detach()
    return outputs, agent.q(
        outputs
    ) if script == RAINBOW else outputs if script == PQN else outputs.mean(-1)


def assert_near(actual, expected, tolerance=0.06):
    expected = torch.tensor(expected, dtype=torch.float32).expand_as(actual)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("script", BASELINES)
def test_random_play_teaches_the_optimal_values_and_policy(script):
    assert_near(learn(script, "Chain", eval_episodes=4)[1], [[0, 0.25], [0, 0.5], [0, 1]])
    assert series("run", "eval/episodic_return") == [1] * 4


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (RAINBOW, {"noisy": True, "n_step": 3, "one_step": True}),
        (RAINBOW, {"distributional": False}),
        (PQN, {"q_lambda": 0.9}),
    ],
)
def test_a_time_limit_bootstraps_from_the_last_observation(script, flags):
    # As a termination, the second value would be 1. From the next episode's start, 4/3.
    assert_near(learn(script, "Endless", **flags)[1], [[1], [2]])


@pytest.mark.parametrize("script", [QRDQN, IQN])
def test_quantiles_tell_a_coins_two_sides_apart(script):
    outputs, _ = learn(script, "LateCoin", kappa=0)
    assert_near(outputs[..., [0, -1]], [[[-1, 1]], [[-2, 2]]], tolerance=0.15)


@pytest.mark.parametrize("script", BASELINES)
@pytest.mark.parametrize("images", [False, True])
def test_stopping_changes_nothing(script, images):
    flags = tiny(script, TINY_ATARI | {"encoder": "small"} if images else {"eval_episodes": 2})
    train(script, "unbroken", **flags, anneal_lr=True)
    for step in [270] if images else [4, 96, 130, 330]:  # PQN's rollouts end at 96 and 128
        train_until(step, script, **flags, anneal_lr=True)
    train(script, **flags, anneal_lr=True)
    assert_same_run("unbroken", "run")


@pytest.mark.parametrize("script", BASELINES)
def test_evaluating_changes_no_training_and_repeats_from_the_folder(script, capsys):
    flags = tiny(script, {"eval_episodes": 3})
    train(script, "plain", **flags)
    train(script, **flags, eval_frequency=100)
    assert_same_bits(read_checkpoint("plain")["agent"], read_checkpoint("run")["agent"])
    scores = json.loads(Path("run/result.json").read_text())["eval_returns"]
    capsys.readouterr()
    evaluate.main(["run", "--episodes", "3"])
    assert f"{sum(scores) / 3:.2f}" in capsys.readouterr().out
    assert load("run")(torch.zeros(5, 4)).shape == (5,)


def test_one_sweep_runs_them_all():
    flags = tiny(RAINBOW) | tiny(PQN)
    sweep.main([*BASELINES, *argv(**flags), "--sweep-dir", "swept"])
    for script in BASELINES:
        train(script, script, **tiny(script))
        assert_same_run(script, *Path("swept").glob(f"*{script}*/"))
