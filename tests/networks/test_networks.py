import dataclasses

import pytest
import torch
import torch.nn.functional as F
from support import TINY, TINY_ATARI, assert_same_bits, parse_args

from cleanrl_style import networks
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.networks import CNN, MLP, of_action, value_network
from cleanrl_style.networks.mlp import FEW_COLUMNS
from cleanrl_style.wrappers.make import make_envs

PICTURES = TINY_ATARI | {"env_id": "toy_envs:Pictures-v0"}


def setting(flags, **changes):
    torch.manual_seed(0)
    args = parse_args("dqn_atari", **flags | {"mixed_precision": False} | changes)
    return args, make_envs(args.task, 1, seed=1)


def random_images(envs):
    return torch.randint(256, (3, *envs.observations.shape), dtype=torch.uint8)


@pytest.mark.parametrize("flags", [TINY_ATARI, PICTURES], ids=["84x84", "42x39"])
def test_the_tiled_cnn_is_the_nature_cnn(flags):
    args, envs = setting(flags)
    cnn, images = CNN(args, envs), random_images(envs)
    first, second, third = cnn.convs
    plain_weight = F.pixel_shuffle(first.weight, 4)
    assert plain_weight.shape == (32, images.shape[1], 8, 8)
    assert (second.weight.shape, third.weight.shape) == ((64, 32, 4, 4), (64, 64, 3, 3))
    x = F.conv2d(images / 255, plain_weight, first.bias, stride=4).relu()
    x = F.conv2d(x, second.weight, second.bias, stride=2).relu()
    x = F.conv2d(x, third.weight, third.bias).relu()
    expected = cnn.linear(x.permute(0, 2, 3, 1).flatten(1)).relu()
    assert expected.shape == (3, 512)
    torch.testing.assert_close(cnn(images), expected)


def test_the_background_follows_the_seed_alone():
    find = networks.cnn._mean_image.__wrapped__  # other tests remember it
    first, again, other = (find(setting(TINY_ATARI, seed=seed)[0], 50) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_the_small_cnn_sees_changes_and_the_newest_frame_less_the_background():
    args, envs = setting(TINY_ATARI, encoder="small")
    cnn, images = CNN(args, envs), random_images(envs)
    centred = (images.float() - F.pixel_shuffle(cnn.mean_image.float(), 4)) / 255
    x = torch.cat([8 * centred.diff(dim=1), 3 * centred[:, 3:]], 1)
    first, second, third = cnn.convs
    x = F.conv2d(x, F.pixel_shuffle(first.weight, 4), first.bias, stride=4).relu()
    x = third(second(x).relu()).relu()
    torch.testing.assert_close(cnn(images), cnn.linear(x.permute(0, 2, 3, 1).flatten(1)).relu())
    (gradient,) = torch.autograd.grad(cnn(images).sum(), first.weight)
    assert gradient.abs().sum(0).min() > 0


@pytest.mark.parametrize("encoder", ["nature", "small", "impala"])
def test_bfloat16_stays_near_float32(encoder, monkeypatch):
    args, envs = setting(PICTURES, encoder=encoder)
    exact, images = value_network(args, envs, 2, 5), random_images(envs)
    for module in ("cnn", "impala", "mlp"):
        name = f"cleanrl_style.networks.{module}.compute_dtype"
        monkeypatch.setattr(name, lambda *_: torch.bfloat16)
    rounded = value_network(args, envs, 2, 5)
    rounded.load_state_dict(exact.state_dict())
    before = images.clone()
    expected, actual = exact(images), rounded(images)
    assert actual.dtype == torch.float32
    assert 0 < (actual - expected).norm() < 0.02 * expected.norm()
    assert torch.equal(images, before)


@pytest.mark.parametrize(("native", "wanted"), [(True, True), (True, False), (False, True)])
def test_bfloat16_is_used_only_where_it_is_native(native, wanted, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    dtype = compute_dtype(parse_args("dqn_atari", mixed_precision=wanted), torch.device("cpu"))
    assert dtype == (torch.bfloat16 if native and wanted else torch.float32)


def test_weights_load_into_a_network_made_with_another_seed():
    args, envs = setting(PICTURES, encoder="small")
    saved, images = value_network(args, envs, 2), random_images(envs)
    loaded = value_network(dataclasses.replace(args, seed=2), envs, 2)
    loaded.load_state_dict(saved.state_dict())
    assert_same_bits(loaded(images), saved(images))


@pytest.mark.parametrize("outputs", [1, 3, FEW_COLUMNS + 1])
@pytest.mark.parametrize("layer_norm", [False, True])
def test_copies_of_an_mlp_are_separate_plain_mlps(layer_norm, outputs):
    mlp, x = MLP(setting(TINY)[0], [4, 8, outputs], layer_norm, copies=2), torch.randn(5, 4)
    for copy, actual in enumerate(mlp(x)):
        hidden = x @ mlp.weights[0][copy] + mlp.biases[0][copy]
        hidden = F.layer_norm(hidden, [8]) if layer_norm else hidden
        expected = hidden.relu() @ mlp.weights[1][copy] + mlp.biases[1][copy]
        torch.testing.assert_close(actual, expected)


def test_of_action():
    outputs = torch.arange(12).view(2, 3, 2)
    assert of_action(outputs, torch.tensor([2, 0])).tolist() == [[4, 5], [6, 7]]
    assert of_action(outputs[..., 0], torch.tensor([2, 0])).tolist() == [4, 6]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_single_output_keeps_more_bits_than_bfloat16_has(dtype):
    mlp = MLP(setting(TINY)[0], [1, 255, 1], copies=2).requires_grad_(False)
    mlp.dtype = dtype
    for weight, bias in zip(mlp.weights, mlp.biases, strict=True):
        weight.fill_(1.0)
        bias.fill_(0.25)
    inputs = torch.tensor([[3.0], [-1.0]]).repeat(5000, 1)  # a small batch would stay in float32
    assert mlp(inputs)[:, :2].tolist() == [[[255 * 3.25 + 0.25], [0.25]]] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_conv_norm_is_a_layer_norm_of_each_pixel_whose_gradients_survive_bfloat16(dtype):
    args, envs = setting(TINY_ATARI)
    network = value_network(args, envs, 2, conv_norm=True)
    network(random_images(envs)).sum().backward()
    assert [norm.weight.grad.any() for norm in network[0].conv_norms] == [True] * 3
    norm, x = network[0].conv_norms[0], torch.randn(16, 32, 20, 20)
    output = norm(x.to(dtype)).float()
    expected = (x - x.mean(1, True)) / x.std(1, correction=0, keepdim=True)
    torch.testing.assert_close(output, expected, atol=0.01, rtol=0.02)
    assert torch.autograd.grad(output.sum(), norm.bias)[0].tolist() == [6400] * 32
