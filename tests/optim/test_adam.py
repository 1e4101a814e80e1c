import copy

import pytest
import torch
from support import TINY, assert_same_bits, parse_args
from torch import nn

from cleanrl_style.networks import MLP
from cleanrl_style.optim import Adam, RAdam, Target


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("gradient_layout", [torch.contiguous_format, torch.channels_last])
def test_adam_equals_torchs_in_any_memory_layout(layout, gradient_layout):
    torch.manual_seed(0)
    plain = [nn.Parameter(torch.randn(shape)) for shape in [(5, 3, 2, 4), (5, 3, 1, 1)]]
    ours = [nn.Parameter(weight.detach().clone(memory_format=layout)) for weight in plain]
    reference, adam = torch.optim.Adam(plain, 0.01, eps=1e-3), Adam(ours, 0.01, eps=1e-3)
    for _ in range(10):
        for weight in plain:
            weight.grad = 0.01 * torch.randn_like(weight)
        adam.step([weight.grad.clone(memory_format=gradient_layout) for weight in plain])
        reference.step()
    torch.testing.assert_close(ours, plain)


def test_minimize_equals_backward_and_step():
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(16, 1))
    ours, x = copy.deepcopy(plain).to(memory_format=torch.channels_last), torch.randn(8, 3, 3, 3)
    reference, adam = torch.optim.Adam(plain.parameters(), 0.01), Adam(ours.parameters(), 0.01)
    for _ in range(5):
        adam.minimize(ours(x).square().mean())
        reference.zero_grad()
        plain(x).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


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


@pytest.mark.parametrize("weight_decay", [0, 0.1])
@pytest.mark.parametrize("max_grad_norm", [0, 0.5])
@pytest.mark.parametrize(("ours", "torchs"), [(Adam, torch.optim.Adam), (RAdam, torch.optim.RAdam)])
def test_clipping_and_decay_equal_torchs(ours, torchs, max_grad_norm, weight_decay):
    torch.manual_seed(0)
    plain, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)), torch.randn(8, 3)
    network = copy.deepcopy(plain)
    settings = {"eps": 1e-3, "betas": (0.8, 0.99), "weight_decay": weight_decay}
    reference = torchs(plain.parameters(), 0.01, **settings, decoupled_weight_decay=True)
    adam = ours(network.parameters(), 0.01, **settings, max_grad_norm=max_grad_norm)
    for step in range(30):
        depth = 1 if step % 3 == 0 else 2  # so the last layer counts fewer steps
        adam.minimize(network[:depth](x).square().sum())
        reference.zero_grad()
        plain[:depth](x).square().sum().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), max_grad_norm or torch.inf)
        reference.step()
        torch.testing.assert_close(network.state_dict(), plain.state_dict())
