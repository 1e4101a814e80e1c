"""EnvPool's Atari games, with every point counted.

EnvPool drops what is scored while it resets, so its own episodic lives stay off. After a lost life
we take one ordinary step to serve, and its points go to the step that lost the life.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleanrl_style.wrappers.envpool_envs import EnvPoolEnvs
from cleanrl_style.wrappers.envs import Outcome
from cleanrl_style.wrappers.games import OPENING_SCORES, serve, without_rollover
from cleanrl_style.wrappers.observations import is_shifted


class AtariEnvs(EnvPoolEnvs):
    _helper: ThreadPoolExecutor | None = None

    def _start(self) -> None:
        task = self.task
        self._opening_score = OPENING_SCORES.get(task.env_id) if task.rules > 1 else None
        self._unpaid = np.zeros(self.num_envs)  # by id: what the next step pays for the opening
        self._lives = np.zeros(self.num_envs, np.int32)
        super()._start()

    def _reset(self, rows: NDArray[np.bool_]) -> NDArray[Any]:
        obs, info = self._pool.reset(self.ids[rows])
        self._open(rows, info)
        return np.asarray(obs)

    def finish_steps_in_background(self) -> None:
        self._helper = ThreadPoolExecutor(1)

    def _send(self, action: NDArray[Any]) -> None:
        super()._send(action)
        if self._helper:
            self._outcome = self._helper.submit(self._finish_step)

    def _recv(self) -> Outcome:
        return self._outcome.result() if self._helper else self._finish_step()

    def close(self) -> None:
        if self._helper:
            self._helper.shutdown()
        super().close()

    def _finish_step(self) -> Outcome:
        """It may run beside the script, so it changes nothing that a script can see."""
        next_obs, reward, terminated, truncated, info = self._pool.recv()
        del info["players"]
        obs, reward = next_obs, self._points(reward)
        if self._opening_score:
            reward += self._unpaid[self.ids]
            self._unpaid[:] = 0
        done = game_over = terminated | truncated
        if self.task.protocol == "classic":
            before, self._lives = self._lives, info["lives"].copy()
            done = done | (self._lives < before)
        if done.any():
            # A game that ends on the time limit is reported as truncated only.
            obs, ended = next_obs.copy(), info["terminated"].astype(bool)
            terminated, game_over = terminated | ended, truncated | ended
            # Some games count their last life as none, and play on.
            lost = done & ~game_over & (self._lives > 0)
            terminated, done = terminated | lost, game_over | lost
            if lost.any():
                obs[lost], points, game_over[lost] = self._serve(lost)
                reward[lost] += points
            if game_over.any():
                # EnvPool resets on the next step and ignores its action, so take that step now.
                obs[game_over], *_, start = self._pool.step(
                    self._action[game_over], self.ids[game_over]
                )
                self._open(game_over, start)
            if self.task.rules == 1:  # EnvPool served, and restarted any game that ended meanwhile
                for row in lost.nonzero()[0]:
                    game_over[row] = not is_shifted(next_obs[row], obs[row])
        return Outcome(reward, next_obs, terminated, done, obs, game_over, info)

    def _serve(self, rows: NDArray[np.bool_]) -> tuple[NDArray[Any], ...]:
        """The next life's first stack, the points scored on the way, and whether the game ended."""
        action = serve(self.task.env_id, self._pool.config["full_action_space"])
        ids = self.ids[rows]
        obs, reward, terminated, truncated, info = self._pool.step(np.full_like(ids, action), ids)
        self._lives[rows] = info["lives"]
        return obs, self._points(reward), terminated | truncated

    def _open(self, rows: NDArray[np.bool_], info: dict[str, NDArray[Any]]) -> None:
        self._lives[rows] = info["lives"]
        if self._opening_score:
            self._unpaid[self.ids[rows]] = self._opening_score(info["ram"])

    def _points(self, reward: NDArray[np.float32]) -> NDArray[np.float64]:
        points = reward.astype(np.float64)
        return without_rollover(self.task.env_id, points) if self.task.rules > 1 else points

    def keep(self, rows: NDArray[np.bool_]) -> None:
        super().keep(rows)
        self._lives = self._lives[rows]
