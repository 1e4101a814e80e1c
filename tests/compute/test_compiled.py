"""A compiled update gives what the Python would have, whatever a fork does."""

import itertools
import json
import random
import re
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from baseline_flags import tiny
from support import (
    TINY,
    TINY_ATARI,
    assert_same_bits,
    assert_same_run,
    each_turn,
    fork,
    read_model,
    series,
    train,
    train_until,
)
from torch import nn
from torch.utils._pytree import tree_leaves

from cleanrl_style.compute import inductor
from cleanrl_style.compute.compiled import Compiled
from cleanrl_style.compute.device import seed_everything
from cleanrl_style.compute.tracing import run_lines
from cleanrl_style.optim import Adam, Target
from cleanrl_style.runtime import launch
from cleanrl_style.runtime.state import State

needs_compiler = pytest.mark.skipif(not inductor.has_compiler(), reason="needs g++")
SHALLOW = {"hidden_sizes": ()}
AGENTS = {
    "os_c51_atari": TINY_ATARI | {"encoder": "small", "mixed_precision": False},
    "c51_atari": SHALLOW | {"max_grad_norm": 0.1, "weight_decay": 0.1, "anneal_lr": True},
    "dqn_atari": SHALLOW,
    "rainbow_atari": SHALLOW,
    "qrdqn_atari": SHALLOW,
    "iqn_atari": SHALLOW,
    "pqn_atari": SHALLOW,
    "sac_discrete": SHALLOW,
    "sac_ddm": {},
    "sac_gumbel": {"env_id": "Reacher-v5"},  # the compiler would lay its noise out otherwise
    "sac_continuous": {"env_id": "Reacher-v5"},
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))


@pytest.fixture
def built(monkeypatch):
    """In place of the compiler, each trace is run line by line. This lists them."""
    traces = []

    def build(trace, path):
        path.write_text(str(len(traces)))
        traces.append(trace)

    def load(path):
        return torch.no_grad()(partial(run_lines, traces[int(path.read_text())], substitutes={}))

    monkeypatch.setattr(inductor, "has_compiler", lambda: True)
    monkeypatch.setattr(inductor, "build", build)
    monkeypatch.setattr(inductor, "load", load)
    return traces


def learned(agent):
    return deepcopy((agent.state_dict(), State(agent, "").save()["helpers"]))


@needs_compiler
@pytest.mark.parametrize("script", AGENTS)
def test_every_output_and_weight_is_the_eager_updates(script, monkeypatch, capsys):
    """Each update of a run is made both ways, from the same state."""
    call, compared = Compiled.__call__, []

    def both(self, *inputs):
        agent = self.__wrapped__.__self__
        before, draws = learned(agent), torch.get_rng_state()
        eager = self.__wrapped__(*inputs), learned(agent), torch.get_rng_state()
        agent.load_state_dict(before[0])
        State(agent, "").load({"helpers": before[1]}, torch.device("cpu"))
        torch.set_rng_state(draws)
        logs = call(self, *inputs)
        assert [*logs] == [*eager[0]]
        compiled = logs, learned(agent), torch.get_rng_state()
        torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=2e-6)
        compared.append(len(tree_leaves(compiled)))
        return logs

    monkeypatch.setattr(Compiled, "__call__", both)
    train(script, **tiny(script, AGENTS[script]), compile=True)
    assert len(compared) >= 6 and "without compiling" not in capsys.readouterr().out

    monkeypatch.setattr(Compiled, "__call__", call)
    monkeypatch.setattr(inductor, "build", None)  # the cache serves another seed
    flags = tiny(script, AGENTS[script] | {"compile": True, "seed": 2})
    train(script, "whole", **flags)
    train_until(250, script, "pieces", **flags)
    train(script, "pieces", **flags)
    assert_same_run("whole", "pieces")
    assert "ompiling" not in capsys.readouterr().out


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        self.adam, self.target = Adam(self.parameters(), 0.1), Target(self.net)
        self.count, self.total, self.grid = 0, torch.zeros(()), torch.zeros(2, 2)
        self.row, self.twin = self.grid[1], self.grid.detach()[0].detach()


def counts(self, x):
    self.count += 1
    return x * (2 if self.count % 10 == 0 else 1)


def rebinds(self, x):
    self.total = self.total + x
    return self.total


def enclosed_counter():
    counter = itertools.count()
    return lambda _, x: x * next(counter)


def syncs(self, x):
    self.target.sync(0.5)
    return self.target(x)


def by_backward(self, x):
    self.adam.zero_grad()
    self.net(x).square().sum().backward()
    self.adam.step()
    return x * self.net[0].bias.grad


# What makes each change to the input, and why that is not compiled.
FORKS = {
    "counter": (lambda: counts, "Python value in agent"),
    "rebinding": (lambda: rebinds, "Python value in agent"),
    "closure": (enclosed_counter, "is a count"),
    "backward": (lambda: by_backward, "calls backward"),
    "random": (lambda: lambda _, x: x * (random.random() < 0.1), "draws from Python's"),
    "numpy": (lambda: lambda _, x: x * (np.random.rand() < 0.1), "draws from Python's"),
    "seed": (lambda: lambda _, x: torch.manual_seed(3) and x + torch.rand(2), "seeds torch's"),
    "branch": (lambda: lambda _, x: x * 2 if x.sum() > 70 else x, "reads a tensor's value"),
    "mask": (lambda: lambda _, x: x + x[x > 3].sum(), "reads a tensor's value"),
    "list": (lambda: lambda _, x: x * (max(x[0].tolist()) > 9), "reads a tensor's value"),
    "array": (lambda: lambda _, x: x * int(np.asarray(x).max()), "reads a tensor's value"),
    "constant": (lambda: lambda _, x: x * torch.tensor([1, 2]), "from Python's or NumPy's"),
    "argument": (lambda: lambda _, x: x.mul_(2), "argument in place"),
    "alias": (lambda: lambda self, x: self.grid.add_(1).sum() * self.twin + x, "shares its"),
    "view": (lambda: lambda self, x: self.grid.add_(1).sum() * self.row + x, None),
    "dropout": (lambda: lambda _, x: nn.functional.dropout(x), None),
    "running sum": (lambda: lambda self, x: x + self.total.add_(x.mean()), None),
    "sync": (lambda: syncs, None),
}


def updates(change, compiled, between=lambda agent, number: None):
    def update(self, x):
        self.adam.minimize(loss := self.net(change(self, x))[0].sum())
        return {"loss": loss.detach(), "total": self.total.clone()}

    seed_everything(0)
    agent, inputs, outputs = Learner(), [torch.rand(4, 2) + n for n in range(24)], []
    method = Compiled(update.__get__(agent), agent) if compiled else update.__get__(agent)
    for number, x in enumerate(inputs):
        between(agent, number)
        outputs.append(method(x))
    return method, (outputs, inputs, learned(agent), torch.rand(1))


@pytest.mark.parametrize("name", FORKS)
def test_a_fork_gets_the_results_of_its_python(name, built):
    make, reason = FORKS[name]
    (_, expected), (method, found) = updates(make(), False), updates(make(), True)
    assert_same_bits(found, expected)
    assert re.search(reason, method.obstacle) if reason else method.obstacle is None
    assert len(built) == (not reason)


LATE_CHANGES = {
    "number": lambda agent: setattr(agent, "count", 3),
    "mode": lambda agent: agent.net.eval(),
    "freezing": lambda agent: agent.net[0].requires_grad_(False),
    "gradient hook": lambda agent: agent.net[1].weight.register_hook(torch.neg),
    "forward hook": lambda agent: agent.net.register_forward_hook(lambda _, __, y: 2 * y),
    "eps": lambda agent: setattr(agent.adam, "eps", 1.0),
    "data": lambda agent: setattr(agent.total, "data", torch.ones(())),
}


@pytest.mark.parametrize("name", [*LATE_CHANGES, "rate"])
def test_a_change_takes_effect_however_late(name, built):
    def between(agent, number):
        if number == 20:
            LATE_CHANGES.get(name, lambda agent: setattr(agent.adam, "lr", 0.5))(agent)

    def change(self, x):
        return x.pow(1 + self.count)

    (_, expected), (method, found) = (updates(change, each, between) for each in (False, True))
    assert_same_bits(found, expected)
    assert len(built) == 1 and (method.obstacle is None) == (name == "rate")


def test_a_number_as_an_argument_is_never_frozen(built):
    agent = Learner()
    method = Compiled(lambda n: agent.total.add_(n).clone(), agent)
    assert [method(n).item() for n in range(4)] == [0, 1, 3, 6]
    assert "an argument" in method.obstacle and not built


def test_the_first_two_kinds_of_call_are_compiled_also_after_a_resume(built):
    agent = Learner()
    first, resumed = (Compiled(lambda x: agent.total.add_(x.sum()).clone(), agent) for _ in "ab")
    assert [first(torch.ones(n)).item() for n in (1, 2, 1)] == [1, 3, 4]
    resumed.load_state_dict(first.state_dict())
    assert resumed(torch.ones(3)).item() == 7
    assert len(built) == 2


@pytest.mark.parametrize("fault", ["no compiler", "failure", "wrong weights", "no cache"])
def test_a_run_that_cannot_compile_is_the_eager_run_and_says_why(fault, built, monkeypatch, capsys):
    load = inductor.load

    def twice(path):
        return lambda tensors: (load(path)(tensors), load(path)(tensors))[0]

    if fault == "no cache":
        Path("cache").touch()
    else:
        name, value = {
            "no compiler": ("has_compiler", lambda: False),
            "failure": ("build", None),
            "wrong weights": ("load", twice),
        }[fault]
        monkeypatch.setattr(inductor, name, value)
    train("dqn_atari", "compiled", **TINY, compile=True)
    cause = {"no compiler": "no C++ compiler", "wrong weights": "other results"}.get(fault)
    assert capsys.readouterr().out.count(cause or "compiling failed") == 1
    train("dqn_atari", "eager", **TINY)
    assert_same_bits(read_model("compiled"), read_model("eager"))
    assert not [path for path in Path().rglob("*.pt2") if "draft" not in path.name]


@pytest.mark.parametrize("stop", [200, 204, 208, 300])
def test_a_resumed_run_stops_compiling_where_an_unbroken_one_does(stop, built, capsys):
    def change(run):
        run.agent.phase = 1 + (run.step > 200)

    with each_turn(change):
        train_until(stop, "dqn_atari", **TINY, compile=True)
        capsys.readouterr()
        run = train("dqn_atari", **TINY)
    assert "without compiling, and so slower: a Python value in agent" in capsys.readouterr().out
    assert run.args.compile and len(built) == 1


@pytest.mark.parametrize("script", ["os_c51_atari", "rainbow_atari", "pqn_atari", "sac_ddm"])
def test_evaluating_saving_and_filming_leave_it_compiled(script, built, capsys):
    flags = {"eval_episodes": 1, "eval_frequency": 150, "snapshot_frequency": 150, "compile": True}
    flags |= {"capture_video": True, "video_steps": 2, "checkpoint_frequency": 100}
    train(script, **tiny(script, flags))
    assert len(built) == 1 and "without compiling" not in capsys.readouterr().out


def test_a_scripts_first_warning_is_no_change(built, capsys):
    warn = "        if run.step == 300:\n            __import__('warnings').warn('late')\n"
    with pytest.warns(match="late"):
        train(fork(("        envs.send(", f"{warn}        envs.send(")), **TINY, compile=True)
    assert len(built) == 1 and "without compiling" not in capsys.readouterr().out


def test_syncs_within_a_compiled_update_are_counted(built):
    script = fork(("        q = of_action", "        self.target.sync(0.1)\n        q = of_action"))
    train(script, **TINY, compile=True)
    assert len(built) == 1 and series("run", "charts/target_syncs")[-1] == 300 // 8 + 6


def test_only_long_runs_compile_by_default_and_a_run_keeps_its_choice(built, monkeypatch):
    monkeypatch.setattr(launch, "FEWEST_COMPILED_UPDATES", 40)
    longer = TINY | {"total_timesteps": 440}
    train("dqn_atari", "short", **TINY)
    train("dqn_atari", "short", **longer)
    train("dqn_atari", "refused", **longer, compile=False)
    assert not built
    train("dqn_atari", "long", **longer)
    stored = (json.loads(Path(name, "config.json").read_text()) for name in ("short", "long"))
    assert [config["args"]["compile"] for config in stored] == [False, True] and len(built) == 1
