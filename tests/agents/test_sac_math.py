import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import load_script, parse_args, refused
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.testing import assert_close

from cleanrl_style.sampling import gumbel_from_uniform, sample_beta, sample_categorical
from cleanrl_style.soft import Temperature, entropy, max_entropy
from cleanrl_style.wrappers.make import make_envs

ddm, gumbel = load_script("sac_ddm"), load_script("sac_gumbel")
discrete, continuous = load_script("sac_discrete"), load_script("sac_continuous")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def agent_with_policy(script, pi, **flags):
    args = parse_args(script, env_id="MountainCar-v0", hidden_sizes=(4,), **flags)
    agent = load_script(script).Agent(args, make_envs(args.task, 1, 0, actions=args.actions))
    agent.log_pi = lambda features: torch.tensor(pi).log().expand(len(features), 1, 3)
    return agent


def test_the_mixture_of_the_worked_example():
    pi = torch.tensor([[[0.2, 0.3, 0.5]]])
    mixed = ddm.mixture(pi, torch.tensor([[0]]), torch.tensor([0.25]))
    assert_close(mixed, torch.tensor([[[0.4, 0.225, 0.375]]]))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.integers(2, 7))
def test_one_delta_serves_all_dimensions_of_an_action(dimensions, buckets):
    pi = torch.randn(6, dimensions, buckets, dtype=torch.float64).softmax(-1)
    action, delta = sample_categorical(pi.log()), torch.rand(6, dtype=torch.float64)
    mixed = ddm.mixture(pi, action, delta)
    before, after = (p.gather(2, action[..., None])[..., 0] for p in (pi, mixed))
    assert_close((after - before) / (1 - before), delta[:, None].expand(6, dimensions))
    assert_close(mixed.sum(-1), torch.ones_like(before))


def test_ddm_mixes_the_acting_policy_with_a_fresh_delta_and_asks_the_critic_unmixed():
    agent = agent_with_policy("sac_ddm", [0.2, 0.3, 0.5], beta_a=1, beta_b=1)
    acted = torch.tensor([0.6, 0.3, 0.1]).expand(50, 1, 3)
    batch = SimpleNamespace(extra=acted, action=torch.zeros(50, 1, dtype=torch.long))
    first, second = agent.stored_input(batch), agent.stored_input(batch)
    assert_close(first[..., 1], 3 * first[..., 2])
    assert (first[..., 0] >= 0.6).all() and (first != second).all()
    assert_close(agent.policy_input(acted.log()), acted)
    assert_close(agent.act(torch.zeros(1, 2))[1], torch.tensor([[[0.2, 0.3, 0.5]]]))
    unmixed = agent_with_policy("sac_ddm", [0.2, 0.3, 0.5], mixing=False)
    assert torch.equal(unmixed.stored_input(batch), acted)


def test_the_papers_beta():
    delta = sample_beta(torch.tensor([0.1, 1.0]), 200_000)
    assert delta.mean() == pytest.approx(0.091, abs=0.002)
    assert (delta < 0.01).float().mean() == pytest.approx(0.631, abs=0.004)
    assert delta.mean() / delta.square().mean() == pytest.approx(1.91, abs=0.02)


def test_a_nearly_degenerate_beta_has_no_spike_in_the_middle():
    delta = sample_beta(torch.tensor([0.001, 0.001]), 200_000)
    assert ((delta - 0.5).abs() < 0.01).float().mean() < 0.0005
    assert (delta > 0.99).float().mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("script", "flags"),
    [("sac_gumbel", {}), ("sac_gumbel", {"gumbel_temperature": 5}), ("sac_ddm", {})],
)
def test_action_frequencies_match_the_policy(script, flags):
    action, _ = agent_with_policy(script, [0.2, 0.3, 0.5], **flags).act(torch.zeros(100_000, 2))
    frequencies = action.flatten().bincount() / 100_000
    assert frequencies.tolist() == pytest.approx([0.2, 0.3, 0.5], abs=0.006)


def test_gumbel_stores_the_draw_that_chose_the_action_and_asks_through_fresh_noise():
    agent = agent_with_policy("sac_gumbel", [0.2, 0.3, 0.5])
    action, pi_c = agent.act(torch.zeros(1000, 2))
    assert torch.equal(pi_c.argmax(-1), action)
    log_pi = agent.log_pi(pi_c)
    assert not torch.equal(agent.policy_input(log_pi), agent.policy_input(log_pi))


@pytest.mark.parametrize("uniform", [(0.0, 0.0), (0.0, 1 - 2**-24), (0.5, 0.0)])
def test_gumbel_stays_finite_at_the_edges(uniform):
    log_pi = torch.tensor([1.0, 0.0]).log()
    assert gumbel.relaxed(log_pi, gumbel_from_uniform(torch.tensor(uniform)), 1).tolist() == [1, 0]
    assert entropy(log_pi[None]) == 0


def test_the_soft_value_weighs_actions_by_the_policy():
    log_pi, q = torch.tensor([[0.25, 0.75]]).log(), torch.tensor([[0.0, 4.0]])
    assert discrete.soft_value(log_pi, q, 0).item() == pytest.approx(3)
    assert discrete.soft_value(log_pi, q, 2).item() == pytest.approx(3 + 2 * 0.562335)


def test_twin_critics_count_by_the_lower():
    twins = torch.tensor([[1.0, 5.0], [2.0, 3.0]])
    assert ddm.soft_value(twins, torch.ones(2), 0.5).tolist() == [1.5, 3.5]
    assert continuous.soft_value(twins, torch.ones(2), 0.5).tolist() == [0.5, 2.5]


def test_reinforces_expected_gradient_is_the_exact_one():
    logits, q = torch.randn(1, 4, requires_grad=True), torch.randn(1, 4)
    log_pi = logits.log_softmax(-1)
    each = discrete.reinforce_objective(log_pi.expand(4, 4), q.expand(4, 4), 0.3, torch.arange(4))
    expected = torch.autograd.grad(each @ log_pi.detach().exp()[0], logits, retain_graph=True)
    assert_close(expected, torch.autograd.grad(discrete.soft_value(log_pi, q, 0.3), logits))


def test_continuous_sac_acts_by_the_policy_that_it_trains():
    args = parse_args("sac_continuous", env_id="Reacher-v5", hidden_sizes=(4,))
    agent = continuous.Agent(args, make_envs(args.task, 1, 0, actions=args.actions))
    obs = torch.randn(5, agent.critics.features)
    with torch.random.fork_rng(devices=[]):
        acted = agent.act(obs)
    assert_close(acted, agent.sample(obs)[0])


def test_the_squashed_gaussians_density():
    mean, log_std, noise = torch.randn(3, 8, 2, dtype=torch.float64) / 2
    action, log_pi = continuous.squashed_gaussian(mean, log_std, noise)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    assert_close(log_pi, reference.log_prob(action).sum(1))
    assert continuous.squashed_gaussian(mean + 100, log_std, noise)[1].isfinite().all()


def test_the_entropy_target_sums_over_dimensions():
    args = parse_args("sac_ddm", env_id="BipedalWalker-v3", n_bins=11, target_entropy_scale=0.5)
    envs = make_envs(args.task, 1, 0, actions=args.actions)
    uniform = entropy(torch.zeros(1, 4, 11).log_softmax(-1))
    assert max_entropy(envs) == pytest.approx(9.59, abs=0.005) == uniform.item()
    logged = ddm.Agent(args, envs).temperature.tune(uniform)
    assert logged["losses/target_entropy"].item() == pytest.approx(0.5 * 4 * math.log(11))


@pytest.mark.parametrize(("gap", "bound"), [(1.0, 1e-4), (-1.0, 10.0)])
def test_alpha_stops_at_its_bounds_and_comes_straight_back(gap, bound):
    temperature = Temperature(parse_args("sac_ddm", alpha=0.1, q_lr=0.02), target_entropy=2.0)
    for _ in range(1000):
        temperature.tune(torch.tensor([2 + gap]))
    assert temperature.alpha.item() == pytest.approx(bound, rel=1e-4)
    for _ in range(150):
        temperature.tune(torch.tensor([2 - gap]))
    assert abs(math.log(temperature.alpha / bound)) > 2


@pytest.mark.parametrize(
    ("script", "name", "value"),
    [
        ("sac_gumbel", "gumbel_temperature", 0),
        ("sac_discrete", "target_entropy_scale", 1),
        ("sac_ddm", "target_entropy_scale", 1.5),
        ("sac_ddm", "beta_a", 0),
        ("sac_ddm", "n_bins", 1),
        ("sac_continuous", "tau", 0),
    ],
)
def test_senseless_values_are_refused(script, name, value):
    with refused(name.replace("_", "-")):
        parse_args(script, **{name: value})
