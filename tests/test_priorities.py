"""Prioritized replay, by its frequencies and against a dictionary of priorities."""

import numpy as np
import pytest
import torch
from fake_atari import FakeAtari
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, refused
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cleanrl_style.priorities import PrioritizedReplay
from cleanrl_style.replay import Layout
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import Task

CPU = torch.device("cpu")


def filled(turns, capacity=3, alpha=0.5, num_envs=1, n_step=1):
    envs = FakeAtari(num_envs, 4, 0.2, 2**30, seed=0)
    replay = PrioritizedReplay(envs, Layout(envs, capacity, n_step, (0,)), 0.9, CPU, alpha)
    for _ in range(turns):
        replay.add(envs.random_step())
    return envs, replay


def prioritize(replay, ids, priorities):
    replay.set_priorities(torch.tensor(ids), torch.tensor(priorities))


def shares(replay, draws=6000):
    """Draws are stratified, so each share is right to within two of them."""
    ids = replay.sample_ids(draws)
    assert replay.holds(ids).all()
    return pytest.approx([(ids == each).sum().item() / draws for each in replay.ids], abs=2 / draws)


def test_frequencies_and_weights_follow_the_priorities():
    _, replay = filled(3)
    prioritize(replay, [0, 1, 2], [1.0, 4.0, 9.0])
    torch.manual_seed(0)
    alone = torch.cat([replay.sample_ids(1) for _ in range(3000)])
    assert (alone.bincount() / 3000).tolist() == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=0.03)
    assert shares(replay) == [1 / 6, 2 / 6, 3 / 6]
    for beta, weights in [(1.0, [1, 1 / 2, 1 / 3]), (torch.tensor(0.5), [1, 0.707107, 0.57735])]:
        batch = replay.sample(12, beta)
        torch.testing.assert_close(batch.weights, torch.tensor(weights)[batch.ids])
        assert_same_bits(batch[:6], tuple(replay.fetch(batch.ids)))


def test_a_new_transition_takes_the_largest_priority_so_far():
    envs, replay = filled(3)
    prioritize(replay, [0], [9.0])
    prioritize(replay, [0, 1, 2], [1.0, 1.0, 4.0])
    replay.add(envs.random_step())
    assert replay.ids == range(1, 4) and shares(replay) == [1 / 6, 2 / 6, 3 / 6]


@pytest.mark.parametrize("priorities", [[4.0, 1.0], [1.0, 4.0], [1.0, -4.0]])
def test_an_id_given_twice_takes_the_larger_size_in_any_order(priorities):
    _, replay = filled(3)
    prioritize(replay, [1], [100.0])
    prioritize(replay, [1, 1], priorities)
    assert shares(replay) == [1 / 4, 2 / 4, 1 / 4]


@pytest.mark.parametrize("priority", [0.0, 1e38, np.inf, np.nan])
def test_no_priority_breaks_the_sums(priority):
    _, replay = filled(3)
    prioritize(replay, [0, 1, 2], [priority] * 3)
    assert shares(replay) == [1 / 3] * 3 and (replay.sample(6).weights == 1).all()


def test_an_exponent_of_0_is_uniform():
    _, replay = filled(3, alpha=0)
    prioritize(replay, [0, 1, 2], [0.0, 4.0, 9.0])
    assert shares(replay) == [1 / 3] * 3 and (replay.sample(6).weights == 1).all()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 4), st.integers(0, 20), st.integers(1, 3))
def test_shares_equal_a_dictionarys_as_transitions_come_and_go(num_envs, more_rows, n_step):
    envs, replay = filled(n_step - 1, num_envs + more_rows, 1, num_envs, n_step)
    kept, largest = {}, 1.0
    for _ in range(30):
        replay.add(envs.random_step())
        kept = {each: kept.get(each, largest) for each in replay.ids}
        # Some have left, and share a row with one that is here. Some are yet to come.
        ids = envs.generator.permutation(replay.ids.stop + 4)[:5].tolist()
        priorities = envs.generator.uniform(0.1, 9, len(ids)).tolist()
        prioritize(replay, ids, priorities)
        kept |= {each: p for each, p in zip(ids, priorities, strict=True) if each in kept}
        largest = max(largest, *kept.values())
        assert shares(replay, 1000) == [p / sum(kept.values()) for p in kept.values()]


def test_priorities_are_restored_after_the_steps():
    (envs, replay), (other_envs, other) = filled(20, 7), filled(20, 7)
    prioritize(replay, [14, 19], [25.0, 0.5])
    other.load_state_dict(replay.state_dict())
    batches = []
    for each, its_envs in [(replay, envs), (other, other_envs)]:
        each.add(its_envs.random_step())
        torch.manual_seed(0)
        batches.append(each.sample(50))
    assert_same_bits(*batches)
    with refused("cannot resume"):
        filled(19, 7)[1].load_state_dict(replay.state_dict())


def test_clearing_forgets_the_priorities():
    _, replay = filled(5)
    prioritize(replay, [2, 3, 4], [9.0] * 3)
    envs, new = filled(0)
    replay.clear(envs)
    replay.add(step := envs.random_step())
    new.add(step)
    assert_same_bits(replay.state_dict(), new.state_dict())
    assert shares(replay) == [1]


def test_no_operation_makes_anything_near_the_buffers_length():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if not (operation.is_view or operation._schema.is_mutable):
                self.size = max(
                    self.size, *(x.numel() for x in tree_leaves(result) if torch.is_tensor(x)), 0
                )
            return result

    envs, replay = filled(2, 1_000_000)
    with Largest() as largest:
        replay.add(envs.random_step())
        replay.set_priorities(replay.sample(8).ids, torch.rand(8))
    assert 0 < largest.size < 10_000


def test_a_million_atari_steps_and_their_priorities_fit_in_7_3_gb():
    envs = make_envs(Task("Pong-v5", "classic"), 2, seed=1)
    replay = PrioritizedReplay(envs, Layout(envs, 1_000_000, 3, (0,)), 0.9, torch.device("meta"))
    tensors = [x for x in vars(replay).values() if torch.is_tensor(x) and x._base is None]
    assert 7.05e9 < sum(tensor.nbytes for tensor in tensors) <= 7.3e9


def test_misuse_is_refused():
    _, replay = filled(3)
    for ids, priorities in [([0, 1], 1.0), ([0, 1], [[1.0], [1.0]]), ([0.5], [1])]:
        with refused("one priority for each"):
            prioritize(replay, ids, priorities)
    with refused("no complete transition"):
        filled(0)[1].sample(1)
    with refused("exponent"):
        filled(0, alpha=-1)
