"""Categorical return distributions: their atoms, and the projection onto them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cleanrl_style.networks import of_action
from cleanrl_style.priorities import WeightedBatch
from cleanrl_style.replay import Batch
from cleanrl_style.wrappers.errors import UserError

MAX_DENSE_PAIRS = 2**24
ROUNDING = 1e-5  # of the atoms' range. A return of exactly --v-max may be computed just past it


def even_atoms(n_atoms: int, v_min: float, v_max: float) -> Tensor:
    if n_atoms < 2:
        raise UserError(f"--n-atoms must be 2 or more, not {n_atoms}")
    if v_min >= v_max:
        raise UserError(f"--v-min ({v_min}) must be below --v-max ({v_max})")
    # Not linspace, whose middle atom can miss 0 by a rounding error.
    last = n_atoms - 1
    atoms = [(v_min * (last - k) + v_max * k) / last for k in range(n_atoms)]
    gaps = torch.tensor(atoms, device="cpu").diff()
    if not (gaps.min() > 0 and gaps.isfinite().all()):
        raise UserError(f"float32 cannot hold {n_atoms} atoms from --v-min to --v-max")
    return torch.tensor(atoms)


def project(points: Tensor, atoms: Tensor, masses: Tensor | float = 1.0) -> Tensor:
    """Π_C of Σ masses · δ(points): [..., M] points to [..., K] probabilities.

    Each point's mass goes to its two neighbouring atoms, in shares that keep its mean. Mass past
    an end goes to that end. The atoms must increase, and need not be evenly spaced.
    """
    if not points.is_cpu and points.numel() * len(atoms) <= MAX_DENSE_PAIRS:
        return project_densely(points, atoms, masses)
    left = torch.bucketize(points, atoms[1:-1])
    right_share = ((points - atoms.take(left)) / atoms.diff().take(left)).clamp(0, 1)
    to_right = masses * right_share
    projected = points.new_zeros(*points.shape[:-1], len(atoms))
    return projected.scatter_add_(-1, left, masses - to_right).scatter_add_(-1, left + 1, to_right)


def project_densely(points: Tensor, atoms: Tensor, masses: Tensor | float = 1.0) -> Tensor:
    """In O(M K), not O(M log K), but with no scatter, which a GPU makes repeatable by sorting."""
    share_above = ((points[..., None] - atoms[:-1]) / atoms.diff()).clamp(0, 1)
    shares = F.pad(share_above, (1, 0), value=1.0) - F.pad(share_above, (0, 1))
    return (shares * (masses[..., None] if isinstance(masses, Tensor) else masses)).sum(-2)


def clamped_share(
    next_p: Tensor, batch: Batch | WeightedBatch, atoms: Tensor, one_step: bool = False
) -> Tensor:
    """How much of C51's targets, or of one-step targets, lies past the atoms and is moved to them.

    `next_p` is [batch, action, atom], and its greedy action counts.
    """
    next_v, greedy = (next_p @ atoms).max(1, keepdim=True)
    points = batch.reward[:, None] + batch.discount[:, None] * (next_v if one_step else atoms)
    low, high = atoms[0], atoms[-1]
    outside = (points - points.clamp(low, high)).abs_() > ROUNDING * (high - low)
    return (outside * (1.0 if one_step else of_action(next_p, greedy))).sum() / len(points)
