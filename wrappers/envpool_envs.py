"""EnvPool's tasks, and the two Atari protocols."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cleanrl_style.wrappers.actions import Actions
from cleanrl_style.wrappers.egl import INSTALL_EGL, load_egl
from cleanrl_style.wrappers.envs import Envs, Outcome
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.observations import Observations, is_shifted
from cleanrl_style.wrappers.tasks import JOINT_DISCRETE, Task

PROTOCOLS: dict[str | None, dict[str, Any]] = {
    "classic": {"episodic_life": True, "noop_max": 30, "use_fire_reset": True},
    # EnvPool needs one frame to have a picture at all, and crashes on noop_max=0.
    "sticky": {"repeat_action_probability": 0.25, "noop_max": 1, "use_fire_reset": False},
    None: {},
}


def envpool_spec(task: Task, **options: Any) -> Any:
    load_egl()
    import envpool

    warnings.filterwarnings("ignore", message=".*precision lowered")  # of EnvPool's own bounds
    try:
        return envpool.make_spec(JOINT_DISCRETE.get(task.env_id, task.env_id), **options)
    except ImportError as error:  # some families need a system library
        raise UserError(f"cannot make --env-id {task.env_id}: {error}") from error


class EnvPoolEnvs(Envs):
    def __init__(
        self,
        task: Task,
        seeds: list[int],
        actions: Callable[[Space[Any]], Actions],
        threads: int,
        render: bool,
    ) -> None:
        load_egl()
        import envpool
        from envpool.registration import registry

        super().__init__(task, len(seeds))
        env_id = JOINT_DISCRETE.get(task.env_id, task.env_id)
        options = dict(PROTOCOLS[task.protocol])
        if task.max_episode_steps:
            options["max_episode_steps"] = task.max_episode_steps
        spec = envpool_spec(task, **options)
        observation_space = spec.gymnasium_observation_space
        action_space = spec.gymnasium_action_space
        if spec.config.max_num_players != 1:
            raise UserError(f"{env_id} has several players, and these agents play alone")
        self._mujoco = registry.specs[env_id][0].startswith("envpool.mujoco")
        self._torques = None
        if task.env_id in JOINT_DISCRETE:
            self._torques = np.array(
                [*itertools.product((-1.0, 0, 1), repeat=action_space.shape[0])]
            )
            action_space = spaces.Discrete(len(self._torques))
        self.observations = Observations(observation_space, stack=4 if task.protocol else 1)
        self.actions = actions(action_space)
        limit = spec.config.max_episode_steps
        self.time_limit = limit if limit < np.iinfo(np.int32).max else None
        self._pool = envpool.make_gymnasium(
            env_id,
            num_envs=len(seeds),
            seed=seeds,
            num_threads=min(threads, len(seeds)),
            render_mode="rgb_array" if render else None,
            **options,
        )
        self.obs = self.observations.encode(self._pool.reset()[0])

    def _send(self, action: NDArray[Any]) -> None:
        self._action = action if self._torques is None else self._torques[action]
        self._pool.send(self._action, self.ids)

    def _recv(self) -> Outcome:
        raw_obs, reward, terminated, truncated, info = self._pool.recv()
        del info["players"]
        obs = next_obs = self.observations.encode(raw_obs)
        game_over = done = terminated | truncated
        if done.any():
            # EnvPool resets on the next step and ignores its action, so take that step now.
            # reset(ids) would restart the whole game after a lost life.
            obs = next_obs.copy()
            obs[done] = self.observations.encode(
                self._pool.step(self._action[done], self.ids[done])[0]
            )
            if self.task.protocol:
                # A game that ends on the time limit is reported as truncated only.
                ended = info["terminated"].astype(bool)
                terminated, game_over = terminated | ended, truncated | ended
                # One that ends in the no-ops after a lost life shows only in its refilled stack.
                for row in (done & ~game_over).nonzero()[0]:
                    game_over[row] = not is_shifted(next_obs[row], obs[row])
        # Some tasks, such as CliffWalking, ignore the time limit that they are given.
        if not self.task.protocol and (limit := self.task.max_episode_steps):
            overdue = ~done & (self.lengths + 1 >= limit)
            if overdue.any():
                obs = obs.copy()
                obs[overdue] = self.observations.encode(self._pool.reset(self.ids[overdue])[0])
                done, game_over = done | overdue, game_over | overdue
        return Outcome(reward.astype(np.float64), next_obs, terminated, done, obs, game_over, info)

    def render(self) -> NDArray[np.uint8]:
        if self._mujoco and (obstacle := load_egl()):
            raise RuntimeError(obstacle)
        try:
            picture: NDArray[np.uint8] = self._pool.render(self.ids[:1])[0]
        except RuntimeError as error:  # EGL without a driver, or a task that has no picture
            raise RuntimeError(f"{error}. {INSTALL_EGL}" if self._mujoco else error) from None
        return picture

    def close(self) -> None:
        self._pool.close()
