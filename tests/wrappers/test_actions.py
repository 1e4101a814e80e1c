import numpy as np
import pytest
from gymnasium import spaces
from support import refused

from cleanrl_style.wrappers.actions import Buckets, Choice, Continuous, categorical

BOX = spaces.Box(np.float32([-0.4, 0]), np.float32([0.4, 10]))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, 4], r"lie in \[0, 3\]"),
        ([-1, 0], r"lie in \[0, 3\]"),
        ([0, 256], r"lie in \[0, 3\]"),
        ([0.0, 1.0], "integers"),
        ([0], "shape"),
        ([0, 1, 2], "shape"),
        ([[0], [1]], "shape"),
    ],
)
def test_bad_discrete_actions_are_refused(action, message):
    with refused(message):
        Choice(spaces.Discrete(4)).decode(np.array(action), num_envs=2)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "non-finite"), (1.01, "lie in")])
def test_bad_continuous_actions_are_refused(value, message):
    with refused(message):
        Continuous(BOX).decode(np.array([[0, value]]), num_envs=1)


@pytest.mark.parametrize("n", [1, 256, 257, 70_000])
def test_the_last_choice_survives_the_stored_type(n):
    choice = Choice(spaces.Discrete(n, start=-5))
    assert choice.decode(np.array([0, n - 1]), 2).tolist() == [-5, n - 6]


def test_continuous_actions_stretch_to_each_dimensions_bounds():
    decoded = Continuous(BOX).decode(np.array([[-1.0, -1], [0, 0.5], [1, 1]]), 3)
    np.testing.assert_array_equal(decoded, np.float32([[-0.4, 0], [0, 7.5], [0.4, 10]]))


def test_buckets_include_both_bounds():
    decoded = Buckets(BOX, 5).decode(np.array([[0, 4], [2, 1]]), 2)
    np.testing.assert_array_equal(decoded, np.float32([[-0.4, 10], [0, 2.5]]))


def test_a_discrete_space_is_one_categorical_dimension():
    actions = categorical(spaces.Discrete(3), n_bins=11)
    assert (actions.shape, actions.n) == ((1,), 3)
    assert actions.decode(np.array([[2], [0]]), 2).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("kind", "space", "message"),
    [
        (Choice, BOX, "needs discrete"),
        (Choice, spaces.MultiDiscrete([2, 2]), "needs discrete"),
        (Continuous, spaces.Discrete(2), "needs continuous"),
        (Continuous, spaces.Box(0, 3, (1,), np.int64), "needs continuous"),
        (Continuous, spaces.Box(-np.inf, np.inf, (1,)), "finite bounds"),
    ],
)
def test_the_wrong_kind_of_space_is_refused(kind, space, message):
    with refused(message):
        kind(space)
