"""Encoders and MLPs. Wide layers may compute in bfloat16; what goes in and out is float32."""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import Stream, make_envs

TILE = 4
# (filters, kernel, stride) of each convolution, then the width of the layer that follows.
CNNS = {
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),
    "small": (((32, 4, 4), (32, 3, 2), (32, 4, 2)), 256),
}
# Below this many multiply-adds in a layer, casting costs more than bfloat16 saves.
WIDE_LAYER = 2**22
# Up to this many outputs, the CPU's matrix product is faster with the weights laid out by column.
FEW_COLUMNS = 16


class MLP(nn.Module):
    """ReLU layers and a linear output. With `copies`, that many separate MLPs run as one."""

    def __init__(
        self,
        args: BaseArgs,
        sizes: Sequence[int],
        layer_norm: bool = False,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        lead = () if copies is None else (copies,)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(sizes):
            bound = inputs**-0.5  # nn.Linear's initialization
            self.weights.append(torch.empty(*lead, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(*lead, 1, outputs).uniform_(-bound, bound))
        self.dtype = compute_dtype(args, self.weights[0].device)
        self.layer_norm, self.copies = layer_norm, copies
        layers: list[tuple[Tensor, Tensor]] = [*zip(self.weights, self.biases, strict=True)]
        *self._hidden, self._last = layers

    def forward(self, x: Tensor) -> Tensor:
        """[batch, inputs] to [batch, outputs], or to [copies, batch, outputs]."""
        affine = torch.baddbmm if self.copies else torch.addmm
        rows, dtype = x.shape[0], self.dtype
        if self.copies:
            x = x.expand(self.copies, -1, -1)
        for weight, bias in self._hidden:
            if dtype != torch.float32 and rows * weight.numel() >= WIDE_LAYER:
                x = affine(bias.to(dtype), x.to(dtype), weight.to(dtype))
            else:
                x = affine(bias, x.float(), weight)
            x = (F.layer_norm(x, x.shape[-1:]) if self.layer_norm else x).relu_()
        # Values need more than bfloat16's eight bits, so the last layer sums in float32.
        weight, bias = self._last
        if weight.shape[-1] == 1:  # matrix products are slow at one column
            return (x.float() * weight.mT).sum(-1, keepdim=True) + bias
        if weight.shape[-1] <= FEW_COLUMNS:
            weight = weight.mT.contiguous().mT
        return affine(bias, x.float(), weight)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel, as in PQN."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = F.layer_norm(x.permute(0, 2, 3, 1), self.weight.shape, eps=self.eps)
        # Apart, as the CPU's kernel would sum these two's gradients in bfloat16, and lose most.
        pixels = torch.addcmul(self.bias.to(x.dtype), pixels, self.weight.to(x.dtype))
        return pixels.permute(0, 3, 1, 2)


class CNN(nn.Module):
    """uint8 images to features.

    The first convolution has stride 4, so it equals a stride-1 convolution over 4×4 tiles.
    Tiling moves four pixels at a time, and takes a fifth of the time of a channels-last copy.
    """

    tile_order: Tensor
    mixing: Tensor
    mean_image: Tensor | None

    def __init__(self, args: BaseArgs, envs: Envs, conv_norm: bool = False) -> None:
        super().__init__()
        channels, height, width = envs.observations.shape
        self.grid = rows, columns = height // TILE, width // TILE
        order = torch.arange(channels * rows * TILE * columns).view(channels, rows, TILE, columns)
        self.register_buffer("tile_order", order.permute(1, 3, 0, 2).flatten(), persistent=False)
        self.dtype = compute_dtype(args, order.device)

        ((filters, kernel, _), *later), self.features = CNNS[args.encoder]
        self.convs, channels = nn.ModuleList(), channels * TILE**2
        self.conv_norms = nn.ModuleList()
        for filters, kernel, stride in [(filters, kernel // TILE, 1), *later]:  # noqa: B020
            self.convs.append(nn.Conv2d(channels, filters, kernel, stride))
            if conv_norm:
                self.conv_norms.append(ChannelNorm(filters))
            rows, columns = (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
            channels = filters
        if min(rows, columns) < 1:
            raise UserError(f"{height}×{width} images are too small for --encoder {args.encoder}")
        self.convs.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.linear = nn.Linear(channels * rows * columns, self.features)
        self.norm = nn.LayerNorm(self.features) if args.layer_norm else nn.Identity()

        mean, mixing = None, torch.eye(envs.observations.shape[0])
        if args.encoder == "small":
            # What moves is small and matters most. So show the newest frame less its background,
            # and the change from each frame to the next.
            mean = self._tile(torch.tensor(_mean_image(args))[None])
            changes = mixing.diff(dim=0)[: envs.observations.stack - 1]
            mixing = torch.cat([8 * changes, 3 * mixing[len(changes) :]])
        self.register_buffer("mean_image", mean)
        self.register_buffer("mixing", mixing / 255)

    def _tile(self, images: Tensor) -> Tensor:
        rows, columns = self.grid
        pixels = images[..., : rows * TILE, : columns * TILE].flatten(1).contiguous()
        tiles = pixels.view(torch.int32).gather(1, self.tile_order.expand(len(images), -1))
        return tiles.view(torch.uint8).view(len(images), rows, columns, -1).permute(0, 3, 1, 2)

    def _mixed(self, weight: Tensor) -> Tensor:
        """Mixing the channels of the first weights equals mixing the frames, and costs far less."""
        if self.mean_image is None:  # no frames mix, and all have one scale
            return weight * self.mixing[0, 0]
        by_frame = weight.permute(0, 2, 3, 1).unflatten(3, (len(self.mixing), TILE**2))
        return torch.matmul(self.mixing.T, by_frame).flatten(3).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        dtype = self.dtype
        x = self._tile(images).to(dtype)  # whole numbers up to 255 are exact in bfloat16
        if self.mean_image is not None:
            x -= self.mean_image.to(dtype)
        for depth, conv in enumerate(self.convs):
            assert isinstance(conv, nn.Conv2d) and conv.bias is not None
            weight = conv.weight if depth else self._mixed(conv.weight)
            x = F.conv2d(x, weight.to(dtype), conv.bias.to(dtype), conv.stride)
            x = (self.conv_norms[depth](x) if self.conv_norms else x).relu_()
        x = x.permute(0, 2, 3, 1).flatten(1)
        weight, bias = self.linear.weight.to(dtype), self.linear.bias.to(dtype)
        if x.is_cpu and dtype == torch.float32:  # there, threads share this order out better
            x = torch.addmm(bias[:, None], weight, x.T.contiguous()).T
        else:
            x = F.linear(x, weight, bias)
        return F.relu(self.norm(x.float()))


def _mean_image(args: BaseArgs, steps: int = 1000) -> NDArray[np.uint8]:
    """Of random play, in an environment that training never sees."""
    generator = np.random.default_rng(args.seed)
    with closing(make_envs(args.task, 1, args.seed, Stream.CALIBRATION, args.actions)) as envs:
        total = np.zeros(envs.observations.shape, np.int32)
        for _ in range(steps):
            total += envs.step(envs.actions.random(generator, 1)).obs[0]
    return (total / steps).round().astype(np.uint8)


def encoder(args: BaseArgs, envs: Envs, conv_norm: bool = False) -> tuple[nn.Module, int]:
    """A CNN for images and nothing for vectors, with the width of what comes out."""
    if envs.observations.is_image:
        cnn = CNN(args, envs, conv_norm)
        return cnn, cnn.features
    return nn.Identity(), envs.observations.shape[0]


def value_network(args: BaseArgs, envs: Envs, *shape: int, conv_norm: bool = False) -> nn.Module:
    """Observations to [batch, *shape]."""
    body, features = encoder(args, envs, conv_norm)
    head = MLP(args, [features, *args.hidden_sizes, math.prod(shape)], args.layer_norm)
    return nn.Sequential(body, head, nn.Unflatten(1, shape))


def of_action(outputs: Tensor, action: Tensor) -> Tensor:
    """From [batch, action, ...], each row's own action."""
    index = action.view(-1, *[1] * (outputs.ndim - 1))
    if outputs.is_cpu:
        return outputs.gather(1, index.expand(-1, 1, *outputs.shape[2:])).squeeze(1)
    # The gradient of a gather is a scatter, which a GPU makes repeatable by sorting.
    actions = torch.arange(outputs.shape[1], device=outputs.device).view(-1, *index.shape[2:])
    return torch.where(index == actions, outputs, 0).sum(1)
