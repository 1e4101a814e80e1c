"""Training environments that remember every action, so that a run can be played back to resume."""

import zlib
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanrl_style.compute.device import staged
from cleanrl_style.wrappers.envs import Envs, Episode, Step
from cleanrl_style.wrappers.errors import UserError

DIGEST_TURNS = 256  # a playback that went wrong is noticed within this many turns


class RecordedEnvs:
    """Tensors in and out, over the NumPy interface of `wrappers`."""

    def __init__(self, envs: Envs, device: torch.device) -> None:
        self.inner, self._device = envs, device
        self.turns = 0
        self.episodes: list[Episode] = []
        """Those that the last turn ended."""
        self._actions = bytearray()
        self._digest = zlib.crc32(envs.obs.tobytes())
        self._digests: list[int] = []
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
            self.inner.send(action.numpy(force=True))

    def _send_what_waits(self) -> None:
        if self._on_its_way:
            (action, arrival), self._on_its_way = self._on_its_way, None
            arrival.synchronize()
            self.inner.send(action.numpy(force=True))

    def recv(self) -> Step:
        self._send_what_waits()
        step = self.inner.recv()
        self._actions += step.action.tobytes()
        channels = step.next_obs.shape[1] // self.inner.observations.stack
        frames, starts = step.next_obs[:, -channels:], step.obs[step.done]
        for part in (frames, starts, step.reward, step.terminated, step.done):
            self._digest = zlib.crc32(part.tobytes(), self._digest)
        self.turns += 1
        if self.turns % DIGEST_TURNS == 0:
            self._digests.append(self._digest)
        self.episodes = step.episodes
        return step

    def state_dict(self) -> dict[str, Any]:
        actions = np.frombuffer(self._actions, self.inner.actions.dtype).copy()
        shape = (self.turns, self.inner.num_envs, *self.inner.actions.shape)
        return {
            "actions": torch.from_numpy(actions.reshape(shape)),
            "digests": [*self._digests, self._digest],
            "envpool": version("envpool"),
        }

    def play_back(self, state: dict[str, Any]) -> Iterator[Step]:
        """Take fresh environments through a stored run's actions."""
        for action in state["actions"].numpy():
            self.inner.send(action)
            yield self.recv()
            if self.turns % DIGEST_TURNS == 0:
                self._check(state, state["digests"][len(self._digests) - 1])
        self._check(state, state["digests"][-1])

    def _check(self, state: dict[str, Any], digest: int) -> None:
        if digest == self._digest:
            return
        cause = (
            "the environment has changed, or draws random numbers that its seed does not fix"
            if self.inner.task.is_gymnasium
            else f"another EnvPool version or build (it was {state['envpool']}, "
            f"and is {version('envpool')})"
        )
        raise UserError(
            f"cannot resume: by step {self.turns * self.inner.num_envs:,} the same actions gave "
            f"other observations. Likely cause: {cause}. The folder is untouched, and its model "
            "still evaluates"
        )
