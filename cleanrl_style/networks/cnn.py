"""The Nature CNN, and a small one that sees what moves."""

from contextlib import closing
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.networks.images import ImageCheck
from cleanrl_style.networks.layers import ChannelNorm, Conv, Linear, initialize
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import Stream, make_envs

TILE = 4
# (filters, kernel, stride) of each convolution, then the width of the layer that follows.
CNNS = {
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),
    "padded": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),
    "small": (((32, 4, 4), (32, 3, 2), (32, 4, 2)), 256),
}


class CNN(nn.Module):
    """Images to features.

    The first convolution has stride 4, so it equals a stride-1 convolution over 4×4 tiles.
    Tiling moves four pixels at a time, and takes a fifth of the time of a channels-last copy.
    """

    tile_order: Tensor
    mixing: Tensor
    mean_image: Tensor | None

    def __init__(self, args: BaseArgs, envs: Envs, conv_norm: bool = False) -> None:
        super().__init__()
        if args.encoder not in CNNS:
            raise UserError(f"CNN has no --encoder {args.encoder}. Call encoder(args, envs)")
        self._check = ImageCheck(envs)
        channels, height, width = envs.observations.shape
        self.pads: list[tuple[int, int, int, int]] = []
        """Left, right, top and bottom, for each convolution."""
        is_padded = args.encoder == "padded"
        if is_padded:
            height, width = self._pad(height, width, *CNNS["padded"][0][0][1:])
        self.grid = rows, columns = height // TILE, width // TILE
        order = torch.arange(channels * rows * TILE * columns).view(channels, rows, TILE, columns)
        self.register_buffer("tile_order", order.permute(1, 3, 0, 2).flatten(), persistent=False)
        self.dtype = compute_dtype(args, order.device)

        ((filters, kernel, _), *later), self.features = CNNS[args.encoder]
        self.convs, channels = nn.ModuleList(), channels * TILE**2
        self.conv_norms = nn.ModuleList()
        for filters, kernel, stride in [(filters, kernel // TILE, 1), *later]:  # noqa: B020
            if is_padded and self.convs:
                rows, columns = self._pad(rows, columns, kernel, stride)
            self.convs.append(Conv(channels, filters, kernel, stride))
            if conv_norm:
                self.conv_norms.append(ChannelNorm(filters))
            rows, columns = (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
            channels = filters
        if min(rows, columns) < 1:
            raise UserError(f"{height}×{width} images are too small for --encoder {args.encoder}")
        self.convs.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.linear = Linear(channels * rows * columns, self.features)
        self.norm = nn.LayerNorm(self.features) if args.layer_norm else nn.Identity()
        cast(Conv, self.convs[0]).tile_pixels = TILE**2
        initialize(self, args.initialization)

        mean, mixing = None, torch.eye(envs.observations.shape[0])
        if args.encoder == "small":
            # What moves is small and matters most. So show the newest frame less its background,
            # and the change from each frame to the next.
            mean = self._tile(torch.tensor(_mean_image(args))[None])
            changes = mixing.diff(dim=0)[: envs.observations.stack - 1]
            mixing = torch.cat([8 * changes, 3 * mixing[len(changes) :]])
        self.register_buffer("mean_image", mean)
        self.register_buffer("mixing", mixing / 255)

    def _pad(self, height: int, width: int, kernel: int, stride: int) -> tuple[int, int]:
        """Note TensorFlow's SAME padding for the next convolution, and give the padded size."""
        down, across = ((size - 1) // stride * stride + kernel - size for size in (height, width))
        self.pads.append((across // 2, across - across // 2, down // 2, down - down // 2))
        return height + down, width + across

    def _tile(self, images: Tensor) -> Tensor:
        rows, columns = self.grid
        batch, pixels = images.shape[0], images[..., : rows * TILE, : columns * TILE]
        if images.dtype == torch.uint8:
            fours = pixels.flatten(1).contiguous().view(torch.int32)
            tiles = fours.gather(1, self.tile_order.expand(batch, -1)).view(torch.uint8)
        else:
            tiles = pixels.reshape(batch, -1, rows, TILE, columns, TILE).permute(0, 2, 4, 1, 3, 5)
        return tiles.reshape(batch, rows, columns, -1).permute(0, 3, 1, 2)

    def _mixed(self, weight: Tensor) -> Tensor:
        """Mixing the channels of the first weights equals mixing the frames, and costs far less."""
        if self.mean_image is None:  # no frames mix, and all have one scale
            return weight * self.mixing[0, 0]
        by_frame = weight.permute(0, 2, 3, 1).unflatten(3, (len(self.mixing), TILE**2))
        return torch.matmul(self.mixing.T, by_frame).flatten(3).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        self._check(images)
        x = self._tile(F.pad(images, self.pads[0]) if self.pads else images)
        if x.dtype == torch.uint8:
            x = x.to(self.dtype)  # whole numbers up to 255 are exact in bfloat16
            if self.mean_image is not None:
                x -= self.mean_image.to(self.dtype)
        else:  # fractions are not, and lose less once the background is gone
            x = (x if self.mean_image is None else x.float() - self.mean_image).to(self.dtype)
        for depth, conv in enumerate(self.convs):
            if self.pads and depth:
                x = F.pad(x, self.pads[depth])
            x = conv(x) if depth else conv(x, self._mixed(cast(Tensor, conv.weight)))
            x = (self.conv_norms[depth](x) if self.conv_norms else x).relu_()
        x = self.linear(x.permute(0, 2, 3, 1).flatten(1))
        return F.relu(self.norm(x.float()))


def _mean_image(args: BaseArgs, steps: int = 1000) -> NDArray[np.uint8]:
    """Of random play, in an environment that training never sees."""
    generator = np.random.default_rng(args.seed)
    with closing(make_envs(args.task, 1, args.seed, Stream.CALIBRATION, args.actions)) as envs:
        total = np.zeros(envs.observations.shape, np.int32)
        for _ in range(steps):
            total += envs.step(envs.actions.random(generator, 1)).obs[0]
    return (total / steps).round().astype(np.uint8)
