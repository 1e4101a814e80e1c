"""`--preset dopamine` is Dopamine's settings."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    assert_same_run,
    load_script,
    parse_args,
    read_checkpoint,
    refused,
    series,
    train,
    train_until,
)

from benchmarks.experiments import dopamine
from cleanrl_style.exploration import epsilon_schedule
from cleanrl_style.networks import CNN, reset_weights, value_network
from cleanrl_style.runtime import agents
from cleanrl_style.wrappers.make import make_envs

SHARED = {
    "protocol": "sticky",
    "batch_size": 32,
    "train_frequency": 4,
    "buffer_size": 1_000_000,
    "learning_starts": 20_000,
    "target_network_frequency": 8_000,
    "gamma": 0.99,
}
# Adam's rate and epsilon, and the rewards in a return.
OWN = {
    "dqn_atari": (6.25e-5, 1.5e-4, 1),
    "c51_atari": (2.5e-4, 3.125e-4, 1),
    "os_c51_atari": (2.5e-4, 3.125e-4, 1),
    "rainbow_atari": (6.25e-5, 1.5e-4, 3),
    "qrdqn_atari": (5e-5, 3.125e-4, 3),
    "iqn_atari": (5e-5, 3.125e-4, 3),
}


def setting(script="dqn_atari", **flags):
    args = parse_args(script, preset="dopamine", mixed_precision=False, **flags)
    return args, make_envs(args.task, 1, seed=1)


@pytest.mark.parametrize("script", OWN)
def test_the_values_are_dopamines(script):
    args, envs = setting(script)
    agent = agents.build(load_script(script).Agent, args, envs, torch.device("cpu"))
    assert {name: getattr(args, name) for name in SHARED} == SHARED
    assert (agent.adam.lr.item(), agent.adam.eps, args.n_step) == pytest.approx(OWN[script])
    assert not agent.adam.max_grad_norm
    weights = dict(agent.named_parameters())
    assert not any(weight.any() for name, weight in weights.items() if "bias" in name)
    assert 7744 * 512 in [weight.numel() for weight in weights.values()]


@pytest.mark.parametrize("total", [100_000, 50_000_000])
def test_epsilon_counts_steps_whatever_the_total(total):
    args = parse_args("c51_atari", preset="dopamine", total_timesteps=total)
    steps = torch.tensor([0, 20_000, 145_000, 270_000, 10**7])
    assert epsilon_schedule(args)(steps).tolist() == pytest.approx([1, 1, 0.505, 0.01, 0.01])


def test_the_padded_cnn_has_tensorflows_same_padding():
    cnn, images = CNN(*setting()), torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)
    first, second, third = cnn.convs
    x = F.conv2d(images / 255, F.pixel_shuffle(first.weight, 4), first.bias, 4, padding=2).relu()
    x = F.conv2d(F.pad(x, (1, 2, 1, 2)), second.weight, second.bias, stride=2).relu()
    x = F.conv2d(x, third.weight, third.bias, padding=1).relu()
    assert x.shape == (3, 64, 11, 11)
    expected = cnn.linear(x.permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close((cnn(images), cnn(images.float())), (expected, expected))


@pytest.mark.parametrize("how", ["xavier", "fan-in"])
def test_each_layers_weights_fill_their_bounds_also_after_a_reset(how):
    network = value_network(*setting(initialization=how), 4)
    fan_in, fan_out = np.array([256, 512, 576, 7744, 512]), np.array([2048, 1024, 576, 512, 4])
    bounds = (6 / (fan_in + fan_out) if how == "xavier" else 3**0.5 / fan_in) ** 0.5
    for _ in range(2):
        found = [w.abs().max().item() for n, w in network.named_parameters() if "weight" in n]
        assert found == pytest.approx(bounds, rel=0.01)
        reset_weights(network)


@pytest.mark.parametrize("script", ["rainbow_atari", "qrdqn_atari"])
def test_the_prioritized_agents_learn_and_resume(script):
    flags = {"preset": "dopamine", "total_timesteps": 60, "learning_starts": 40, "num_envs": 2}
    flags |= {"buffer_size": 100, "batch_size": 4, "eval_episodes": 0, "cuda": False}
    train(script, "whole", **flags)
    train_until(50, script, "pieces", **flags)
    train(script, "pieces", **flags)
    assert_same_run("whole", "pieces")
    assert len(read_checkpoint("whole")["replay"]["chances"].unique()) > 5
    assert script != "rainbow_atari" or series("whole", "charts/beta") == [0.5]


@pytest.mark.parametrize(
    ("script", "flags", "cause"),
    [
        ("pqn_atari", {}, "no --preset dopamine"),
        ("dqn_atari", {"env_id": "CartPole-v1"}, "for Atari games"),
        ("dqn_atari", {"exploration_fraction": 0.5, "buffer_size": 100}, "--exploration-steps 0"),
    ],
)
def test_what_the_preset_cannot_mean_is_refused(script, flags, cause):
    with refused(cause):
        train(script, preset="dopamine", **flags)


def test_curves_are_compared_by_250_000_steps(monkeypatch):
    returns = [None] + [2.0] * 16 + [5.0] * 33
    run = mock.Mock(returns=returns, steps=750_000, evaluation=9.0, diverged=None)
    monkeypatch.setattr(dopamine, "obtain", lambda cells, _: {cells[0]: [run]})
    _, _, dqn, c51, *_ = dopamine.table(dopamine.Selection()).splitlines()
    assert "2.0 vs 1.8 ± 0.1 | 4.9 vs 7.1 ± 0.9 | 5.0 vs 14.2 ± 0.5, **missed**" in dqn
    assert "not yet run" in c51
    run.configure_mock(diverged="a loss is NaN", hyperparameters={})
    assert "| DQN (diverged)" in dopamine.table(dopamine.Selection())
