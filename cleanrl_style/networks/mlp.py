"""Fully connected layers."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.networks.layers import draw
from cleanrl_style.wrappers.errors import UserError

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
        if len(sizes) < 2 or min(*sizes, *lead) < 1:
            raise UserError(
                "an MLP's sizes are [inputs, ..., outputs], and they and copies must be 1 or more, "
                f"not {[*sizes]} and {copies}"
            )
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(sizes):
            self.weights.append(torch.empty(*lead, inputs, outputs))
            self.biases.append(torch.empty(*lead, 1, outputs))
        self.initialization = args.initialization
        self.reset_parameters()
        self.dtype = compute_dtype(args, self.weights[0].device)
        self.inputs, self.layer_norm, self.copies = sizes[0], layer_norm, copies

    def reset_parameters(self) -> None:
        for weight, bias in zip(self.weights, self.biases, strict=True):
            draw(weight, bias, self.initialization, *weight.shape[-2:])

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] to [..., outputs].

        Copies share [batch, inputs] or split [copies, ..., inputs]. Their outputs are stacked.
        """
        shape, copies = x.shape, self.copies
        if shape[-1:] != (self.inputs,):
            raise UserError(f"this MLP takes [..., {self.inputs}], not {[*shape]}")
        if len(shape) == 2:
            return self._layers(x.expand(copies, -1, -1) if copies else x, shape[0])
        if not copies:
            x = x.reshape(-1, self.inputs)
            return self._layers(x, x.shape[0]).view(*shape[:-1], -1)
        if len(shape) == 1 or shape[0] != copies:
            raise UserError(
                f"an MLP of {copies} copies takes [batch, {self.inputs}] for all of them or "
                f"[{copies}, ..., {self.inputs}] for each, not {[*shape]}"
            )
        x = x.flatten(1, -2)
        return self._layers(x, x.shape[1]).view(*shape[:-1], -1)

    def _layers(self, x: Tensor, rows: int) -> Tensor:
        affine, dtype = torch.baddbmm if self.copies else torch.addmm, self.dtype
        # Going through a ParameterList's own methods takes as long as a small layer does.
        weights, biases = vars(self.weights)["_parameters"], vars(self.biases)["_parameters"]
        layers: list[tuple[Tensor, Tensor]] = [*zip(weights.values(), biases.values(), strict=True)]
        for weight, bias in layers[:-1]:
            if dtype != torch.float32 and rows * weight.numel() >= WIDE_LAYER:
                x = affine(bias.to(dtype), x.to(dtype), weight.to(dtype))
            else:
                x = affine(bias, x.float(), weight)
            x = (F.layer_norm(x, x.shape[-1:]) if self.layer_norm else x).relu_()
        # Values need more than bfloat16's eight bits, so the last layer sums in float32.
        weight, bias = layers[-1]
        if weight.shape[-1] == 1:  # matrix products are slow at one column
            return (x.float() * weight.mT).sum(-1, keepdim=True) + bias
        if weight.shape[-1] <= FEW_COLUMNS:
            weight = weight.mT.contiguous().mT
        return affine(bias, x.float(), weight)
