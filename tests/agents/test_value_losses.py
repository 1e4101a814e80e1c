from types import SimpleNamespace

import pytest
import torch
from support import TINY, VALUE_AGENTS, assert_same_bits, load_script, train

from cleanrl_style.categorical import clamped_share, even_atoms

Z = torch.tensor([-2.0, -1, 0, 1, 2])
# The middle action is greedy, though the last is likelier to reach the top atom.
NEXT_P = torch.tensor([[[1, 0, 0, 0, 0], [0, 1 / 4, 0, 1 / 2, 1 / 4], [1 / 2, 0, 0, 0, 1 / 2]]])
# r, γ (0 if terminal), C51's target, OS-C51's target
TARGETS = [
    (0, 1 / 2, (0, 1 / 8, 3 / 8, 1 / 2, 0), (0, 0, 5 / 8, 3 / 8, 0)),
    (0, 1, (0, 1 / 4, 0, 1 / 2, 1 / 4), (0, 0, 1 / 4, 3 / 4, 0)),
    (5 / 8, 1 / 2, (0, 0, 7 / 32, 9 / 16, 7 / 32), (0, 0, 0, 1, 0)),
    (13 / 8, 1 / 2, (0, 0, 0, 7 / 32, 25 / 32), (0, 0, 0, 0, 1)),
    (-9 / 4, 1 / 2, (11 / 16, 5 / 16, 0, 0, 0), (7 / 8, 1 / 8, 0, 0, 0)),
    (1 / 4, 0, (0, 0, 3 / 4, 1 / 4, 0), (0, 0, 3 / 4, 1 / 4, 0)),
]
CATEGORICAL = ["c51_atari", "os_c51_atari"]


@pytest.mark.parametrize("script", CATEGORICAL)
def test_targets(script):
    reward, discount, *targets = map(torch.tensor, zip(*TARGETS, strict=True))
    next_p = torch.cat([NEXT_P.roll(row, 1) for row in range(len(TARGETS))])
    actual = load_script(script).target_distribution(next_p, reward, discount, Z)
    assert_same_bits(actual, targets[CATEGORICAL.index(script)])


@pytest.mark.parametrize("script", CATEGORICAL)
def test_terminal_rewards_on_the_papers_atoms(script):
    next_p, reward = torch.full((3, 2, 51), 1 / 51), torch.tensor([0.0, 10, 1])
    expected = torch.zeros(3, 51)
    expected[0, 25], expected[1, 50], expected[2, 27:29] = 1, 1, 0.5
    target_distribution = load_script(script).target_distribution
    actual = target_distribution(next_p, reward, torch.zeros(3), even_atoms(51, -10, 10))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("script", CATEGORICAL)
def test_a_tiny_probability_keeps_its_loss_and_gradient(script):
    logits = torch.tensor([[0.0, -20]], requires_grad=True)
    loss = load_script(script).loss(logits, torch.tensor([[0.0, 1]]))
    loss.backward()
    assert loss.item() == pytest.approx(20)
    assert logits.grad[0].tolist() == pytest.approx([1, -1])


@pytest.mark.parametrize(
    ("reward", "discount", "whole", "one_step"),
    [
        (0, 1, 0, 0),
        (13 / 8, 1 / 2, 3 / 4, 0),
        (-9 / 4, 1 / 2, 1 / 4, 0),
        (-3, 0, 1, 1),
        (2, 1, 3 / 4, 1),
    ],
)
def test_the_clamped_share_is_the_mass_past_the_atoms(reward, discount, whole, one_step):
    # The second transition loses nothing.
    batch = SimpleNamespace(reward=torch.tensor([reward, 0]), discount=torch.tensor([discount, 0]))
    next_p = NEXT_P.repeat(2, 1, 1)
    assert clamped_share(next_p, batch, Z) == whole / 2
    assert clamped_share(next_p, batch, Z, one_step=True) == one_step / 2


def test_a_return_of_exactly_the_top_atom_is_not_clamped():
    discount = 0.99 ** torch.arange(1, 200, dtype=torch.float64)
    batch = SimpleNamespace(
        reward=((1 - discount) / 0.01).float() + 1e-5, discount=discount.float()
    )
    next_p = torch.tensor([0.0, 1]).expand(199, 1, 2)
    assert (batch.reward + batch.discount * 100 > 100).any()
    assert clamped_share(next_p, batch, even_atoms(2, -100, 100)) == 0


def test_dqn_target_and_loss():
    dqn = load_script("dqn_atari")
    next_q = torch.tensor([[1.0, 4], [9, 2]])
    target = dqn.td_target(next_q, reward=torch.tensor([1.0, -1]), discount=torch.tensor([0.5, 0]))
    assert target.tolist() == [3, -1]
    assert dqn.loss(torch.zeros(2), target) == 5


@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_the_target_network_both_picks_and_values_the_next_action(script):
    run = train(script, **TINY)
    batch, inputs = run.replay.sample(8), {"online": [], "target": []}
    for name, network in (("online", run.agent.online), ("target", run.agent.target.network)):
        network.register_forward_pre_hook(lambda _, x, name=name: inputs[name].extend(x))
    run.agent.update(batch)
    assert_same_bits(inputs, {"online": [batch.obs], "target": [batch.next_obs]})
