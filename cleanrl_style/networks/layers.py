"""Layers that keep float32 weights, and compute in the precision of their input."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Conv(nn.Conv2d):
    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """`weight` stands in for the layer's own, with a scaling of the input folded into it."""
        assert self.bias is not None
        weight = self.weight if weight is None else weight
        weight, bias = weight.to(x.dtype), self.bias.to(x.dtype)
        return F.conv2d(x, weight, bias, self.stride, self.padding)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    weight, bias = weight.to(x.dtype), bias.to(x.dtype)
    if x.is_cpu and x.dtype == torch.float32 and x.ndim == 2:
        return torch.addmm(bias[:, None], weight, x.T.contiguous()).T  # threads share this better
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel, as in PQN."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = F.layer_norm(x.permute(0, 2, 3, 1), self.weight.shape, eps=self.eps)
        # Apart, as the CPU's kernel would sum these two's gradients in bfloat16, and lose most.
        pixels = torch.addcmul(self.bias.to(x.dtype), pixels, self.weight.to(x.dtype))
        return pixels.permute(0, 3, 1, 2)
