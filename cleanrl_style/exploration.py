"""Epsilon-greedy exploration."""

import torch
from torch import Tensor

# As in the C51 paper. Without it a deterministic game is replayed, or waits for FIRE for ever.
EVALUATION_EPSILON = 0.001


def linear_schedule(start: float, end: float, duration: float, steps: Tensor) -> Tensor:
    return torch.where(steps < duration, start + (end - start) * (steps / duration), end)


def epsilon_greedy(q_values: Tensor, epsilon: Tensor | float) -> Tensor:
    """Each row explores on its own draw."""
    batch, n_actions = q_values.shape
    explores = torch.rand(batch, device=q_values.device) < epsilon
    random_actions = torch.randint(n_actions, (batch,), device=q_values.device)
    return torch.where(explores, random_actions, q_values.argmax(1))
