import itertools

import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from playing import play
from support import refused

from cleanrl_style.wrappers.actions import Continuous
from cleanrl_style.wrappers.catalog import make_pool
from cleanrl_style.wrappers.make import Stream, env_seeds, has_images, make_envs
from cleanrl_style.wrappers.tasks import Task

PIXELS = np.random.default_rng(0).integers(256, size=(6, 40, 36), dtype=np.uint8)
RGB = PIXELS[:3].transpose(1, 2, 0)
NAMES = (f"Showing{number}" for number in itertools.count())


def space_of(shown, high):
    if isinstance(shown, dict):
        return spaces.Dict({key: space_of(entry, high) for key, entry in shown.items()})
    if isinstance(shown, tuple):
        return spaces.Tuple(space_of(entry, high) for entry in shown)
    return spaces.Box(0, high, shown.shape, shown.dtype)


def showing(shown, high=255, rules=2):
    name = next(NAMES)
    toy_envs.register(name, toy_envs.Showing, 1, space=space_of(shown, high), shown=shown)
    return Task(f"toy_envs:{name}-v0", rules=rules)


@pytest.mark.parametrize(
    ("shown", "high", "seen"),
    [
        (RGB, 255, PIXELS[:3]),
        (PIXELS[0], 255, PIXELS[:1]),
        (PIXELS.reshape(2, 3, 40, 36).transpose(0, 2, 3, 1), 255, PIXELS),
        (PIXELS.reshape(2, 3, 40, 36), 255, PIXELS),
        (PIXELS[..., None], 255, PIXELS),
        ({"image": RGB}, 255, PIXELS[:3]),
        ({"a": {"colour": RGB}, "b": (PIXELS[3], PIXELS[4:])}, 255, PIXELS),
        ((RGB / 255).astype(np.float32), 1, PIXELS[:3]),
        ((PIXELS / 255).astype(np.float16), 1, PIXELS),
        (PIXELS[0].astype(np.int64), 255, PIXELS[:1]),
        (PIXELS > 127, 1, 255 * (PIXELS > 127)),
    ],
)
def test_images_come_as_bytes_with_channels_first(shown, high, seen):
    task = showing(shown, high)
    envs = make_envs(task, 2, seed=1)
    assert has_images(task) and str(envs.observations) == f"{len(seen)}×40×36 images"
    step = envs.step(np.array([0, 1]))
    assert step.obs.dtype == np.uint8 and step.obs.flags.c_contiguous
    np.testing.assert_array_equal([*step.obs, *step.next_obs], [seen] * 4)


def test_gymnasiums_frame_stack_over_rgb_is_an_image():
    envs = make_envs(Task("toy_envs:StackedPictures-v0"), 1, seed=1)
    first, second = envs.obs[0], envs.step(np.array([0])).obs[0]
    assert first.shape == (12, 42, 39) and (first[3:] == second[:-3]).all()


@pytest.mark.parametrize(
    ("shown", "high", "rules"),
    [
        (PIXELS[0, :19, :19], 255, 2),  # a board
        (PIXELS[:4, 0], 255, 2),  # a stack of RAM
        (PIXELS[0] / 3, 1000, 2),  # a table
        ({"grid": RGB[:7, :7]}, 255, 2),
        (PIXELS[0], 255, 1),
        (PIXELS.reshape(2, 3, 40, 36), 255, 1),
        ({"image": RGB}, 255, 1),
    ],
)
def test_what_stays_a_vector(shown, high, rules):
    task = showing(shown, high, rules)
    flat = spaces.flatten(space_of(shown, high), shown).astype(np.float32)
    envs = make_envs(task, 1, seed=1)
    assert not has_images(task) and str(envs.observations) == f"vectors of {flat.size}"
    np.testing.assert_array_equal(envs.obs[0], flat)


@pytest.mark.parametrize(
    ("shown", "high", "message"),
    [
        ({"image": RGB, "speed": np.ones(2)}, 255, r"images \(image\) with other entries \(speed"),
        ({"far": RGB, "near": RGB[:33]}, 255, "far, near must have one size"),
        (RGB / 256, 1, "256 levels"),
        (RGB / 1, 1, "256 levels"),
        (RGB / 1, 1000, r"\[0, 255\] or \[0, 1\]"),
    ],
)
def test_an_image_that_would_lose_something_is_refused(shown, high, message):
    with refused(message):
        make_envs(showing(shown, high), 1, seed=1)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Taxi-v3", "toy_envs:Chain-v0"])
def test_discrete_observations_are_one_hot(env_id):
    for step in play(make_envs(Task(env_id), 4, seed=1), 50):
        assert step.obs.dtype == np.float32 and (step.obs.sum(1) == 1).all()


def test_dictionaries_are_flattened_and_actions_keep_their_offset():
    step = make_envs(Task("toy_envs:Echo-v0"), 2, seed=1).step(np.array([0, 2]))
    assert step.obs.tolist() == [[-1, 0, 1], [1, 0, 1]]


@pytest.mark.parametrize("env_id", ["MiniGrid-DoorKey-5x5-v0", "Maze-v0", "CartpoleSwingup-v1"])
def test_envpools_dictionaries_are_flattened_as_gymnasium_would(env_id):
    kind = {"actions": Continuous} if "Swingup" in env_id else {}
    envs = make_envs(Task(env_id, None, 3), 1, seed=1, **kind)
    pool = make_pool(env_id, env_seeds(1, Stream.TRAINING, 1))
    flat = spaces.flatten(pool.observation_space, pool.reset()[0])
    np.testing.assert_array_equal(envs.obs[0], flat.astype(np.float32))
    steps = list(play(envs, 3))
    assert steps[-1].done and steps[-1].obs.shape == (1, flat.size)
