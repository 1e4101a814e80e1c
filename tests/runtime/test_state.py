"""Whatever state a fork keeps, and wherever it keeps it, resumes to the same bits."""

from pathlib import Path

import pytest
from support import (
    TINY,
    assert_same_run,
    fork,
    read_config,
    refused,
    series,
    train,
    train_until,
)

from cleanrl_style import load

IMPORTS = """
import collections, itertools, random, types
import numpy as np


class Meter:
    def __init__(self):
        self.total = 0.0

"""
BUILT, LEARNED = (
    "\n    @torch.no_grad()",
    "    def update(self, batch: Batch) -> dict[str, Tensor]:\n",
)


def with_state(start, change, value, top=""):
    """A DQN that runs `change` at each update, and adds `value` to its rewards."""
    shaped = f"batch = batch._replace(reward=batch.reward + float({value}) / 100)"
    return fork(
        ("\n@dataclass", f"{IMPORTS}{top}\n\n@dataclass"),
        (BUILT, f"        {start}\n{BUILT}"),
        (LEARNED, f"{LEARNED}        {change}\n        {shaped}\n"),
    )


def assert_resumes(script, flags=TINY):
    train(script, "unbroken", **flags)
    for step in (152, 300):
        train_until(step, script, **flags)
    train(script, **flags)
    assert series("run", "losses/loss") == series("unbroken", "losses/loss") != []
    assert read_config("run")["inexact_resumes"] == []


STATES = {
    "counter": ("self.n = 0", "self.n += 1", "self.n"),
    "array": ("self.a = np.zeros(3)", "self.a[1] += 1", "self.a.sum()"),
    "optimizer in a list": (
        "self.p = torch.nn.Parameter(torch.ones(())); self.opts = [torch.optim.Adam([self.p])]",
        "self.p.grad = self.p.detach() ** 2; self.opts[0].step()",
        "self.p.detach()",
    ),
    "growing deque": (
        "self.seen = collections.deque(maxlen=5)",
        "self.seen.append(batch.obs.sum().item())",
        "sum(self.seen)",
    ),
    "counts of tuples": (
        "self.visits = collections.Counter()",
        "self.visits[tuple(batch.action[:2].tolist())] += 1",
        "max(self.visits.values())",
    ),
    "own object": ("self.meter = Meter()", "self.meter.total += 1", "self.meter.total"),
    "own generator": ("self.rng = np.random.default_rng(1)", "pass", "self.rng.random()"),
    "made later": ("pass", "self.late = getattr(self, 'late', 0) + 1", "self.late"),
    "None at first": (
        "self.last = None",
        "self.last = batch.obs if self.last is None else (self.last + batch.obs) / 2",
        "self.last.sum()",
    ),
    "on a layer": ("self.online.calls = 0", "self.online.calls += 1", "self.online.calls"),
    "scheduler": (
        "self.sgd = torch.optim.SGD([torch.ones(1)], 1.0); self.sgd.step(); "
        "self.decay = torch.optim.lr_scheduler.ExponentialLR(self.sgd, 0.9)",
        "self.decay.step()",
        "self.sgd.param_groups[0]['lr']",
    ),
}


@pytest.mark.parametrize("kind", STATES)
def test_state_on_the_agent_resumes(kind):
    assert_resumes(with_state(*STATES[kind]))


def test_a_global_of_the_script_resumes():
    assert_resumes(with_state("global N; N = 0", "global N; N += 1", "N", top="N = 0"))


def test_the_loops_own_variables_resume():
    script = fork(
        ("    for _ in run.steps():", "    noise, best = 1.0, []\n    for _ in run.steps():"),
        ("envs.send(agent.act(envs.obs, epsilon))", "envs.send(agent.act(envs.obs, noise))"),
        (
            "replay.add(envs.recv())",
            "replay.add(step := envs.recv())\n        best += [e.score for e in step.episodes]\n"
            "        noise *= 0.99 ** len(best)",
        ),
    )
    assert_resumes(script)
    assert_same_run("unbroken", "run")


def test_an_iterator_is_refused_at_the_start():
    with refused("agent.ticks is an iterator"):
        train(with_state("self.ticks = itertools.count()", "pass", "next(self.ticks)"), **TINY)
    assert not Path("run").exists()


def test_a_loaded_model_has_the_state_that_it_played_with():
    run = train(with_state(*STATES["array"]), **TINY)
    assert load("run").agent.a.tolist() == run.agent.a.tolist() == [0, 37, 0]


def test_a_mask_of_infinities_is_no_divergence():
    start = "self.register_buffer('mask', torch.tensor([0, -torch.inf])); self.low = self.mask * 2"
    assert_resumes(with_state(start, "pass", "0"))


def test_a_transform_is_played_back_with_its_own_state():
    script = fork(
        ("\n@dataclass", f"{IMPORTS}\n@dataclass"),
        (
            "    run = Run(args, Agent)",
            "    visits = collections.Counter()\n\n"
            "    def with_bonus(step):\n"
            "        cells = [round(float(obs[0]), 1) for obs in step.next_obs]\n"
            "        visits.update(cells)\n"
            "        bonus = [visits[cell] ** -0.5 for cell in cells]\n"
            "        return step._replace(reward=step.raw_reward + bonus)\n\n"
            "    run = Run(args, Agent, transform=with_bonus)",
        ),
    )
    assert_resumes(script)
    train("dqn_atari", "plain", **TINY)
    assert series("run", "losses/loss") != series("plain", "losses/loss")
    assert series("run", "charts/episodic_return") == series("run", "charts/episodic_length")


def test_a_transform_of_observations_is_refused():
    edit = "Run(args, Agent, transform=lambda step: step._replace(obs=step.obs / 2))"
    with refused("may not change observations"):
        train(fork(("Run(args, Agent)", edit)), **TINY)
