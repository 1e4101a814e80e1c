"""The last few turns of every environment, for an agent that learns from them and drops them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import staged
from cleanrl_style.compute.hardware import free_memory
from cleanrl_style.compute.uploads import Uploads
from cleanrl_style.replay import check_step
from cleanrl_style.wrappers.envs import Envs, Step
from cleanrl_style.wrappers.errors import UserError


class Rollout:
    """Columns of [turn, environment]. Keep it on the agent, and a run resumes in mid-rollout."""

    training_only = True  # no part of model.pt
    graph_state = ("obs",)  # `act` and `update` are given their tensors, and read no count of turns

    def __init__(self, args: BaseArgs, envs: Envs, turns: int, minibatches: int = 1) -> None:
        shape, seen = (turns, args.num_envs), envs.observations
        if minibatches > math.prod(shape):
            raise UserError(f"{math.prod(shape)} steps cannot make {minibatches} minibatches")
        nbytes = math.prod((*shape, *seen.shape)) * seen.dtype.itemsize
        if nbytes > free_memory():
            raise UserError(
                f"{turns:,} turns of --num-envs {args.num_envs} need {nbytes / 1e9:.1f} GB, and "
                f"{free_memory() / 1e9:.1f} GB is free"
            )
        self._gamma, self._minibatches, self._envs = args.gamma, minibatches, envs
        self._new_channels = seen.shape[0] // seen.stack
        self.obs = torch.empty(*shape, *seen.shape, dtype=getattr(torch, seen.dtype.name))
        kind = torch.int64 if envs.actions.n else torch.float32
        self.action = torch.zeros(*shape, *envs.actions.shape, dtype=kind)
        self._numbers = torch.zeros(turns, 4, args.num_envs)
        # `discount` is γ, or 0 after a termination. `goes_on` is 1 where the next turn is of the
        # same episode and rollout, else 0. `next_value` is of where the action led.
        self.reward, self.discount, self.goes_on, self.next_value = self._numbers.unbind(1)
        self.turn, self._uploads = 0, Uploads(together=self.obs.is_cuda and args.light_host)
        self._lengths: Any = None

    @property
    def full(self) -> bool:
        """The next `add` starts a new rollout."""
        return self.turn == len(self.obs)

    def clear(self, envs: Envs) -> None:
        """Forget every turn, and start again from where these environments are."""
        self._envs, self._lengths, self.turn = envs, None, 0

    @torch.no_grad()
    def add(
        self, obs: Tensor, value: Tensor, step: Step, value_of: Callable[[Tensor], Tensor]
    ) -> None:
        """The step taken from `obs`, which is worth `value`.

        `value_of` is asked only about observations that no later turn brings: the last of a
        rollout, and the last before a time limit.
        """
        lengths = self._envs.lengths
        check_step(step, self._envs, lengths - 1 if self._lengths is None else self._lengths)
        own = self.obs[0]
        if (obs.shape, obs.dtype, value.shape) != (own.shape, own.dtype, own.shape[:1]):
            raise UserError("rollout.add needs envs.obs as it was before the step, and its values")
        turn, device = self.turn % len(self.obs), self.obs.device
        self.turn, self._lengths = turn + 1, lengths.copy()
        if turn:
            waiting = self.next_value[turn - 1]
            waiting.copy_(value.where(self.goes_on[turn - 1] > 0, waiting))
        goes_on = ~step.done & (not self.full)
        numbers = step.reward, self._gamma * ~step.terminated, goes_on, np.zeros(len(obs))
        self.obs[turn] = obs
        self._uploads.write(self.action, turn, step.action[None])
        self._uploads.write(self._numbers, turn, np.array([numbers], np.float32))
        self._uploads.send()
        if (~goes_on & ~step.terminated).any():
            reached = staged(step.next_obs, device).to(device, non_blocking=True)
            self.next_value[turn] = value_of(reached)

    def minibatches(self, epochs: int, *columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """The observations, actions and these columns, in a new random order for each epoch."""
        if not self.full or any(column.shape[:2] != self.reward.shape for column in columns):
            raise UserError("minibatches needs a full rollout, and columns of [turn, environment]")
        flat = [column.flatten(0, 1) for column in (self.obs, self.action, *columns)]
        for _ in range(epochs):
            order = torch.randperm(len(flat[0]), device=self.obs.device)
            for rows in order.tensor_split(self._minibatches):
                yield tuple(column.index_select(0, rows) for column in flat)

    def state_dict(self) -> dict[str, Any]:
        """The turns so far. Of a stack that only moved on by a frame, it holds that frame."""
        turn, new = self.turn % len(self.obs), self._new_channels
        obs = self.obs[:turn]
        whole = torch.ones(obs.shape[:2], dtype=torch.bool, device=obs.device)
        whole[1:] = (obs[1:, :, :-new] != obs[:-1, :, new:]).flatten(2).any(2)
        parts = {"frames": obs[:, :, -new:], "older": obs[:, :, :-new][whole], "whole": whole}
        parts |= {"action": self.action[:turn], "numbers": self._numbers[:turn]}
        # A slice would be saved with all of the tensor behind it.
        return {name: part.to("cpu", copy=True) for name, part in parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.turn, self._lengths, new = len(state["frames"]), None, self._new_channels
        obs, whole = self.obs[: self.turn], state["whole"].to(self.obs.device)
        obs[:, :, -new:] = state["frames"]
        obs[:, :, :-new][whole] = state["older"].to(obs.device)
        for turn in range(1, self.turn):
            obs[turn, ~whole[turn], :-new] = obs[turn - 1, ~whole[turn], new:]
        self.action[: self.turn], self._numbers[: self.turn] = state["action"], state["numbers"]
