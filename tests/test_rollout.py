from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fake_atari import FakeAtari
from support import assert_same_bits, refused

from cleanrl_style.rollout import Rollout

ARGS = SimpleNamespace(num_envs=3, gamma=0.5)


def value_of(obs):
    return obs.flatten(1).sum(1).float()


def play(rollout, envs, turns):
    played = []
    for _ in range(turns):
        obs = torch.from_numpy(envs.obs)
        played.append((obs, envs.random_step()))
        rollout.add(obs, value_of(obs), played[-1][1], value_of)
    return played


def columns(rollout):
    names = "obs", "action", "reward", "discount", "goes_on", "next_value"
    return [getattr(rollout, name) for name in names]


@pytest.mark.parametrize("turns", [1, 9])
def test_a_time_limit_and_the_rollouts_end_bootstrap_from_where_the_action_led(turns):
    envs = FakeAtari(3, 4, 0.6, 1000, seed=0)
    rollout, limits = Rollout(ARGS, envs, turns), 0
    for _ in range(10):
        for turn, (obs, step) in enumerate(play(rollout, envs, turns)):
            limits += (step.done & ~step.terminated).sum()
            assert_same_bits(rollout.obs[turn], obs)
            assert rollout.action[turn].tolist() == step.action.tolist()
            assert rollout.reward[turn].tolist() == pytest.approx(step.reward)
            assert np.array_equal(rollout.goes_on[turn], ~step.done & (turn < turns - 1))
            worth = 0.5 * ~step.terminated * step.next_obs.sum((1, 2))
            assert np.array_equal(rollout.discount[turn] * rollout.next_value[turn], worth)
        assert rollout.full
    assert limits


def test_each_epoch_holds_every_step_once_with_its_own_columns():
    envs = FakeAtari(3, 4, 0.1, 1000, seed=0)
    play(rollout := Rollout(ARGS, envs, 5, minibatches=4), envs, 5)
    torch.manual_seed(0)
    batches = [*rollout.minibatches(2, torch.arange(15).view(5, 3))]
    assert [len(batch[0]) for batch in batches] == [4, 4, 4, 3] * 2
    obs, action, numbers = map(torch.cat, zip(*batches, strict=True))
    first, second = numbers.view(2, 15).tolist()
    assert sorted(first) == sorted(second) == [*range(15)] and first != second
    assert_same_bits(obs, rollout.obs.flatten(0, 1)[numbers])
    assert_same_bits(action, rollout.action.flatten()[numbers])


@pytest.mark.parametrize("stack", [1, 4])
@pytest.mark.parametrize("stop", [0, 1, 5, 8, 11])
def test_it_goes_on_from_its_state_at_any_turn(stack, stop):
    envs, other_envs = (FakeAtari(3, stack, 0.3, 1000, seed=0) for _ in range(2))
    whole, first, second = (Rollout(ARGS, each, 8) for each in (envs, other_envs, other_envs))
    play(whole, envs, 8 if stop < 8 else 16)
    play(first, other_envs, stop)
    second.load_state_dict(first.state_dict())
    play(second, other_envs, 8 - stop % 8)
    assert second.full
    assert_same_bits(columns(second), columns(whole))


def test_its_state_holds_each_frame_once():
    envs = FakeAtari(3, 4, 0, 1000, seed=0)
    play(rollout := Rollout(ARGS, envs, 50), envs, 10)
    state = rollout.state_dict()
    stored = sum(state[name].untyped_storage().nbytes() for name in ("frames", "older"))
    assert stored == 3 * (10 + 3) * 4


def test_misuse_is_refused():
    envs = FakeAtari(3, 4, 0, 1000, seed=0)
    with refused("6 steps cannot make 7"):
        Rollout(ARGS, envs, 2, minibatches=7)
    with refused("GB is free"):
        Rollout(ARGS, envs, 10**13)
    rollout, obs, step = Rollout(ARGS, envs, 2), torch.from_numpy(envs.obs), envs.random_step()
    for wrong in [(obs / 255, value_of(obs)), (obs, value_of(obs)[:, None])]:
        with refused("rollout.add needs"):
            rollout.add(*wrong, step, value_of)
    with refused("a full rollout"):
        next(rollout.minibatches(1))
