"""Random draws that stay finite at the edges, and that a CUDA graph can hold."""

import torch
from torch import Tensor


def gumbel_noise(like: Tensor) -> Tensor:
    return gumbel_from_uniform(torch.rand_like(like))


def gumbel_from_uniform(uniform: Tensor) -> Tensor:
    """-log(-log u). `torch.rand` can return exactly 0."""
    return uniform.clamp(min=torch.finfo(uniform.dtype).tiny).log_().neg_().log_().neg_()


def sample_categorical(log_pi: Tensor) -> Tensor:
    """Over the last dimension. `torch.multinomial` checks its input, which stalls a GPU."""
    return (log_pi + gumbel_noise(log_pi)).argmax(-1)


def sample_beta(concentrations: Tensor, count: int) -> Tensor:
    """Beta(a, b) = X / (X + Y) for gamma draws X and Y, worked in logarithms.

    With small a and b both draws underflow, and `torch.distributions.Beta` then returns 0.5.
    """
    shapes = concentrations.float().expand(count, 2)
    # Gamma(a) is distributed as Gamma(a + 1) · U^(1 / a).
    log_uniform = (-torch.rand_like(shapes)).log1p()
    log_x, log_y = (torch._standard_gamma(shapes + 1).log() + log_uniform / shapes).unbind(1)
    return (log_x - log_y).sigmoid()
