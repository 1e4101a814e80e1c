"""The last layers of a value network: noisy, dueling, or told which quantile to give."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.networks import MLP, WIDE_LAYER, encoder
from cleanrl_style.networks.layers import Linear, initialize, linear
from cleanrl_style.wrappers.envs import Envs


def trunk(args: BaseArgs, envs: Envs) -> tuple[nn.Module, list[int]]:
    """`value_network` up to its last hidden layer, which a head replaces.

    Also returns the sizes for that head: of its input, and of the hidden layer if there is one.
    """
    body, features = encoder(args, envs)
    if envs.observations.is_image and not args.hidden_sizes:  # that layer is the encoder's own
        inputs = body.get_parameter("linear.weight").shape[1]
        body.linear, body.norm = nn.Identity(), nn.Identity()
        return body, [inputs, features]
    sizes = [features, *args.hidden_sizes]
    if len(sizes) > 2:
        shared = MLP(args, sizes[:-1], args.layer_norm)
        body = nn.Sequential(body, shared, *_activation(args, sizes[-2]))
    return body, sizes[-2:]


def head(
    args: BaseArgs, sizes: Sequence[int], *shape: int, noise: float = 0.0, dueling: bool = False
) -> nn.Module:
    """[batch, sizes[0]] to [batch, *shape]. `noise` is σ₀, and `shape` starts with the actions."""
    if dueling:
        value = head(args, sizes, 1, *shape[1:], noise=noise)
        return Dueling(value, head(args, sizes, *shape, noise=noise))
    outputs, unflatten = math.prod(shape), nn.Unflatten(1, shape)
    if not noise:
        return nn.Sequential(MLP(args, [*sizes, outputs], args.layer_norm), unflatten)
    layers: list[nn.Module] = []
    for inputs, width in itertools.pairwise(sizes):
        dtype = compute_dtype(args, torch.get_default_device())
        layers += [NoisyLinear(inputs, width, noise, dtype), *_activation(args, width)]
    return nn.Sequential(*layers, NoisyLinear(sizes[-1], outputs, noise), unflatten)


def _activation(args: BaseArgs, width: int) -> list[nn.Module]:
    return [*[nn.LayerNorm(width, elementwise_affine=False)] * args.layer_norm, nn.ReLU()]


class Dueling(nn.Module):
    """V(x) + A(x, a) - mean_a A(x, a) (Wang et al., 2016). The actions are the second dimension."""

    def __init__(self, value: nn.Module, advantage: nn.Module) -> None:
        super().__init__()
        self.value, self.advantage = value, advantage

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        combined: Tensor = advantage + (self.value(features) - advantage.mean(1, keepdim=True))
        return combined


class NoisyLinear(nn.Module):
    """Weights μ + σ ε, with factorized Gaussian ε (Fortunato et al., 2018).

    Each call draws one ε for its whole batch and keeps none, so a target network has noise of its
    own, and there is nothing to reset or to resume. In evaluation mode the weights are μ.
    """

    def __init__(
        self, inputs: int, outputs: int, sigma: float = 0.5, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs))
        self.weight_sigma = nn.Parameter(torch.empty(outputs, inputs))
        self.bias_sigma = nn.Parameter(torch.empty(outputs))
        self.sigma, self.dtype = sigma, dtype
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[1] ** -0.5
        for mean, sigma in ((self.weight, self.weight_sigma), (self.bias, self.bias_sigma)):
            nn.init.uniform_(mean, -bound, bound)
            nn.init.constant_(sigma, self.sigma * bound)

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if self.training:
            normal = torch.randn(sum(weight.shape), device=x.device)
            of_outputs, of_inputs = normal.abs().sqrt_().copysign_(normal).split([*weight.shape])
            weight = torch.addcmul(weight, self.weight_sigma, of_outputs[:, None] * of_inputs)
            bias = torch.addcmul(bias, self.bias_sigma, of_outputs)
        return linear(_cast(x, weight, self.dtype), weight, bias).float().contiguous()


class QuantileEmbedding(nn.Module):
    """ψ(x) ⊙ φ(τ), where φ(τ) = ReLU(Σ_i w_i cos(π i τ) + b) (Dabney et al., 2018)."""

    frequencies: Tensor

    def __init__(self, args: BaseArgs, features: int, n_cosines: int) -> None:
        super().__init__()
        self.linear = Linear(n_cosines, features)
        initialize(self, args.initialization)
        frequencies = math.pi * torch.arange(1, n_cosines + 1)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.dtype = compute_dtype(args, frequencies.device)

    def forward(self, features: Tensor, tau: Tensor) -> Tensor:
        """[batch, features] and [batch, n] to [batch · n, features], for a `head`."""
        cosines = (tau.reshape(-1, 1) * self.frequencies).cos()
        cosines = _cast(cosines, self.linear.weight, self.dtype)
        weight, bias = self.linear.weight.to(cosines.dtype), self.linear.bias.to(cosines.dtype)
        phi = F.linear(cosines, weight, bias).relu_()
        return (phi.view(*tau.shape, -1) * features[:, None].to(phi.dtype)).flatten(0, 1)


def _cast(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    """To `dtype` only where the layer is wide enough to repay the casts."""
    is_narrow = dtype != torch.float32 and x.shape[0] * weight.numel() < WIDE_LAYER
    return x.to(torch.float32 if is_narrow else dtype)
