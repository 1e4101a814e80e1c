import copy

import pytest
import torch
from support import TINY_ATARI, assert_same_bits, parse_args, refused
from torch import nn

from cleanrl_style.networks import reset_weights, value_network
from cleanrl_style.optim import Adam, Target
from cleanrl_style.wrappers.make import make_envs


def network_and_images(encoder="nature"):
    flags = {"env_id": "toy_envs:Pictures-v0", "encoder": encoder, "hidden_sizes": (8,)}
    args = parse_args("dqn_atari", **TINY_ATARI | flags)
    envs = make_envs(args.task, 1, seed=1)
    images = torch.randint(256, (3, *envs.observations.shape), dtype=torch.uint8)
    return value_network(args, envs, 2), images


@pytest.mark.parametrize("encoder", ["nature", "small", "impala"])
def test_a_reset_network_is_like_a_new_one_and_keeps_its_optimizer_and_target(encoder):
    network, images = network_and_images(encoder)
    first, target = copy.deepcopy(network), Target(network)
    adam = Adam(network.parameters(), 1.0)
    adam.minimize(network(images).sum())
    places = [(weight.data_ptr(), weight.stride()) for weight in network.parameters()]
    reset_weights(network)
    assert places == [(weight.data_ptr(), weight.stride()) for weight in network.parameters()]
    assert_same_bits([*network.buffers()], [*first.buffers()])
    for new, old in zip(network.parameters(), first.parameters(), strict=True):
        assert not torch.equal(new, old)
        assert new.numel() < 500 or new.abs().max().item() == pytest.approx(
            old.abs().max().item(), rel=0.03
        )
    before = network(images)
    adam.minimize(before.sum())
    target.sync()
    assert_same_bits(target(images), network(images))
    assert not torch.equal(target(images), before)


def test_shrink_and_perturb_mixes_old_and_new():
    old = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.MultiheadAttention(3, 1))
    old.register_buffer("mask", torch.tensor([0, -torch.inf]))
    old[1].running_mean.fill_(4.0)
    new, mixed = copy.deepcopy(old), copy.deepcopy(old)
    for network, keep in [(new, 0), (mixed, 0.75)]:
        torch.manual_seed(0)
        reset_weights(network, keep)
    for a, b, c in zip(old.parameters(), new.parameters(), mixed.parameters(), strict=True):
        torch.testing.assert_close(c, 0.75 * a + 0.25 * b)
    assert not torch.equal(new[2].in_proj_weight, old[2].in_proj_weight)
    assert mixed[1].running_mean.tolist() == [3.0] * 3
    assert mixed.mask.tolist() == [0, -torch.inf]


def test_only_the_parameters_named_are_reset():
    network, _ = network_and_images()
    before = copy.deepcopy(network.state_dict())
    reset_weights(network, only=[network[1].weights[-1], network[1].biases[-1]])
    changed = [n for n, now in network.state_dict().items() if not torch.equal(now, before[n])]
    assert changed == ["1.weights.1", "1.biases.1"]


def test_a_network_with_an_initialization_of_its_own_takes_a_fresh_one():
    def build():
        network = nn.Sequential(nn.Linear(2, 2))
        network.embedding = nn.Parameter(torch.randn(3))
        return network

    network, fresh = build(), build()
    before = copy.deepcopy(network.state_dict())
    for message, options in [
        ("how to draw embedding", {}),
        ("has no embedding", {"fresh": nn.Sequential(nn.Linear(2, 2))}),
        ("from 0 to 1", {"keep": 50}),
        ("only=", {"only": fresh.parameters()}),
    ]:
        with refused(message):
            reset_weights(network, **options)
    assert_same_bits(network.state_dict(), before)
    reset_weights(network, fresh=fresh)
    assert_same_bits(network.state_dict(), fresh.state_dict())
