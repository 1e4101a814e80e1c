import copy
import weakref

import pytest
import torch
from support import assert_same_bits, refused
from torch import nn

from cleanrl_style.optim import Adam, RAdam, scale_learning_rates


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("gradient_layout", [torch.contiguous_format, torch.channels_last])
def test_adam_equals_torchs_in_any_memory_layout(layout, gradient_layout):
    torch.manual_seed(0)
    plain = [nn.Parameter(torch.randn(shape)) for shape in [(5, 3, 2, 4), (5, 3, 1, 1)]]
    ours = [nn.Parameter(weight.detach().clone(memory_format=layout)) for weight in plain]
    reference, adam = torch.optim.Adam(plain, 0.01, eps=1e-3), Adam(ours, 0.01, eps=1e-3)
    for _ in range(10):
        for weight in plain:
            weight.grad = 0.01 * torch.randn_like(weight)
        adam.step([weight.grad.clone(memory_format=gradient_layout) for weight in plain])
        reference.step()
    torch.testing.assert_close(ours, plain)


def test_minimize_equals_backward_and_step():
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(16, 1))
    ours, x = copy.deepcopy(plain).to(memory_format=torch.channels_last), torch.randn(8, 3, 3, 3)
    reference, adam = torch.optim.Adam(plain.parameters(), 0.01), Adam(ours.parameters(), 0.01)
    for _ in range(5):
        adam.minimize(ours(x).square().mean())
        reference.zero_grad()
        plain(x).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize("weight_decay", [0, 0.1])
@pytest.mark.parametrize("max_grad_norm", [0, 0.5])
@pytest.mark.parametrize(("ours", "torchs"), [(Adam, torch.optim.Adam), (RAdam, torch.optim.RAdam)])
def test_clipping_and_decay_equal_torchs(ours, torchs, max_grad_norm, weight_decay):
    torch.manual_seed(0)
    plain, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)), torch.randn(8, 3)
    network = copy.deepcopy(plain)
    settings = {"eps": 1e-3, "betas": (0.8, 0.99), "weight_decay": weight_decay}
    reference = torchs(plain.parameters(), 0.01, **settings, decoupled_weight_decay=True)
    adam = ours(network.parameters(), 0.01, **settings, max_grad_norm=max_grad_norm)
    for step in range(30):
        depth = 1 if step % 3 == 0 else 2  # so the last layer counts fewer steps
        adam.minimize(network[:depth](x).square().sum())
        reference.zero_grad()
        plain[:depth](x).square().sum().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), max_grad_norm or torch.inf)
        reference.step()
        torch.testing.assert_close(network.state_dict(), plain.state_dict())


def layer_and_loss():
    torch.manual_seed(0)
    layer, x = nn.Linear(3, 2), torch.randn(8, 3)
    return layer, lambda: 100 * layer(x).square().sum()


def clip(layer):
    nn.utils.clip_grad_norm_(layer.parameters(), 0.5)


def clear(layer):
    layer.zero_grad()


def grads(layer):
    return [weight.grad for weight in layer.parameters()]


@pytest.mark.parametrize(
    "update",
    [
        lambda adam, net, loss: (adam.zero_grad(), loss.backward(), clip(net), adam.step()),
        lambda adam, net, loss: (loss.backward(), clip(net), adam.step(), adam.zero_grad(False)),
        lambda adam, net, loss: (loss.backward(), clip(net), adam.step(grads(net)), clear(net)),
    ],
)
def test_clipping_between_backward_and_step_clips(update):
    (layer, loss), (reference, reference_loss) = layer_and_loss(), layer_and_loss()
    adam = Adam(layer.parameters(), 0.1, eps=1)
    clipping = Adam(reference.parameters(), 0.1, eps=1, max_grad_norm=0.5)
    for _ in range(4):
        update(adam, layer, loss())
        clipping.minimize(reference_loss())
    torch.testing.assert_close(layer.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    "update",
    [
        lambda adam, net, loss: (clip(net), adam.minimize(loss)),
        lambda adam, net, loss: (adam.minimize(loss), clip(net)),
        lambda adam, net, loss: (adam.zero_grad(), clip(net), adam.minimize(loss)),
        lambda adam, net, loss: (clear(net), adam.minimize(loss), clip(net)),
        lambda adam, net, loss: (loss.backward(retain_graph=True), clip(net), adam.minimize(loss)),
        lambda adam, net, loss: (
            *(clear(net), loss.backward(retain_graph=True)),
            *(clip(net), adam.minimize(loss)),
        ),
        lambda adam, net, loss: (clip(net), adam.step(torch.autograd.grad(loss, adam.parameters))),
        lambda adam, net, loss: (nn.utils.clip_grad_value_(net.bias, 1), adam.minimize(loss)),
    ],
)
def test_clipping_that_the_step_would_not_see_is_refused(update):
    layer, loss = layer_and_loss()
    adam = Adam(layer.parameters(), 0.1)
    with refused("--max-grad-norm"):
        for _ in range(2):
            update(adam, layer, loss())


@pytest.mark.parametrize("kind", [Adam, torch.optim.Adam])
def test_another_optimizer_may_clip_parameters_that_it_shares(kind):
    layer, loss = layer_and_loss()
    adam, other = Adam(layer.parameters(), 0.1), kind(layer.parameters(), 0.1)
    for _ in range(3):
        other.zero_grad()
        loss().backward()
        clip(layer)
        other.step()
        adam.minimize(loss())
    assert adam.steps.tolist() == [3, 3]


def test_minimize_leaves_no_grad_behind_and_a_copy_trains_alike():
    layer, _ = layer_and_loss()
    adam = Adam(layer.parameters(), 0.1)
    copied = copy.deepcopy((layer, adam))
    for network, optimizer in [(layer, adam), copied] * 2:
        optimizer.minimize(network(torch.ones(3)).square().sum())
    assert grads(layer) == [None, None]
    assert_same_bits(copied[0].state_dict(), layer.state_dict())


def test_a_shared_parameter_takes_one_step_and_frozen_or_unreached_ones_none():
    shared, frozen, unreached = (nn.Parameter(torch.ones(2)) for _ in range(3))
    adam = Adam([shared, frozen, shared, unreached], 0.25, weight_decay=1)
    frozen.requires_grad_(False)
    adam.minimize((shared + frozen).sum())
    assert torch.cat([shared, frozen, unreached]).tolist() == [0.5, 0.5, 1, 1, 1, 1]


def test_what_cannot_be_optimized_is_refused():
    layer, loss = layer_and_loss()
    for message, parameters in [
        ("empty", iter([])),
        ("takes parameters", layer.named_parameters()),
        ("takes parameters", layer),
        ("takes parameters", [{"params": layer.parameters()}]),
        ("takes parameters", [2 * layer.bias]),
    ]:
        with refused(message):
            Adam(parameters, 0.1)
    for settings in [{"lr": -1}, {"lr": torch.nan}, {"lr": 1, "betas": (0.9, 1)}]:
        with refused("must"):
            Adam(layer.parameters(), **settings)
    adam = Adam(layer.parameters(), 0.1)
    with refused("Take its mean"):
        adam.minimize(layer.bias)
    for unconnected in (loss().detach(), layer_and_loss()[1]()):
        with refused("no gradient reaches"):
            adam.minimize(unconnected)
    with refused("before backward"):
        adam.step()
    with refused("of its shape"):
        adam.step([torch.ones(2, 3), torch.ones(1)])
    layer.weight.data = layer.weight.data.T.contiguous().T
    with refused("layout"):
        adam.minimize(loss())
    assert not adam.steps.any()


@pytest.mark.parametrize("kind", [Adam, RAdam])
def test_a_reset_parameter_steps_as_in_a_new_optimizer_and_the_others_go_on(kind):
    old, renewed, kept = (nn.Parameter(torch.ones(2)) for _ in range(3))
    twin = nn.Parameter(torch.ones(2))
    adam, unbroken = kind([renewed, kept], 0.1), kind([old], 0.1)
    for step in range(20):
        if step == 10:
            adam.reset([renewed])
            twin.data.copy_(renewed.data)
            new = kind([twin], 0.1)
        adam.minimize((renewed**2 + kept**2).sum())
        unbroken.minimize((old**2).sum())
        if step >= 10:
            new.minimize((twin**2).sum())
    assert_same_bits([renewed, kept], [twin, old])
    adam.reset()
    assert not any(state.any() for state in [adam.steps, *adam.means, *adam.squares])
    with refused("not this optimizer's"):
        adam.reset([old])


def test_a_new_rate_is_used_annealed_and_kept():
    weight = torch.zeros(1)
    adam, resumed = Adam([weight], 1.0), Adam([weight], 1.0)
    tensor = adam.lr
    adam.lr = 4
    adam.lr *= 0.5
    scale_learning_rates([adam], 0.25)
    adam.step([torch.ones(1)])
    assert weight.item() == pytest.approx(-0.5) and adam.lr is tensor
    resumed.load_state_dict(adam.state_dict())
    assert resumed.lr == 2


def test_an_optimizer_that_never_stepped_does_not_keep_its_network_alive():
    weight = weakref.ref(Adam(nn.Linear(2, 2).parameters(), 0.1).parameters[0])
    assert weight() is None
