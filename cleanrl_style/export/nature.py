"""A value network's weights, laid out for the Nature CNN as it is usually written."""

import io

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanrl_style.agent import BaseAgent
from cleanrl_style.networks import CNN, MLP
from cleanrl_style.networks.cnn import CNNS, TILE
from cleanrl_style.wrappers.errors import UserError


@torch.no_grad()
def export_nature_cnn(agent: BaseAgent, images: Tensor) -> tuple[bytes, nn.Sequential]:
    """The file, and the network that loads it. It is checked on `images`."""
    network, cnn, mlp = _value_network(agent)
    plain, weights = nn.Sequential(), []
    channels = images.shape[1]
    for (filters, kernel, stride), conv in zip(CNNS["nature"][0], cnn.convs, strict=True):
        plain.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
        weights += [*conv.parameters()]
        channels = filters
    weights[0] = nn.Parameter(F.pixel_shuffle(weights[0], TILE))
    # Our features lie pixel by pixel, and nn.Flatten's channel by channel.
    by_channel = cnn.linear.weight.unflatten(1, (-1, channels)).mT.flatten(1)
    linears = [(by_channel, cnn.linear.bias)]
    linears += [(w.T, b.flatten()) for w, b in zip(mlp.weights, mlp.biases, strict=True)]
    plain.append(nn.Flatten())
    for weight, _ in linears:
        plain.extend([nn.Linear(weight.shape[1], weight.shape[0]), nn.ReLU()])
    del plain[-1]
    for own, value in zip(plain.parameters(), [*weights, *sum(linears, ())], strict=True):
        own.copy_(value)

    found, expected = plain(images / 255), network(images).flatten(1)
    tolerance = 1e-4 * float(expected.abs().max())
    if found.shape != expected.shape or not found.allclose(expected, rtol=0, atol=tolerance):
        raise _refusal("its network gives other values than those layers do")
    file = io.BytesIO()
    torch.save(plain.state_dict(), file)
    return file.getvalue(), plain


def _value_network(agent: BaseAgent) -> tuple[nn.Module, CNN, MLP]:
    found = [
        (module, module[0], module[1])
        for module in agent.modules()
        if isinstance(module, nn.Sequential) and [*map(type, module)][:2] == [CNN, MLP]
    ]
    if len(found) != 1:
        raise _refusal("it needs exactly one value_network on images, with --encoder nature")
    network, cnn, mlp = found[0]
    assert isinstance(cnn, CNN) and isinstance(mlp, MLP)
    if cnn.mean_image is not None:
        raise _refusal("it has --encoder small")
    if cnn.pads:
        raise _refusal("it has --encoder padded")
    if cnn.conv_norms or mlp.layer_norm or isinstance(cnn.norm, nn.LayerNorm):
        raise _refusal("it has layer norm")
    if not isinstance(cnn.linear, nn.Linear) or mlp.copies:
        raise _refusal("it has other layers")
    return network, cnn, mlp


def _refusal(cause: str) -> UserError:
    return UserError(
        f"this agent's weights fit no plain Nature CNN: {cause}. --format policy takes any network"
    )
