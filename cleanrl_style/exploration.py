"""Epsilon-greedy exploration."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cleanrl_style.wrappers.errors import UserError

# As in the C51 paper. Without it a deterministic game is replayed, or waits for FIRE for ever.
EVALUATION_EPSILON = 0.001


def linear_schedule(start: float, end: float, duration: float, steps: Tensor) -> Tensor:
    return torch.where(steps < duration, start + (end - start) * (steps / duration), end)


def epsilon_schedule(args: Any) -> Callable[[Tensor], Tensor]:
    """From steps to epsilon, by the flags of a script's exploration."""
    first, duration = 0, args.exploration_fraction * args.total_timesteps
    if args.exploration_steps:
        if "exploration_fraction" not in args.left_out:
            raise UserError("--exploration-fraction counts only with --exploration-steps 0")
        first, duration = args.learning_starts, args.exploration_steps
    schedule = partial(linear_schedule, args.start_e, args.end_e, duration)
    return (lambda steps: schedule((steps - first).clamp(min=0))) if first else schedule


def epsilon_greedy(q_values: Tensor, epsilon: Tensor | float) -> Tensor:
    """Each row explores on its own draw."""
    batch, n_actions = q_values.shape
    explores = torch.rand(batch, device=q_values.device) < epsilon
    random_actions = torch.randint(n_actions, (batch,), device=q_values.device)
    return torch.where(explores, random_actions, q_values.argmax(1))
