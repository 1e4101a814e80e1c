import functools
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import argv, cli, refused

from cleanrl_style.agents import tabular
from cleanrl_style.flags import parse_flags
from cleanrl_style.mdp import from_outcomes, load
from cleanrl_style.traces import follow, w1

METHODS = [tabular.one_step, tabular.cdrl]
CDRL_WITH_TIES = functools.partial(tabular.cdrl, tolerance=1e-8)


def iterates(method, mdp, count, pi=None):
    """[iteration, state, action, atom], from iteration 0 to `count`."""
    torch.manual_seed(0)
    return torch.cat(
        list(itertools.islice(tabular.exact(method, mdp, pi, mdp.uniform(1)), count + 1))
    )


def changes(etas, mdp):
    return w1(etas[1:], etas[:-1], mdp.atoms)


def random_mdp(seed, states=5, actions=3, gamma=0.8):
    """The MDP, and its P[x, a, x'], r[x, a, x'] and discount of each x'."""
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(states), (states, actions))
    r, ends = rng.normal(size=p.shape), np.arange(states) == 0
    outcomes = {
        x: {
            a: list(zip(p[x, a], range(states), r[x, a], ends, strict=True)) for a in range(actions)
        }
        for x in range(states)
    }
    atoms = [-30, *np.sort(rng.uniform(-5, 5, 6)), 30]
    return from_outcomes(outcomes, gamma, atoms), p, r, gamma * ~ends


def test_one_step_converges_on_the_slides_example():
    mdp = load("slides")
    etas = iterates(tabular.one_step, mdp, 60)
    assert_allclose(etas[:2, 0, 1] @ mdp.atoms, [3.5, 2.25])
    assert_allclose(etas[-1] @ mdp.atoms, [[2, 2], [4, 4]])
    for eta in (etas[-1], mdp.fixed_point(None)):
        assert_allclose(eta[0, 1], [2 / 19, 15 / 38, 75 / 158, 2 / 79])


def test_cdrl_swings_on_the_slides_example_only_once_actions_tie():
    mdp = load("slides")
    second = iterates(CDRL_WITH_TIES, mdp, 1000)[20:, 0, 1, 1]
    assert_allclose([second.min(), second.max()], [0.609, 0.7045], atol=1e-3)
    strict = iterates(tabular.cdrl, mdp, 24)
    assert (changes(strict, mdp).diff() < 0).all()
    assert changes(strict, mdp)[-1] < 1e-6


def test_cdrl_cycles_without_ties_and_one_step_does_not():
    mdp = load("alternating")
    ours, theirs = (iterates(method, mdp, 22) for method in METHODS)
    q = theirs @ mdp.atoms
    assert_allclose(q, ours @ mdp.atoms)
    assert_allclose(q[1:4, 0, 0] - q[1:4, 0, 1], [-1 / 2, 1 / 8, -1 / 32])
    cycle = sorted(theirs[-2:, 0, 0].tolist())
    assert_allclose(cycle, [[0, 1, 0, 0], [1 / 14, 6 / 7, 1 / 14, 0]], atol=1e-5)
    assert_allclose(ours[-1, 0, 1], [1 / 8, 3 / 4, 1 / 8, 0], atol=1e-5)
    assert changes(theirs, mdp)[19] == pytest.approx(0.285714, abs=2e-6)
    assert changes(ours, mdp)[19] == pytest.approx(9.5e-7, rel=0.01)


@pytest.mark.parametrize("control", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_means_are_value_iterations(seed, control):
    mdp, p, r, discount = random_mdp(seed)
    policy = np.array([0.5, 0.2, 0.3])
    q = np.zeros(p.shape[:2])
    for _ in range(150):
        q = (p * (r + discount * (q.max(1) if control else q @ policy))).sum(-1)
    pi = None if control else torch.from_numpy(policy)
    ours, theirs = (iterates(method, mdp, 150, pi)[-1] for method in METHODS)
    assert_allclose(ours, mdp.fixed_point(pi), atol=1e-9)
    for eta in (ours, theirs):
        assert_allclose(eta @ mdp.atoms, q, atol=1e-9)
        assert_allclose(eta.sum(-1), 1)


@pytest.mark.parametrize("pi", [None, torch.tensor([0.9, 0.1], dtype=torch.float64)])
def test_sampling_approaches_the_fixed_point(pi):
    mdp = random_mdp(0, states=3, actions=2, gamma=0.5)[0]
    torch.manual_seed(0)
    steps = tabular.sampled(tabular.one_step, mdp, pi, mdp.uniform(16), 0.8)
    trace = follow(steps, 3000, mdp, mdp.fixed_point(pi))
    distance = trace.measures["distance"][:, [trace.iterations.index(t) for t in (10, 100, 3000)]]
    early, middle, late = distance.mean(0)
    assert late < middle / 3 < early / 6
    assert distance[:, -1].max() < 0.3
    assert len(set(distance[:, -1])) == 16


def test_a_sample_changes_one_entry_and_both_methods_keep_one_q():
    mdp, tables = load("alternating"), []
    for method in METHODS:
        torch.manual_seed(0)
        steps = tabular.sampled(method, mdp, None, mdp.uniform(4), 0.7)
        tables.append(torch.stack([eta.clone() for eta in itertools.islice(steps, 50)]))
        assert (tables[-1].diff(dim=0).abs().sum(-1) > 0).sum((2, 3)).max() == 1
    assert_allclose(tables[0] @ mdp.atoms, tables[1] @ mdp.atoms, atol=1e-12)


def test_toy_text_tasks():
    lake = load("FrozenLake-v1", gamma=0.99)
    assert (lake.atoms[0], lake.atoms[-1]) == (0, 1)
    assert lake.fixed_point(None)[lake.shown] @ lake.atoms == pytest.approx(0.542026, abs=1e-6)
    cliff = load("CliffWalking-v1")
    eta = iterates(tabular.one_step, cliff, 250)[-1][cliff.shown]
    assert eta @ cliff.atoms == pytest.approx(-(1 - 0.9**13) / 0.1)  # 13 steps along the edge


def test_with_no_flags_it_draws_the_slides_example():
    done = cli("train", "tabular")
    assert done.returncode == 0, done.stdout
    folder = Path("runs/slides__tabular__exact-control")
    assert (folder / "tabular.png").read_bytes().startswith(b"\x89PNG")
    assert "CDRL at state 0, action 1" in (folder / "tabular.svg").read_text()
    rows = [line.split(",") for line in (folder / "tabular.csv").read_text().splitlines()]
    last = {row[0]: [*map(float, row[3:])] for row in rows if row[1:3] == ["change", "60"]}
    assert last["CDRL"][1] > 0.05
    assert last["One-step"][2] < 1e-12


def test_one_seed_of_sampled_evaluation(capsys):
    flags = {"env_id": "FrozenLake-v1", "mode": "sampled", "task": "evaluation", "seeds": 1}
    traces = tabular.main(tabular.Args(**flags, iterations=30, run_dir="lake"))
    assert_allclose(traces["One-step"].shown.sum(-1), np.ones((1, 30)))
    assert "[" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"env_id": "CartPole-v1"}, "no table of transitions"),
        ({"env_id": "FrozenLak-v1"}, "FrozenLake"),
        ({"atoms": (0, 2, 1)}, "--atoms must be two or more increasing"),
        ({"gamma": 1}, "--gamma must be"),
        ({"step_exponent": 0.5}, "--step-exponent must be"),
        ({"run_dir": __file__}, "cannot use --run-dir"),
    ],
)
def test_bad_input_is_refused(flags, message):
    with refused(message):
        tabular.main(parse_flags(tabular.Args, argv(**flags)))
