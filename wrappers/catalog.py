"""What EnvPool has: its ids, their families and specs, and which of them ignore their seed."""

import functools
import re
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import optree

from cleanrl_style.wrappers.egl import load_egl
from cleanrl_style.wrappers.errors import UserError

# Continuous tasks offered as one categorical over three torques a joint.
JOINT_DISCRETE = {"BipedalWalkerDiscrete-v3": "BipedalWalker-v3"}

# Ports that left out the random draws of some of their originals. Elsewhere, a task that no seed
# changes is deterministic by design, as are the MyoSuite tasks that the pattern names.
PARTLY_SEEDED = ("highway", "jumanji", "mujoco.myosuite")
DETERMINISTIC = re.compile("Fixed|LegWalk|MyoHand")
PROBE_SEEDS, PROBE_STEPS = [1, 2, 3, 4], 200


def import_envpool() -> Any:
    load_egl()
    import envpool  # takes over a second, which --help should not pay

    warnings.filterwarnings("ignore", message=".*precision lowered")  # of EnvPool's own bounds
    return envpool


def family(env_id: str) -> str:
    """Such as "atari", "box2d" or "mujoco.gym"."""
    specs = import_envpool().registration.registry.specs
    return str(specs[JOINT_DISCRETE.get(env_id, env_id)][0]).removeprefix("envpool.")


@functools.cache  # an Atari game's takes a seventh of a second
def envpool_spec(env_id: str) -> Any:
    return _made(import_envpool().make_spec, env_id)


def make_pool(env_id: str, seeds: list[int], **options: Any) -> Any:
    make = import_envpool().make_gymnasium
    pool = _made(make, env_id, num_envs=len(seeds), seed=seeds, **options)
    if pool.config["max_num_players"] != 1:
        raise UserError(f"{env_id} has several players, and these agents play alone")
    return pool


def _made(make: Callable[..., Any], env_id: str, **options: Any) -> Any:
    try:
        return make(JOINT_DISCRETE.get(env_id, env_id), **options)
    except (ImportError, RuntimeError) as error:  # a task may lack a system library or a file
        raise UserError(f"cannot make --env-id {env_id}: {error}") from error


@functools.cache
def ignores_its_seed(env_id: str) -> bool:
    """Whether a task that should be random plays out alike under several seeds."""
    if family(env_id) not in PARTLY_SEEDED or DETERMINISTIC.search(env_id):
        return False
    with closing(make_pool(env_id, PROBE_SEEDS, num_threads=1)) as pool:
        pool.action_space.seed(0)
        seen = pool.reset()[:1]
        for _ in range(PROBE_STEPS):
            if any((part != part[0]).any() for part in optree.tree_leaves(seen)):
                return False
            seen = pool.step(np.array([pool.action_space.sample()] * len(PROBE_SEEDS)))[:4]
    return True
