"""EnvPool's tasks."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.catalog import JOINT_DISCRETE, envpool_spec, family, make_pool
from cleanrl_style.wrappers.egl import INSTALL_EGL, load_egl, needs_egl
from cleanrl_style.wrappers.envs import Envs, Outcome, hashed_seeds
from cleanrl_style.wrappers.observations import Observations
from cleanrl_style.wrappers.pools import Pools
from cleanrl_style.wrappers.tasks import Task

PROTOCOLS: dict[str | None, dict[str, Any]] = {
    "classic": {"noop_max": 30, "use_fire_reset": True},
    # EnvPool needs one frame to have a picture at all, and crashes on noop_max=0.
    "sticky": {"repeat_action_probability": 0.25, "noop_max": 1, "use_fire_reset": False},
    None: {},
}
# Families whose time limit only counts steps. In others it may also set rewards or goals.
PLAIN_LIMITS = ("box2d", "classic_control", "mujoco.gym", "toy_text")


class EnvPoolEnvs(Envs):
    def __init__(
        self,
        task: Task,
        seeds: list[int],
        actions: Callable[[Space[Any]], Actions],
        threads: int,
        render: bool,
    ) -> None:
        super().__init__(task, len(seeds))
        options = task.keywords | PROTOCOLS[task.protocol]
        if task.protocol == "classic" and task.rules == 1:
            options["episodic_life"] = True
        # We count a given limit too, as some tasks, such as CliffWalking, ignore it.
        self._cut_at = options.get("max_episode_steps")
        if task.rules > 1 and family(task.env_id) in PLAIN_LIMITS:
            # EnvPool hides a true end that falls on its limit, so it must never reach that.
            self._cut_at = self._cut_at or _time_limit(envpool_spec(task.env_id))
            if self._cut_at:
                options["max_episode_steps"] = self._cut_at + 1
        self._make_pool = partial(
            make_pool,
            task.env_id,
            num_threads=min(threads, len(seeds)),
            render_mode="rgb_array" if render else None,
            **options,
        )
        self._pool = self._newest = self._make_pool(seeds=seeds)
        self._seeds, self._generation, self._homes = seeds, 0, [self._pool] * len(seeds)
        self.is_renewable = task.rules > 1
        spec = self._pool.spec
        self.time_limit = self._cut_at or _time_limit(spec)
        action_space = spec.gymnasium_action_space
        self._torques = None
        if task.env_id in JOINT_DISCRETE:
            self._torques = np.array(
                [*itertools.product((-1.0, 0, 1), repeat=action_space.shape[0])]
            )
            action_space = spaces.Discrete(len(self._torques))
        stack = 4 if task.protocol else 1
        self.observations = Observations(spec.gymnasium_observation_space, stack, task.rules)
        self.actions = actions(action_space)
        self._start()

    def _start(self) -> None:
        self.obs = self._reset(np.ones(self.num_envs, bool))

    def _reset(self, rows: NDArray[np.bool_]) -> NDArray[Any]:
        return self.observations.encode(self._pool.reset(self.ids[rows])[0])

    def renew(self, rows: list[int], generation: int) -> None:
        if generation != self._generation:
            seeds = [hashed_seeds([seed, generation], 1)[0] for seed in self._seeds]
            self._newest, self._generation = self._make_pool(seeds=seeds), generation
        for row in rows:
            self._homes[row] = self._newest  # a pool that all have left is freed
        have_arrived = all(home is self._newest for home in self._homes)
        self._pool = self._newest if have_arrived else Pools(self._homes)
        fresh = np.isin(self.ids, rows)
        self.obs[fresh], self.scores[fresh], self.lengths[fresh] = self._reset(fresh), 0, 0

    def _send(self, action: NDArray[Any]) -> None:
        self._action = action if self._torques is None else self._torques[action]
        self._pool.send(self._action, self.ids)

    def _recv(self) -> Outcome:
        raw_obs, reward, terminated, truncated, info = self._pool.recv()
        del info["players"]
        encode = self.observations.encode
        obs = next_obs = encode(raw_obs)
        done = ended = terminated | truncated
        if self._cut_at:
            done = ended | (self.lengths >= self._cut_at - 1)
        if done.any():
            obs = next_obs.copy()
            if ended.any():
                # EnvPool resets on the next step and ignores its action, so take that step now.
                obs[ended] = encode(self._pool.step(self._action[ended], self.ids[ended])[0])
            if (cut := done & ~ended).any():
                obs[cut] = self._reset(cut)
        return Outcome(reward.astype(np.float64), next_obs, terminated, done, obs, done, info)

    def render(self) -> NDArray[np.uint8]:
        through_egl = needs_egl() and family(self.task.env_id).startswith("mujoco")
        if through_egl and (obstacle := load_egl()):
            raise RuntimeError(obstacle)
        try:
            picture: NDArray[np.uint8] = self._pool.render(self.ids[:1])[0]
        except RuntimeError as error:  # EGL without a driver, or a task that has no picture
            raise RuntimeError(f"{error}. {INSTALL_EGL}" if through_egl else error) from None
        return picture

    def close(self) -> None:
        self._pool.close()


def _time_limit(spec: Any) -> int | None:
    limit: int = spec.config.max_episode_steps
    return limit if limit < np.iinfo(np.int32).max else None
