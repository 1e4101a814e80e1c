"""Networks do the right thing with what a fork would pass, or refuse it."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import TINY, TINY_ATARI, assert_same_bits, parse_args, refused
from torch import nn

from cleanrl_style.networks import CNN, MLP, Impala, encoder, of_action
from cleanrl_style.wrappers.make import make_envs

ENCODERS = ["nature", "small", "impala"]


def setting(env_id="toy_envs:Pictures-v0", **flags):
    torch.manual_seed(0)
    args = parse_args("dqn_atari", **TINY_ATARI | {"env_id": env_id} | flags, mixed_precision=False)
    return args, make_envs(args.task, 1, seed=1)


def encoder_and_images(name):
    args, envs = setting(encoder=name)
    images = torch.randint(256, (3, *envs.observations.shape), dtype=torch.uint8)
    return encoder(args, envs)[0], images


def mlp(sizes, copies=None):
    return MLP(parse_args("dqn_atari", **TINY), sizes, copies=copies)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ENCODERS)
def test_any_type_of_pixel_gives_the_same_features_and_floats_get_gradients(name, precision):
    network, images = encoder_and_images(name)
    network.dtype = precision
    floats = images.float().requires_grad_()
    by_pixel = images.float().contiguous(memory_format=torch.channels_last)
    for given in (floats, by_pixel, images.double(), images.half(), images.long()):
        assert_same_bits(network(given), network(images))
    assert_same_bits(floats.detach(), images.float())
    (gradient,) = torch.autograd.grad(network(floats).sum(), floats)
    assert gradient[..., :32, :32].count_nonzero() > 0.9 * gradient[..., :32, :32].numel()


def test_a_fraction_of_a_grey_level_over_the_background_survives_bfloat16():
    network, _ = encoder_and_images("small")
    network.dtype, seen = torch.bfloat16, []
    network.mean_image.fill_(200)
    network.convs[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network(torch.full((1, *network._check.shape), 200.25))
    assert seen[0].unique().tolist() == [0.25]


@pytest.mark.parametrize("name", ENCODERS)
def test_another_shape_or_layout_is_refused(name):
    network, images = encoder_and_images(name)
    padded, twice = F.pad(images, [4] * 4), torch.cat([images, images], 1)
    for wrong in (images[0], images[None], images.permute(0, 2, 3, 1), images.mT, padded, twice):
        with refused("channels first"):
            network(wrong)


@pytest.mark.parametrize(
    "scale", [lambda x: x / 255, lambda x: x / 255 - 0.5, lambda x: (x - 90.0) / 30]
)
@pytest.mark.parametrize("name", ["nature", "impala"])
def test_images_that_are_scaled_already_are_refused(name, scale):
    network, images = encoder_and_images(name)
    with torch.no_grad():
        network(images.float())  # acting may be right where the update is not
    for _ in range(2):
        with refused("scaled already"):
            network(scale(images))
    network((images % 3).float())  # a grid world's few codes are pixels all the same


def test_the_scale_is_read_only_once(monkeypatch):
    network, images = encoder_and_images("nature")
    network(images.float())
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda _: pytest.fail("a value was read"))
    network(images.float())


def test_an_encoder_refuses_what_it_cannot_be_built_for():
    with refused("needs images"):
        CNN(*setting("CartPole-v1"))
    with refused("Call encoder"):
        CNN(*setting(encoder="impala"))
    with refused("width and features"):
        Impala(*setting(), width=0.5)


def test_a_cnns_layers_can_be_hooked_and_replaced():
    network, images = encoder_and_images("nature")
    called = []
    for layer in (*network.convs, network.linear):
        layer.register_forward_hook(lambda layer, *_: called.append(layer))
    before = network(images)
    assert called == [*network.convs, network.linear]
    network.linear = nn.Sequential(network.linear, nn.Hardtanh(0, 0.01))
    assert_same_bits(network(images), before.clamp(max=0.01))


def test_impala_is_the_published_resnet():
    args, envs = setting("Breakout-v5")
    network, images = Impala(args, envs), torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    convs = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    assert [conv.out_channels for conv in convs] == [16] * 5 + [32] * 10
    x = images / 255
    for first, *others in (convs[:5], convs[5:10], convs[10:]):
        x = F.max_pool2d(F.conv2d(x, first.weight, first.bias, padding=1), 3, 2, 1)
        for one, two in (others[:2], others[2:]):
            x = x + two(one(x.relu()).relu())
    assert x.shape == (2, 32, 11, 11)
    expected = network.linear(x.relu().permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close(network(images), expected)
    wide = Impala(args, envs, conv_norm=True, width=2, features=8)
    assert (wide.linear.in_features, wide(images).shape) == (64 * 11 * 11, (2, 8))


@pytest.mark.parametrize("outputs", [1, 3])
def test_an_mlp_takes_any_leading_dimensions(outputs):
    network, x = mlp([4, 8, outputs]), torch.randn(5, 2, 4)
    torch.testing.assert_close(network(x), torch.stack([network(rows) for rows in x]))
    torch.testing.assert_close(network(x[0, 0]), network(x)[0, 0])
    twins, x = mlp([4, 8, outputs], copies=2), torch.randn(2, 5, 3, 4)
    for own in range(2):
        torch.testing.assert_close(twins(x)[own, 1], twins(x[own, 1])[own])
    with refused("2 copies"):
        twins(x[0])


def test_an_mlp_refuses_wrong_sizes():
    with refused(r"takes \[..., 4\], not \[5, 1\]"):
        mlp([4, 1])(torch.ones(5, 1))  # which would broadcast
    for sizes, copies in [([4], None), ([4, 0, 2], None), ([4, 2], 0)]:
        with refused("1 or more"):
            mlp(sizes, copies)


def test_an_mlp_computes_with_the_weights_that_it_has_now():
    network, other, x = mlp([4, 8, 2]), mlp([4, 8, 2]), torch.randn(5, 4)
    expected, weights = other(x), dict(other.named_parameters())
    assert_same_bits(torch.func.functional_call(network, weights, x), expected)
    copied = copy.deepcopy(network)
    copied.load_state_dict(other.state_dict(), assign=True)
    assert_same_bits(copied(x), expected)
    assert not torch.equal(network(x), expected)
    network.weights[-1] = nn.Parameter(torch.zeros(8, 2))
    assert_same_bits(network(x), network.biases[-1].expand(5, 2))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_of_action_refuses_actions_that_are_not_one_a_row(device):
    outputs = torch.zeros(4, 3, device=device)
    for shape in [(), (1,), (2,), (2, 2), (4, 2), (1, 4)]:
        with refused(r"\[batch\] actions"):
            of_action(outputs, torch.zeros(shape, dtype=torch.long, device=device))
    with refused("integer"):
        of_action(outputs, torch.zeros(4, device=device))
    assert of_action(outputs, torch.zeros(4, 1, dtype=torch.uint8, device=device)).shape == (4,)
