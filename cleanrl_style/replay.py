"""Replay that stores each frame once, and returns exactly the stacks that the agent saw.

Frames go into one ring, numbered in the order of arrival. A transition is a row in a second ring,
and names the frames of its two observations. A turn (a step of every environment) adds a row for
each. The rows whose n-step return is complete and whose frames are still there form one unbroken
window, so sampling is one uniform draw and a few gathers, with no rejection.
"""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map_only

from cleanrl_style.compute.uploads import Uploads
from cleanrl_style.digests import Digest
from cleanrl_style.wrappers.envs import Envs, Step
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.observations import is_shifted

# An episode has one more frame than it has transitions. This much is set aside for those frames;
# where short episodes use it up, the oldest transitions leave a little early.
SPARE_FRAME_BYTES = 80_000_000
GLIMPSE = 97  # checks look at one pixel in this many
LARGEST_REWARD = float(np.finfo(np.float32).max)

T = TypeVar("T")


class Batch(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum of n rewards, or of fewer where the episode ended."""
    discount: Tensor
    """What `next_obs` is worth: γ to the number of those rewards, or 0 after a termination."""
    next_obs: Tensor
    extra: Tensor
    """What was added with the action."""


class Layout:
    """The arrays that a replay buffer needs, known before any is allocated."""

    def __init__(
        self, envs: Envs, capacity: int, n_step: int, extra_shape: tuple[int, ...]
    ) -> None:
        seen, num_envs = envs.observations, envs.num_envs
        self.capacity, self.n_step = capacity, n_step
        frame_shape = (seen.shape[0] // seen.stack, *seen.shape[1:])
        spare = min(capacity, SPARE_FRAME_BYTES // (math.prod(frame_shape) * seen.dtype.itemsize))
        n_frames = capacity + spare + 2 * num_envs * (n_step + seen.stack + 1)
        n_rows = (math.ceil(capacity / num_envs) + n_step) * num_envs
        self.arrays: dict[str, tuple[tuple[int, ...], Any]] = {
            "frames": ((n_frames, *frame_shape), seen.dtype),
            "frame_slots": ((n_rows, 2, seen.stack), np.int32 if n_frames < 2**31 else np.int64),
            "actions": ((n_rows, *envs.actions.shape), np.int64 if envs.actions.n else np.float32),
            "returns": ((n_rows, 2), np.float32),
            "extras": ((n_rows, *extra_shape), np.float32),
        }
        self.nbytes = sum(
            math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.arrays.values()
        )

    def allocate(self, name: str, device: torch.device) -> Tensor:
        shape, dtype = self.arrays[name]
        if device.type == "cpu":  # NumPy asks for huge pages, and touches none until it is used
            return torch.from_numpy(np.zeros(shape, dtype))
        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=device)


class Replay:
    """Uniform sampling. Transitions are numbered from 0 as they arrive, and keep those ids."""

    training_only = True  # no part of model.pt
    graphed: tuple[str, ...] = ("sample",)
    """Methods that a CUDA graph may replay, as they use no Python value that changes. A subclass
    does not inherit this: it names its own, or runs its Python every time."""

    def __init__(self, envs: Envs, layout: Layout, gamma: float, device: torch.device) -> None:
        self.capacity, self.n_step, self.gamma = layout.capacity, layout.n_step, gamma
        self._layout = layout  # which holds the run's claim on memory
        self.device = device
        self.frames = layout.allocate("frames", device)
        self.frame_slots = layout.allocate("frame_slots", device)
        self.actions = layout.allocate("actions", device)
        self.returns = layout.allocate("returns", device)
        self.extras = layout.allocate("extras", device)
        self.n_rows = len(self.actions)
        """No two transitions in the buffer have the same `id % n_rows`."""
        self.window = torch.zeros(2, dtype=torch.int64, device=device)
        """The first of `ids` and their number, where a CUDA graph can read them."""
        self._num_envs, self._obs_shape = envs.num_envs, envs.observations.shape
        self._stack = envs.observations.stack
        self._n_frames, self._n_turns = len(self.frames), self.n_rows // self._num_envs
        self.uploads = Uploads()
        Replay.clear(self, envs)  # a subclass has yet to make its own state

    def clear(self, envs: Envs) -> None:
        """Forget every transition, and start again from where these environments are."""
        self.ids = range(0)
        """Of the transitions that can be fetched, oldest first."""
        self.window.zero_()
        self._envs, self._lengths = envs, envs.lengths.copy()
        self._frames_added = self._turns_added = self._oldest_turn = 0
        self._digest = Digest()  # of what was added, which a fork may have edited
        self._oldest_frames = np.zeros(self._n_turns, np.int64)  # that each turn's rows name
        # The last n turns, whose returns are still being summed.
        pending = (self.n_step, self._num_envs)
        self._open = np.zeros(pending, bool)
        self._pending_returns = np.zeros((*pending, 2))
        self._pending_frames = np.zeros((*pending, 2, self._stack), np.int64)
        self._current = np.array([self._store_start(obs) for obs in self._as_stacks(envs.obs)])
        self.uploads.send()

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, step: Step, extra: Tensor | None = None) -> None:
        check_step(step, self._envs, self._lengths)
        turn, rows = self._turns_added, self._rows(self._turns_added)
        if isinstance(extra, Tensor) and extra.shape == self.extras[rows].shape:
            self.extras[rows].copy_(extra.detach())
        elif extra is not None or self.extras.numel():
            raise UserError(
                f"replay.add needs an extra of the agent's extra_shape, {(*self.extras.shape[1:],)}"
            )
        self.uploads.write(self.actions, rows.start, step.action)
        self._oldest_frames[turn % self._n_turns] = self._current.min()
        glimpse = step.next_obs.ravel()[:: GLIMPSE if self._stack > 1 else 1]
        self._digest.add(turn + 1, step.action, step.reward, step.terminated, step.done, glimpse)

        reached = self._as_stacks(step.next_obs)
        following = np.concatenate([self._current[:, 1:], self._store(reached[:, -1])[:, None]], 1)
        self._extend_returns(turn, step, following)
        self._current = following
        for env in step.done.nonzero()[0]:
            start = self._as_stacks(step.obs)[env]
            if is_shifted(reached[env], start):  # a lost life does not clear the stack
                self._current[env] = [*following[env, 1:], *self._store(start[-1:])]
            else:
                self._current[env] = self._store_start(start)
        self._turns_added += 1
        self._lengths[:] = self._envs.lengths
        self._move_window()
        self.uploads.send()

    def sample(self, batch_size: int) -> Batch:
        ids = self.sample_ids(batch_size)
        # Only a subclass's ids need checking.
        return self._gather(ids) if type(self) is Replay else self.fetch(ids)

    def sample_ids(self, batch_size: int) -> Tensor:
        """Uniform, with replacement."""
        self.check_not_empty()
        draws = torch.randint(2**62, (batch_size,), device=self.device)
        return self.window[0] + draws % self.window[1]

    def check_not_empty(self) -> None:
        if not self.ids:
            raise UserError("the replay buffer has no complete transition to sample yet")

    def holds(self, ids: Tensor) -> Tensor:
        """Which of these transitions are complete, and have not left."""
        ages = ids.to(self.device) - self.window[0]
        return ((ages >= 0) & (ages < self.window[1])).to(ids.device)

    def fetch(self, ids: Tensor) -> Batch:
        """These transitions, on the device of `ids`."""
        if ids.ndim != 1 or ids.dtype != torch.int64:
            raise UserError(f"ids must be a vector of int64, not {ids.dtype} {(*ids.shape,)}")
        own = ids.to(self.device)
        held, batch = self.holds(own), self._gather(own)
        if held.is_cpu and not held.all():
            raise UserError(f"replay holds the ids in {self.ids}, and not {int(own[~held][0])}")
        # A GPU would have to wait to tell. There the reward is NaN, which stops the run.
        batch = batch._replace(reward=batch.reward / held * held)
        return batch if own is ids else _delivered(batch, ids.device)

    def deliver_to(self, device: torch.device) -> None:
        """For a GPU that cannot hold the buffer: whatever `sample` returns is sent there."""
        sample = self.sample
        self.sample = lambda *inputs, **named: _delivered(sample(*inputs, **named), device)  # type: ignore[method-assign]

    def state_dict(self) -> dict[str, Any]:
        """Only what playing the actions back does not bring: the extra column."""
        used = self.extras[: self._turns_added * self._num_envs]
        # A slice would be saved with all of the tensor behind it.
        state = {"extras": torch.from_numpy(used.numpy(force=True)), "digest": self._digest.value}
        # From a little before the oldest transition, its frames and its leaving are the same.
        first_turn = self._oldest_turn - self._stack - 1
        return state | {"digests": self._digest.marks, "first_turn": first_turn}

    def skip_to(self, state: dict[str, Any], turn: int) -> None:
        """Let playback add from this turn on, at which the environments now are."""
        self._turns_added = self._oldest_turn = turn
        self.ids = range(turn * self._num_envs, turn * self._num_envs)
        self._digest.skip_to(state["digests"], turn)
        self._lengths = self._envs.lengths.copy()
        self._current = np.array([self._store(obs) for obs in self._as_stacks(self._envs.obs)])
        self.uploads.send()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call once the steps have been added again."""
        if state["digest"] not in (0, self._digest.value):  # 0: a fork keeps a buffer of its own
            raise UserError(
                "cannot resume: the script edits or skips steps before replay.add, so its buffer "
                "cannot be rebuilt. Make such changes in update. The folder is untouched"
            )
        self.extras[: len(state["extras"])] = state["extras"]

    def _gather(self, ids: Tensor) -> Batch:
        rows = ids % self.n_rows
        slots = self.frame_slots.index_select(0, rows).transpose(0, 1).flatten()
        obs, next_obs = self.frames.index_select(0, slots).view(2, len(rows), *self._obs_shape)
        reward, discount = self.returns.index_select(0, rows).unbind(1)
        action, extra = self.actions.index_select(0, rows), self.extras.index_select(0, rows)
        return Batch(obs, action, reward, discount, next_obs, extra)

    def _extend_returns(self, turn: int, step: Step, following: NDArray[np.int64]) -> None:
        newest, oldest = turn % self.n_step, (turn + 1) % self.n_step
        self._open[newest], self._pending_returns[newest] = True, (0, 1)
        self._pending_frames[newest, :, 0] = self._current
        reward, discount = self._pending_returns[..., 0], self._pending_returns[..., 1]
        np.add(reward, discount * step.reward, out=reward, where=self._open)
        np.multiply(discount, self.gamma * ~step.terminated, out=discount, where=self._open)
        np.copyto(self._pending_frames[:, :, 1], following, where=self._open[..., None])
        self._open &= ~step.done
        if turn + 1 >= self.n_step:
            row = self._rows(turn + 1 - self.n_step).start
            self.uploads.write(self.frame_slots, row, self._pending_frames[oldest] % self._n_frames)
            self.uploads.write(self.returns, row, self._pending_returns[oldest].astype(np.float32))

    def _move_window(self) -> None:
        end = max(0, self._turns_added + 1 - self.n_step) * self._num_envs
        self._oldest_turn = max(self._oldest_turn, (end - self.capacity) // self._num_envs)
        first_kept_frame = self._frames_added - self._n_frames
        while self._oldest_frames[self._oldest_turn % self._n_turns] < first_kept_frame:
            self._oldest_turn += 1
        self.ids = range(max(end - self.capacity, self._oldest_turn * self._num_envs), end)
        self.uploads.write(self.window, 0, np.array([self.ids.start, len(self.ids)]))

    def _store_start(self, stack: NDArray[Any]) -> NDArray[np.int64]:
        if (stack != stack[-1]).any():
            raise UserError("an episode began with a stack that is neither refilled nor shifted")
        return self._store(stack[-1:]).repeat(self._stack)

    def _store(self, frames: NDArray[Any]) -> NDArray[np.int64]:
        first = self._frames_added
        slot = first % self._n_frames
        room = self._n_frames - slot
        self.uploads.write(self.frames, slot, frames[:room])
        if len(frames) > room:
            self.uploads.write(self.frames, 0, frames[room:])
        self._frames_added += len(frames)
        return np.arange(first, self._frames_added)

    def _as_stacks(self, obs: NDArray[Any]) -> NDArray[Any]:
        return obs.reshape(len(obs), self._stack, *self.frames.shape[1:])

    def _rows(self, turn: int) -> slice:
        first = turn % self._n_turns * self._num_envs
        return slice(first, first + self._num_envs)


def _delivered(tensors: T, device: torch.device) -> T:
    """Through pinned memory, so that the host does not wait for the GPU."""

    def send(tensor: Tensor) -> Tensor:
        pinned = tensor.is_cpu and device.type == "cuda"
        source = tensor.contiguous().pin_memory() if pinned else tensor
        return source.to(device, non_blocking=pinned)

    sent: T = tree_map_only(Tensor, send, tensors)
    return sent


def check_step(step: Step, envs: Envs, lengths: NDArray[np.int64]) -> None:
    """Refuse what is not the step after the last one stored, at which games had these lengths."""
    if not isinstance(step, Step):
        raise UserError(f"add takes the Step that envs.recv() returns, not a {type(step).__name__}")
    rows, seen = (len(lengths),), envs.obs.shape
    shapes = {"action": rows + envs.actions.shape, "obs": seen, "next_obs": seen}
    for name, shape in (shapes | {"reward": rows, "terminated": rows, "done": rows}).items():
        value = getattr(step, name)
        if not isinstance(value, np.ndarray) or value.shape != shape:
            raise UserError(f"step.{name} must be a NumPy array of shape {shape}")
    if not np.abs(step.reward).max() <= LARGEST_REWARD:
        raise UserError("step.reward must be finite in float32, and this one is not")
    if not step.terminated.dtype == step.done.dtype == bool or (step.terminated > step.done).any():
        raise UserError("step.terminated and step.done are booleans, and what terminates is done")
    if ((envs.lengths != lengths + 1) & (envs.lengths != 0)).any():
        raise UserError("add must be given every step once, in the turn that took it")
    if _differ(step.obs, envs.obs).any() or (_differ(step.next_obs, envs.obs) > step.done).any():
        raise UserError(
            "a step's observations must be those that the agent acts on. Change them in the "
            "network, or in a wrapper of the environment"
        )


def _differ(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """For each environment. Images are compared at some of their pixels."""
    if first is second or first.dtype != second.dtype:
        return np.full(len(first), first is not second)
    stride = GLIMPSE if first.ndim > 2 and first[0].size > GLIMPSE**2 else 1
    one, other = (obs.reshape(len(obs), -1)[:, ::stride] for obs in (first, second))
    differ: NDArray[np.bool_] = (one != other).any(1)
    return differ
