"""Quantile regression, by which QR-DQN and IQN learn a return's distribution."""

from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from cleanrl_style.args import NOT_NEGATIVE

Kappa = Annotated[float, NOT_NEGATIVE]


def midpoints(n_quantiles: int) -> Tensor:
    """τ_i = (2i - 1) / 2N: the levels at which N quantiles are closest to their distribution."""
    return (torch.arange(n_quantiles) + 0.5) / n_quantiles


def quantile_loss(quantiles: Tensor, tau: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """Σ_i mean_j |τ_i - 1[u_ij < 0]| · Huber_κ(u_ij) / κ, where u_ij = targets_j - quantiles_i.

    [batch, N] quantiles at [N] or [batch, N] levels, and [batch, M] targets, to [batch] losses.
    At κ = 0 the last factor is |u_ij|.
    """
    own, other = torch.broadcast_tensors(quantiles[:, :, None], targets[:, None])
    weights = torch.where(other < own, 1 - tau[..., None], tau[..., None])
    distances = F.smooth_l1_loss(own, other, reduction="none", beta=kappa)  # Huber_κ / κ
    return (weights * distances).sum((1, 2)) / targets.shape[1]
