"""Training environments that remember every action, so that a run can be played back to resume.

A long run is cut into generations. In each, an environment gives way to a fresh one when its game
ends. So playback need not start at the run's first step.
"""

import zlib
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanrl_style.compute.device import staged
from cleanrl_style.digests import DIGEST_TURNS, Digest
from cleanrl_style.wrappers.envs import Envs, Episode, Step
from cleanrl_style.wrappers.errors import Diverged, UserError

# Stored runs resume exactly only with the values that they were made with.
GENERATION_STEPS = 1_000_000
FEWEST_GENERATION_TURNS = 8192  # a fresh emulator costs as much as a few hundred of its steps

Transform = Callable[[Step], Step]


class OtherSteps(Exception):
    """The stored actions led to other observations or rewards."""

    def __init__(self, cause: str, is_repeatable: bool) -> None:
        super().__init__(cause)
        self.is_repeatable = is_repeatable
        """These environments always repeat, so the actions are not theirs."""


class RecordedEnvs:
    """Tensors in and out, over the NumPy interface of `wrappers`."""

    def __init__(
        self, make: Callable[[int], Envs], device: torch.device, transform: Transform | None = None
    ) -> None:
        """`make` is given the number of restarts, which its seeds must depend on."""
        self._make, self._device, self.transform = make, device, transform
        self.divergence: Diverged | None = None
        """Raised inside the script's loop, where the run could not see it."""
        self._start(0)

    def restart(self, restarts: int) -> None:
        self.inner.close()
        self._start(restarts)

    def _start(self, restarts: int) -> None:
        self.restarts = restarts
        self.inner = envs = self._make(restarts)
        self.turns = 0
        self.episodes: list[Episode] = []
        """Those that the last turn ended."""
        self._actions = bytearray()
        self._digest = Digest(zlib.crc32(envs.obs.tobytes()))
        self._period = max(GENERATION_STEPS // envs.num_envs, FEWEST_GENERATION_TURNS)
        self._renewals: dict[int, list[int]] = {}  # the environments that were fresh at a turn
        self._generations = np.zeros(envs.num_envs, int)
        self._on_its_way: tuple[Tensor, torch.cuda.Event] | None = None

    @property
    def obs(self) -> Tensor:
        return staged(self.inner.obs, self._device).to(self._device, non_blocking=True)

    def send(self, action: Tensor) -> None:
        """Start a step of every environment. Learning may go on until `recv`."""
        if action.is_cuda and not self.inner.observations.is_image and self._on_its_way is None:
            # These steps are brief. So queue the GPU's updates first, and step while it makes them.
            self._on_its_way = action.to("cpu", non_blocking=True), torch.cuda.Event()
            self._on_its_way[1].record()
        else:
            self._send_what_waits()
            self._send(action)

    def _send_what_waits(self) -> None:
        if self._on_its_way:
            (action, arrival), self._on_its_way = self._on_its_way, None
            arrival.synchronize()
            self._send(action)

    def _send(self, action: Tensor) -> None:
        try:
            self.inner.send(action.numpy(force=True))
        except Diverged as error:
            self.divergence = error
            raise

    def recv(self) -> Step:
        self._send_what_waits()
        self._digest.settle()  # while the environments step
        step = self.inner.recv()
        self._actions += step.action.tobytes()
        self.turns += 1
        generation = self.turns // self._period if self.inner.is_renewable else 0
        if due := [end.env for end in step.episodes if self._generations[end.env] < generation]:
            self._renew(due)
        channels = step.next_obs.shape[1] // self.inner.observations.stack
        frames, starts = step.next_obs[:, -channels:], step.obs[step.done]
        self._digest.add(self.turns, frames, starts, step.reward, step.terminated, step.done)
        self.episodes = step.episodes
        return step if self.transform is None else self._transformed(step, self.transform)

    def _renew(self, rows: list[int]) -> None:
        self._renewals[self.turns] = rows
        self._generations[rows] = generation = self.turns // self._period
        self.inner.renew(rows, generation)

    def _transformed(self, step: Step, transform: Transform) -> Step:
        changed = transform(step)
        if not isinstance(changed, Step):
            raise UserError("a transform must return a Step, as step._replace(reward=...) does")
        if changed.obs is not step.obs or changed.next_obs is not step.next_obs:
            raise UserError(
                "a transform may not change observations, as acting and evaluation would not "
                "see that. Change them in the network, or in a wrapper of the environment"
            )
        return changed

    def state_dict(self) -> dict[str, Any]:
        actions = np.frombuffer(self._actions, self.inner.actions.dtype).copy()
        shape = (self.turns, self.inner.num_envs, *self.inner.actions.shape)
        return {
            "actions": torch.from_numpy(actions.reshape(shape)),
            "digests": [*self._digest.marks, self._digest.value],
            "restarts": self.restarts,
            "renewals": self._renewals,
            "envpool": version("envpool"),
        }

    def earliest_turn(self, state: dict[str, Any], turn: int) -> int:
        """Where playback must start, for every environment to be as it was at `turn`."""
        fresh_at = np.zeros(self.inner.num_envs, int)
        for then, rows in state.get("renewals", {}).items():
            fresh_at[rows if then <= turn else []] = then
        return int(fresh_at.min())

    def skip_to(self, state: dict[str, Any], turn: int) -> Iterator[None]:
        """Bring fresh environments to a multiple of DIGEST_TURNS, by as few steps as can be.

        Until its renewal an environment plays another game than it did, which nothing sees.
        """
        actions, renewals = state["actions"].numpy(), state["renewals"]
        for now in range(self.earliest_turn(state, turn), turn + 1):
            self.turns = now
            if now in renewals:
                self._renew(renewals[now])
            if now < turn:
                self.inner.step(actions[now])
                yield
        self._actions = bytearray(actions[:turn].tobytes())
        self._renewals = {then: rows for then, rows in renewals.items() if then <= turn}
        self._digest.skip_to(state["digests"], turn)

    def play_back(self, state: dict[str, Any]) -> Iterator[Step]:
        """Take the environments through the rest of a stored run's actions."""
        for action in state["actions"].numpy()[self.turns :]:
            self.inner.send(action)
            yield self.recv()
            if self.turns % DIGEST_TURNS == 0:
                self._check(state, state["digests"][len(self._digest.marks) - 1])
        self._check(state, state["digests"][-1])

    def _check(self, state: dict[str, Any], digest: int) -> None:
        if digest == self._digest.value:
            return
        then, now = state["envpool"], version("envpool")
        cause = (
            "the environment has changed, or draws random numbers that its seed does not fix"
            if self.inner.task.is_gymnasium
            else f"EnvPool {now} here plays differently from the run's EnvPool {then}"
        )
        raise OtherSteps(cause, is_repeatable=then == now and not self.inner.task.is_gymnasium)
