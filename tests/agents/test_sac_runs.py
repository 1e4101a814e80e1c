import math

import pytest
import torch
from support import TINY, TINY_ATARI, assert_same_run, refused, series, train, train_until

LEARN = TINY | {
    "total_timesteps": 800,
    "learning_starts": 16,
    "num_envs": 8,
    "buffer_size": 400,
    "train_frequency": 1,
    "target_network_frequency": 1,
    "batch_size": 64,
    "hidden_sizes": (32,),
    "policy_lr": 0.01,
    "q_lr": 0.01,
    "tau": 0.1,
    "anneal_lr": True,
}
STATE = torch.ones(1, 1)


def last(name):
    return series("run", name)[-1]


@pytest.mark.parametrize("gradient", ["exact", "reinforce"])
def test_the_bandits_policy_and_temperature(gradient):
    flags = LEARN | {"env_id": "bandits:TwoArms-v0", "actor_gradient": gradient, "alpha": 0.3}
    agent = train("sac_discrete", **flags, target_entropy_scale=0.5004 / math.log(2)).agent
    assert agent.log_pi(STATE).exp()[0].tolist() == pytest.approx([0.8, 0.2], abs=0.015)
    assert last("losses/alpha") == pytest.approx(0.721, abs=0.03)
    assert last("losses/entropy") == pytest.approx(last("losses/target_entropy"), abs=0.02)


@pytest.mark.parametrize("script", ["sac_ddm", "sac_gumbel"])
def test_a_distribution_critic_leads_to_the_better_arm_at_the_target_entropy(script):
    flags = LEARN | {"env_id": "bandits:TwoArms-v0", "alpha": 0.5}
    agent = train(script, **flags, target_entropy_scale=0.5004 / math.log(2)).agent
    assert agent.log_pi(STATE).exp()[0, 0].tolist() == pytest.approx([0.8, 0.2], abs=0.05)


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("sac_ddm", {"n_bins": 5, "beta_a": 1}),
        ("sac_gumbel", {"n_bins": 5}),
        ("sac_continuous", {}),
    ],
)
def test_each_dimension_finds_its_best_value_within_the_spaces_bounds(script, flags):
    train(script, **LEARN | flags | {"env_id": "bandits:Aim-v0", "eval_episodes": 1, "alpha": 1})
    assert last("eval/episodic_return") > -0.1


@pytest.mark.parametrize(
    ("script", "env_id", "flags", "best_entropy"),
    [
        ("sac_ddm", "bandits:Steady-v0", {"n_bins": 3}, 2 * math.log(3)),
        ("sac_gumbel", "bandits:Steady-v0", {"n_bins": 3}, 2 * math.log(3)),
        # The tanh-Gaussian nearest to uniform has 0.684 nats a dimension.
        ("sac_continuous", "bandits:Steady-v0", {}, 2 * 0.684),
    ],
)
def test_values_hold_the_entropy_bonus_and_bootstrap_past_time_limits(
    script, env_id, flags, best_entropy
):
    fixed = {"env_id": env_id, "gamma": 0.5, "alpha": 0.5, "autotune": False}
    train(script, **LEARN | flags | fixed | {"total_timesteps": 400})
    # Q = 1 + γ (Q + α H)
    assert last("losses/q_values") == pytest.approx(2 + 0.5 * best_entropy, abs=0.05)
    assert last("losses/alpha") == pytest.approx(0.5)


def test_per_action_values_hold_the_entropy_bonus_and_bootstrap_past_time_limits():
    fixed = {"env_id": "toy_envs:Endless-v0", "gamma": 0.5, "alpha": 0.5, "autotune": False}
    agent = train("sac_discrete", **LEARN | fixed | {"total_timesteps": 400}).agent
    looping = agent.critics(torch.tensor([[0.0, 1.0]])).flatten().tolist()
    assert looping == pytest.approx([2 + 0.5 * math.log(2)] * 4, abs=0.02)


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("sac_ddm", TINY | {"env_id": "Reacher-v5"}),
        ("sac_ddm", TINY_ATARI | {"hidden_sizes": (16,), "n_step": 3}),
        ("sac_gumbel", TINY | {"env_id": "LunarLander-v3"}),
        (
            "sac_discrete",
            TINY | {"env_id": "BipedalWalkerDiscrete-v3", "actor_gradient": "reinforce"},
        ),
        ("sac_continuous", TINY | {"env_id": "Pendulum-v1", "autotune": False, "alpha": 0}),
        ("sac_continuous", TINY | {"env_id": "BipedalWalker-v3", "anneal_lr": True}),
    ],
)
def test_a_resumed_run_has_the_same_bits(script, flags):
    train(script, "whole", **flags)
    for step in (60, 300):
        train_until(step, script, "pieces", **flags)
    train(script, "pieces", **flags)
    assert_same_run("whole", "pieces")


@pytest.mark.parametrize("script", ["sac_ddm", "sac_gumbel"])
def test_humanoid_costs_a_bucket_list_a_dimension(script):
    run = train(script, **TINY | {"env_id": "Humanoid-v5", "total_timesteps": 120, "n_bins": 11})
    assert run.replay.sample(2).extra.shape == (2, 17, 11)
    assert math.isfinite(last("losses/loss"))


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        ("sac_discrete", {"env_id": "Reacher-v5"}, "needs discrete actions"),
        ("sac_continuous", {"env_id": "CartPole-v1"}, "needs continuous actions"),
        ("sac_ddm", {"hidden_sizes": ()}, "--hidden-sizes"),
        ("sac_ddm", {"alpha": 100}, "--alpha-max"),
    ],
)
def test_what_cannot_work_is_refused(script, flags, message):
    with refused(message):
        train(script, **TINY | flags)
