import pytest
import torch
from support import TINY, TINY_ATARI, assert_same_bits, parse_args
from torch import nn

from cleanrl_style.heads import Dueling, NoisyLinear, QuantileEmbedding, head, trunk
from cleanrl_style.networks import value_network
from cleanrl_style.optim import Target
from cleanrl_style.wrappers.make import make_envs


def test_a_noisy_layer_is_a_linear_one_with_factorized_noise_in_its_weights():
    layer, x = NoisyLinear(4, 3, sigma=0.5), torch.randn(5, 4)
    assert (layer.weight_sigma == 0.25).all() and (layer.bias_sigma == 0.25).all()
    nn.init.normal_(layer.weight_sigma)
    torch.manual_seed(0)
    normal = torch.randn(7)
    outputs, inputs = (normal.sign() * normal.abs().sqrt()).split([3, 4])
    weight = layer.weight + layer.weight_sigma * outputs.outer(inputs)
    expected = x @ weight.T + layer.bias + layer.bias_sigma * outputs
    torch.manual_seed(0)
    torch.testing.assert_close(found := layer(x), expected)
    gradients = [
        torch.autograd.grad(y.square().sum(), [*layer.parameters()]) for y in (found, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_noise_is_new_in_each_call_and_in_a_target_and_off_in_evaluation():
    layer, x = NoisyLinear(4, 3), torch.randn(5, 4)
    (target := Target(layer)).sync()
    assert len({y[0, 0].item() for y in (layer(x), layer(x), target(x), target(x))}) == 4
    state = torch.get_rng_state()
    torch.testing.assert_close(layer.eval()(x), x @ layer.weight.T + layer.bias)
    assert_same_bits(torch.get_rng_state(), state)


def test_dueling_centres_the_advantages_of_each_atom():
    advantage = torch.tensor([[[1.0, 0], [3, 8]]])
    dueling = Dueling(lambda _: torch.tensor([[[10.0, 20]]]), lambda _: advantage)
    assert dueling(None).tolist() == [[[9, 16], [11, 24]]]


def test_levels_are_embedded_by_their_cosines():
    embedding = QuantileEmbedding(parse_args("dqn_atari", **TINY), features=2, n_cosines=2)
    embedding.linear.load_state_dict({"weight": torch.eye(2), "bias": torch.tensor([0.0, 1])})
    features, tau = torch.tensor([[2.0, 3], [5, 7]]), torch.tensor([[0, 1 / 3], [1 / 2, 1]])
    expected = torch.tensor([[2, 6], [1, 1.5], [0, 0], [0, 14]])
    torch.testing.assert_close(embedding(features, tau), expected)


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        (TINY_ATARI, [3136, 512]),
        (TINY_ATARI | {"hidden_sizes": (8,)}, [512, 8]),
        (TINY | {"hidden_sizes": ()}, [4]),
        (TINY | {"hidden_sizes": (9, 8, 7), "layer_norm": True}, [8, 7]),
    ],
)
def test_a_trunk_and_a_plain_head_have_the_layers_of_a_value_network(flags, sizes):
    args = parse_args("dqn_atari", **flags)
    envs = make_envs(args.task, 2, 0)
    body, found = trunk(args, envs)
    assert found == sizes
    networks = nn.Sequential(body, head(args, sizes, 3, 5)), value_network(args, envs, 3, 5)
    ours, plain = (sorted(map(torch.numel, network.parameters())) for network in networks)
    assert ours == plain
    top = head(args, sizes, 3, 5, noise=0.5, dueling=True)
    outputs = top(body(torch.from_numpy(envs.obs)))
    assert (outputs.shape, outputs.dtype) == ((2, 3, 5), torch.float32)
