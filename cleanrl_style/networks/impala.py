"""IMPALA's residual network (Espeholt et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.networks.images import ImageCheck
from cleanrl_style.networks.layers import ChannelNorm, Conv, Linear, initialize
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

STAGES = (16, 32, 32)  # filters


class Impala(nn.Module):
    """Images to features. `width` multiplies the filters: BBF has 4, and 2,048 features."""

    def __init__(
        self,
        args: BaseArgs,
        envs: Envs,
        conv_norm: bool = False,
        *,
        width: int = 1,
        features: int = 256,
    ) -> None:
        super().__init__()
        if not all(isinstance(size, int) and size >= 1 for size in (width, features)):
            raise UserError(f"width and features must be 1, 2, 3, ..., not {width} and {features}")
        self._check, self.features = ImageCheck(envs), features
        channels, rows, columns = envs.observations.shape
        self.stages = nn.Sequential()
        for filters in (width * each for each in STAGES):
            blocks = [Residual(filters, conv_norm) for _ in range(2)]
            pool = nn.MaxPool2d(3, stride=2, padding=1)
            self.stages.append(nn.Sequential(*_conv(channels, filters, conv_norm), pool, *blocks))
            channels, rows, columns = filters, -(-rows // 2), -(-columns // 2)
        self.stages.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.linear = Linear(channels * rows * columns, features)
        self.norm = nn.LayerNorm(features) if args.layer_norm else nn.Identity()
        initialize(self, args.initialization)
        self.dtype = compute_dtype(args, self.linear.weight.device)

    def forward(self, images: Tensor) -> Tensor:
        self._check(images)
        x = self.stages(images.to(self.dtype, memory_format=torch.channels_last) / 255)
        x = self.linear(x.relu().permute(0, 2, 3, 1).flatten(1))
        return F.relu(self.norm(x.float()))


class Residual(nn.Module):
    def __init__(self, filters: int, norm: bool) -> None:
        super().__init__()
        first, second = _conv(filters, filters, norm), _conv(filters, filters, norm)
        self.layers = nn.Sequential(nn.ReLU(), *first, nn.ReLU(inplace=True), *second)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.layers(x)
        return x + change


def _conv(channels: int, filters: int, norm: bool) -> list[nn.Module]:
    conv = Conv(channels, filters, 3, padding=1)
    return [conv, ChannelNorm(filters)] if norm else [conv]
