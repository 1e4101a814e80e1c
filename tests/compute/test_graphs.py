"""A graph gives what the Python would have, whatever a fork does."""

import itertools
import random
import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fake_streams import fake_graphs
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, load_script, needs_gpu, parse_args
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from cleanrl_style.compute.branches import Schedule
from cleanrl_style.compute.cuda_graphs import Graphed
from cleanrl_style.compute.device import seed_everything
from cleanrl_style.compute.graph_guards import Watch
from cleanrl_style.compute.tracing import storages, written_storages
from cleanrl_style.wrappers.make import make_envs

memories = st.sets(st.integers(0, 7), max_size=3)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(memories, memories, memories), max_size=30), st.integers(1, 6))
def test_operations_that_touch_the_same_memory_keep_their_order(program, lanes):
    schedule, last, after, touched = Schedule(lanes), {}, {0: set()}, {}
    for own, (read, written, made) in enumerate(program, 1):
        made = {8 + own} if made else set()
        read = read | {8 + memory for memory in read if 0 < memory < own}
        lane, awaited = schedule.place(read | written, written)
        schedule.made(made)
        direct = {*awaited, *([last[lane]] if lane in last else [])}
        after[own], last[lane] = direct.union(*(after[other] for other in direct)), own
        assert 0 in after[own]
        for other, (other_used, other_written) in touched.items():
            if other_written & (read | written) or other_used & written:
                assert other in after[own]
        touched[own] = read | written | made, written | made


def test_readers_of_one_tensor_run_side_by_side():
    schedule = Schedule(4)
    assert [schedule.place({"x"}, ()) for _ in range(3)] == [(0, [0]), (1, [0]), (2, [0])]


def test_writes_are_found_in_lists_keywords_and_batch_statistics():
    a, b, c = torch.zeros(3), torch.zeros(3), torch.zeros(2, 3)
    ops = torch.ops.aten
    assert written_storages(ops._foreach_add_.List, ([a[1:]], [b[1:]]), {}) == storages(a)
    assert written_storages(ops.add.out, (a, a), {"out": b}) == storages(b)
    norm = (c, None, None, a, b, True, 0.1, 1e-5)
    assert written_storages(ops.native_batch_norm.default, norm, {}) == storages((a, b))


def watched_agent():
    args = parse_args("sac_ddm", env_id="CartPole-v1")
    agent = load_script("sac_ddm").Agent(args, make_envs(args.task, 1, 0, actions=args.actions))
    agent.args, agent.options = args, {"weights": [1.0]}
    return agent, Watch(agent, agent.update)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda agent: setattr(agent, "mixing", False), "in agent changes"),
        (lambda agent: setattr(agent, "new", 1), "in agent changes"),
        (lambda agent: setattr(agent.args, "tau", 0.5), "agent.args"),
        (lambda agent: setattr(agent.actor_adam, "eps", 0.5), "agent.actor_adam"),
        (lambda agent: agent.options["weights"].append(2.0), "agent.options.weights"),
        (lambda agent: setattr(agent, "actor", nn.Linear(1, 1)), "agent._modules"),
        (lambda agent: setattr(agent.beta, "data", torch.ones(2)), ".data is replaced"),
    ],
)
def test_a_change_that_a_graph_would_miss_is_named(change, named):
    agent, watch = watched_agent()
    agent.target.sync(0.5)
    agent.beta.add_(1)
    assert watch.obstacle() is None
    change(agent)
    assert named in watch.obstacle()


def test_a_scripts_globals_are_watched(monkeypatch):
    _, watch = watched_agent()
    monkeypatch.setattr(load_script("sac_ddm"), "count", 1, raising=False)
    assert "the script" in watch.obstacle()


HIDING_PLACES = """
import functools, torch

SCALE = 1
def counter():
    count = 0
    def tick():
        nonlocal count
        count += 1
    return tick
def remembers(seen=[]):
    seen.append(1)
def doubles():
    global SCALE
    SCALE *= 2
class Slotted:
    __slots__ = ("count",)
    def __call__(self):
        self.count = 1
class Base:
    count = 0
class Shared(Base):
    def tick(self):
        Base.count += 1
"""


@pytest.mark.parametrize(
    "held",
    [
        "counter()",
        "remembers",
        "doubles",
        "torch.no_grad()(doubles)",
        "functools.partial(list.append, [], 1)",
        "Slotted()",
        "Shared().tick",
    ],
)
def test_state_in_a_closure_a_class_or_another_module_is_watched(held):
    agent, helper = nn.Module(), {"__name__": "helper"}
    exec(HIDING_PLACES, helper)
    agent.change = eval(held, helper)
    watch = Watch(agent, agent.forward)
    assert watch.obstacle() is None
    agent.change()
    assert "changes" in watch.obstacle()


def counts(self, x):
    self.count += 1
    return x * (2 if self.count % 10 == 0 else 1)


def rebinds(self, x):
    self.total = self.total + x
    return self.total


def steps_torch_adam(self, x):
    if not hasattr(self, "adam"):
        self.adam = torch.optim.Adam(self.parameters(), fused=True)
    self.adam.zero_grad()
    self.norm(x).square().sum().backward()
    self.adam.step()
    return self.norm.weight.detach().clone()


def keeps_a_generator(self, x):
    if not hasattr(self, "generator"):
        self.generator = np.random.default_rng(0)
    return x * (2 if self.generator.random() < 0.1 else 1)


def bypasses_pytorch(self, x):
    slow = (x.sum() * self.large @ self.large).mean()
    with _disable_current_modes():
        unseen = slow + 1
    return unseen * 2


def waits(self, x):
    """No operation shows this, and a capture cannot hold it."""
    noise = torch.rand_like(x)
    torch.cuda.synchronize()
    return x + noise


def enclosed_counter():
    counter = itertools.count()
    return lambda self, x: x * next(counter)


# What makes each method, and why it gets no graph.
FORKS = {
    "counter": (lambda: counts, "Python value in agent"),
    "rebinding": (lambda: rebinds, "Python value in agent"),
    "torch.optim": (lambda: steps_torch_adam, "agent.adam is a"),
    "own generator": (lambda: keeps_a_generator, "agent.generator is a"),
    "closure": (enclosed_counter, "counter.* is a count"),
    "random": (lambda: lambda _, x: x * (random.random() < 0.1), "draws from Python's"),
    "numpy": (lambda: lambda _, x: x * (np.random.rand() < 0.1), "draws from Python's"),
    "branch": (lambda: lambda _, x: x * 2 if x.sum() > 70 else x, "reads a tensor's value"),
    "mask": (lambda: lambda _, x: x[x > 3].sum(), "reads a tensor's value"),
    "cpu draw": (lambda: lambda _, x: x * torch.rand(()), "on the CPU"),
    "constant": (lambda: lambda _, x: x * torch.tensor([1, 2], device=x.device), "value|CPU"),
    "argument": (lambda: lambda _, x: x.mul_(2), "argument in place"),
    "object": (lambda: lambda _, x: SimpleNamespace(mean=x + 1), "returns more"),
    "failed capture": (lambda: waits, "capture failed"),
    "dropout": (lambda: lambda _, x: nn.functional.dropout(x), None),
    "batch norm": (lambda: lambda self, x: self.norm(x) + self.norm(x * 3), None),
    "inference mode": (lambda: torch.inference_mode()(lambda _, x: (x + 1).T.reshape(-1)), None),
    "own kernel": (lambda: bypasses_pytorch, None),
}


ONLY_CUDA_CAN_TELL = ("branch", "mask", "cpu draw", "own kernel", "failed capture")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    with fake_graphs() if request.param == "cpu" else nullcontext():
        yield torch.device(request.param)


def calls(method, device, graphed):
    seed_everything(0)
    agent = nn.Module()
    with device:
        agent.norm, agent.count, agent.total = nn.BatchNorm1d(2), 0, torch.zeros(())
        agent.large = torch.rand(1024, 1024)
        inputs = [torch.rand(4, 2) + n for n in range(30)]
    function = Graphed(method.__get__(agent), device, agent) if graphed else method.__get__(agent)
    outputs = [function(x) for x in inputs]
    outputs = [x.mean if isinstance(x, SimpleNamespace) else x for x in outputs]
    return function, (outputs, inputs, agent.state_dict())


@pytest.mark.parametrize("fork", FORKS)
def test_a_fork_gets_the_results_of_its_python(fork, device):
    if device.type == "cpu" and fork in ONLY_CUDA_CAN_TELL:
        pytest.skip("needs a GPU")
    make, reason = FORKS[fork]
    (_, expected), (graphed, found) = calls(make(), device, False), calls(make(), device, True)
    assert_same_bits(found, expected)
    assert re.search(reason, graphed.obstacle) if reason else graphed.obstacle is None


def test_a_value_that_the_loop_sets_later_takes_effect(device):
    graphed, _ = calls(lambda self, x: x + self.count, device, True)
    assert graphed.obstacle is None
    graphed.__wrapped__.__self__.count = 5
    assert graphed(torch.zeros(4, 2, device=device)).mean().item() == 5


@pytest.mark.parametrize("kind", [int, np.array])
def test_other_arguments_may_vary_too(kind, device):
    graphed, zero = Graphed(lambda x, n: x + int(n), device), torch.zeros((), device=device)
    assert [graphed(zero, kind(n)).item() for n in range(20)] == [*range(20)]
    assert "neither a float nor" in graphed.obstacle


def test_each_replay_draws_afresh_and_takes_its_inputs(device):
    inner = Graphed(torch.rand_like, device)
    graphed = Graphed(lambda x, scale: (x * scale, inner(x)), device)
    outputs = [graphed(torch.full((4,), n, device=device).float(), n / 2) for n in range(8)]
    assert graphed.obstacle is None
    assert [product[0].item() for product, _ in outputs] == [n * n / 2 for n in range(8)]
    assert len({noise[0].item() for _, noise in outputs}) == 8
