import copy

import pytest
import torch
from support import TINY, assert_same_bits, parse_args, refused
from torch import nn

from cleanrl_style.networks import MLP
from cleanrl_style.optim import Adam, Target


def test_a_target_moves_only_when_synced():
    torch.manual_seed(0)
    online, x = MLP(parse_args("dqn_atari", **TINY), [2, 3]), torch.randn(4, 2)
    target, before = Target(online), online(x).detach()
    Adam(online.parameters(), 0.1).minimize(online(x).sum())
    assert not torch.equal(online(x), before) and not target(x).requires_grad
    assert_same_bits(target(x), before)
    target.sync(tau=0.25)
    torch.testing.assert_close(target(x), 0.75 * before + 0.25 * online(x))
    target.sync()
    assert_same_bits(target(x), online(x))
    assert target.syncs == 2


def test_a_target_drops_nothing_out_and_keeps_the_statistics_of_its_last_sync():
    online = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout())
    target, x = Target(online), torch.randn(4, 2)
    online(x)
    target.sync()
    target(x + 5)
    assert_same_bits(target(x), online.eval()(x))


def test_a_target_follows_weights_that_moved_and_buffers_that_were_set_anew():
    online = nn.Sequential(nn.Conv2d(2, 2, 2), nn.BatchNorm2d(2))
    target = Target(online)
    online.to(memory_format=torch.channels_last)
    online[0].bias.data = torch.ones(2)
    online[1].running_mean = torch.ones(2)
    nn.init.ones_(online[0].weight)
    target.sync()
    assert_same_bits(target.state_dict()["network"], online.state_dict())


@pytest.mark.parametrize(
    "change",
    [
        lambda online, _: online.__setitem__(0, nn.Linear(2, 2)),
        lambda online, _: online.append(nn.Linear(2, 2)),
        lambda online, _: setattr(online[0], "bias", nn.Parameter(torch.ones(2))),
        lambda online, target: setattr(target, "network", copy.deepcopy(online)),
    ],
)
def test_a_target_refuses_to_follow_layers_that_are_gone(change):
    online = nn.Sequential(nn.Linear(2, 2))
    target = Target(online)
    change(online, target)
    with refused("added or replaced"):
        target.sync()


def test_tau_is_a_share_and_a_network_may_have_no_weights():
    target = Target(nn.Identity())
    for tau in (-0.1, 1.5, torch.nan):
        with refused("0 to 1"):
            target.sync(tau)
    target.sync()
    target.sync(0.5)
    assert target.syncs == 2
