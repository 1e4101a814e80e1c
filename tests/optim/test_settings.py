import copy

import pytest
import torch
from support import TINY, parse_args, refused, train
from torch import nn

from cleanrl_style.optim import Adam, configure, scale_learning_rates

FLAGS = {"max_grad_norm": 0.5, "weight_decay": 0.1, "adam_eps": 0.01}


def args(**flags):
    return parse_args("dqn_atari", **TINY, **flags)


@pytest.mark.parametrize("kind", [Adam, torch.optim.Adam, torch.optim.AdamW])
def test_the_flags_reach_our_optimizer_and_torchs(kind):
    layer, x = nn.Linear(3, 2), torch.randn(8, 3)
    reference = copy.deepcopy(layer)
    optimizer = kind(layer.parameters(), 0.1)
    configure([optimizer, x], args(**FLAGS))
    expected = Adam(reference.parameters(), 0.1, 0.01, weight_decay=0.1, max_grad_norm=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        layer(x).square().sum().backward()
        optimizer.step()
        expected.minimize(reference(x).square().sum())
    torch.testing.assert_close(layer.state_dict(), reference.state_dict())


def test_a_flag_left_out_keeps_the_scripts_value_and_zero_turns_it_off():
    adam = Adam([torch.ones(1)], 0.1, 0.5, weight_decay=0.25, max_grad_norm=10)
    configure([adam], args(max_grad_norm=0))
    assert (adam.eps, adam.weight_decay, adam.max_grad_norm) == (0.5, 0.25, 0)


def test_groups_that_a_script_spares_from_decay_stay_spared():
    layer = nn.Linear(2, 2)
    adamw = torch.optim.AdamW([{"params": layer.weight}, {"params": layer.bias, "weight_decay": 0}])
    configure([adamw], args(weight_decay=0.5))
    assert [group["weight_decay"] for group in adamw.param_groups] == [0.5, 0]


def test_a_flag_that_cannot_act_is_refused():
    for name, value in FLAGS.items():
        with refused("needs an optimizer"):
            configure([torch.ones(1)], args(**{name: value}))
    rmsprop = torch.optim.RMSprop(nn.Linear(2, 2).parameters())
    for name in ("weight_decay", "adam_eps"):
        with refused("RMSprop"):
            configure([rmsprop], args(**{name: 0.1}))
    configure([rmsprop], args(max_grad_norm=1))
    with refused("closure"):
        rmsprop.step(lambda: 0)


def test_annealing_refuses_to_undo_a_schedulers_rate():
    sgd = torch.optim.SGD(nn.Linear(2, 2).parameters(), 1.0)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(sgd, 0.9)
    for share in (1, 0.5):
        scale_learning_rates([sgd], share)
    assert sgd.param_groups[0]["lr"] == 0.5
    sgd.step()
    scheduler.step()
    with refused("--no-anneal-lr"):
        scale_learning_rates([sgd], 0.25)


def test_a_run_gives_them_to_each_of_its_optimizers():
    agent = train("sac_discrete", **TINY | FLAGS).agent
    for adam in (agent.critic_adam, agent.actor_adam):
        assert (adam.max_grad_norm, adam.weight_decay, adam.eps) == (0.5, 0.1, 0.01)
