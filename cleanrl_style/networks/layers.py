"""Layers that keep float32 weights, and compute in the precision of their input."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanrl_style.args import Initialization


def draw(weight: Tensor, bias: Tensor, how: Initialization, fan_in: int, fan_out: int) -> None:
    """From a uniform distribution, whose bound is what the choices differ in."""
    bound = {
        "pytorch": fan_in**-0.5,
        "xavier": (6 / (fan_in + fan_out)) ** 0.5,
        "fan-in": (3**0.5 / fan_in) ** 0.5,
    }[how]
    nn.init.uniform_(weight, -bound, bound)
    nn.init.uniform_(bias, -bound, bound) if how == "pytorch" else nn.init.zeros_(bias)


class _Drawn:
    """A layer that can follow --initialization, when it is made and when it is reset."""

    initialization: Initialization = "pytorch"
    tile_pixels = 1
    """How many of an image's pixels lie in the channels of one input position."""

    def reset_parameters(self: Any) -> None:
        if self.initialization == "pytorch":
            super().reset_parameters()  # type: ignore[misc]
        else:
            fan_out = self.weight[:, 0].numel() * self.tile_pixels
            draw(self.weight, self.bias, self.initialization, self.weight[0].numel(), fan_out)


def initialize(network: nn.Module, how: Initialization) -> None:
    for layer in network.modules():
        if isinstance(layer, _Drawn) and how != layer.initialization:
            layer.initialization = how
            layer.reset_parameters()


class Conv(_Drawn, nn.Conv2d):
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


class Linear(_Drawn, nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel, as in PQN."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = F.layer_norm(x.permute(0, 2, 3, 1), self.weight.shape, eps=self.eps)
        # Apart, as the CPU's kernel would sum these two's gradients in bfloat16, and lose most.
        pixels = torch.addcmul(self.bias.to(x.dtype), pixels, self.weight.to(x.dtype))
        return pixels.permute(0, 3, 1, 2)
