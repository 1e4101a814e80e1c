"""Verdicts, the table of recorded runs, and the figures that need no environment."""

import itertools
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import TINY, argv, fork, refused

from benchmarks.experiments import (
    claims,
    critic_shapes,
    findings,
    learning,
    papers,
    recorded,
    six_games,
)
from benchmarks.experiments.learning_code import learning_code
from benchmarks.experiments.recorded import Cell, RecordOptions, obtain
from benchmarks.experiments.squashed_entropy import entropies
from benchmarks.experiments.verdicts import (
    FAILS,
    HOLDS,
    OPEN,
    compare,
    confounds,
    measured,
    verdict,
    welch,
)
from cleanrl_style.flags import parse_flags
from cleanrl_style.report.human import baselines
from cleanrl_style.report.results import BINS, Result, write_table


def finished(**fields):
    usual = {"steps": 1000, "evaluation": 0, "diverged": None, "hyperparameters": {}}
    return mock.Mock(**usual | fields)


def runs(*scores, **settings):
    """Each rises evenly from 0 to its score."""
    return [
        finished(evaluation=s, returns=[*np.linspace(0, s, BINS)], hyperparameters=settings)
        for s in scores
    ]


@given(st.integers(0, 2**32), st.integers(2, 6), st.integers(2, 6))
def test_the_interval_is_welchs(seed, first, second):
    generator = np.random.default_rng(seed)
    x, y = generator.normal(0, 1, first), generator.normal(1, 5, second)
    expected = stats.ttest_ind(x, y, equal_var=False).confidence_interval(0.95)
    assert welch(x, y, 0.05)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "others", "above", "level", "differs"),
    [
        ((99, 100, 101), (49, 50, 51), HOLDS, FAILS, HOLDS),
        ((49, 50, 51), (99, 100, 101), FAILS, FAILS, HOLDS),
        ((99, 100, 101), (101, 100, 99), OPEN, HOLDS, FAILS),
        ((500, 500, 500), (500, 500, 500), FAILS, HOLDS, FAILS),
        ((0, 100, 200), (49, 50, 51), OPEN, OPEN, OPEN),  # a higher mean is not enough
    ],
)
def test_outcomes(scores, others, above, level, differs):
    for relation, expected in {"above": above, "level": level, "differs": differs}.items():
        assert compare(runs(*scores), runs(*others), "final", relation).outcome == expected


def test_the_best_of_three_methods_needs_a_wider_gap():
    close = runs(102, 103, 104), runs(99, 100, 101)
    assert compare(*close, "final", "above").outcome == HOLDS
    assert compare(*close, "final", "above", tries=3).outcome == OPEN


def test_curves_begin_at_the_first_episodes_return():
    late = [finished(returns=[None] * 5 + [2.0] * 5 + [12.0] * 40, steps=10_000_000)]
    assert (measured(late, "start"), measured(late, "curve")) == (2, 10)
    late[0].steps = 300_000
    assert measured(late, "start") == 10


@pytest.mark.parametrize(
    ("outcomes", "needed", "expected"),
    [
        ([], 3, "not yet run"),
        ([HOLDS, HOLDS], 3, "inconclusive"),
        ([HOLDS, HOLDS], 2, "reproduced"),
        ([FAILS], 3, "not reproduced"),
        ([FAILS, OPEN, HOLDS], 2, "inconclusive"),
    ],
)
def test_verdicts_over_three_tasks(outcomes, needed, expected):
    assert verdict(outcomes, 3, needed) == expected


def test_runs_are_trained_once_and_a_changed_setting_is_missing_again():
    flags = " ".join(argv(**TINY | {"eval_episodes": 1}))
    cell = Cell("Mine", "Pole", "dqn_atari", flags, (1, 2))
    options = RecordOptions(results="table.jsonl", sweep_dir="sweep")
    first = obtain([cell], options)
    assert [run.seed for run in first[cell]] == [1, 2]

    others = [cell._replace(flags=f"{flags} --gamma 0.5"), cell._replace(seeds=(1, 2, 3))]
    with mock.patch.object(recorded, "run_sweep", side_effect=AssertionError):
        assert obtain([cell], options) == first
        looking = RecordOptions(results="table.jsonl", dry_run=True, out="drawn")
        assert obtain([cell, *others], looking) == first
    assert "Mine" in Path("drawn/scores.csv").read_text()
    assert recorded.is_current(cell, first[cell])

    with mock.patch.multiple(
        recorded, learning_code=lambda _: "edited", run_sweep=mock.DEFAULT
    ) as new:
        assert not recorded.is_current(cell, obtain([cell], looking)[cell])
        obtain([cell], RecordOptions(results="table.jsonl", wait=False))
    assert len(new["run_sweep"].call_args.args[0]) == 2


@pytest.mark.parametrize(
    ("module", "selection", "message"),
    [
        (claims, {"only": ("swimmer",), "env_ids": ("Pong-v5",)}, "are about Swimmer-v5"),
        (learning, {"scripts": ("dqn",)}, "no row .* dqn"),
    ],
)
def test_a_wrong_selection_is_refused(module, selection, message):
    with refused(message):
        module.table(module.Selection(**selection))


def test_the_six_games_are_summed_up_only_when_all_have_run():
    def last_rows(count):
        levels = zip(six_games.GAMES[:count], (0, 0.1, 0.2, 0.4, 1, 1), strict=False)
        scores = {game: np.interp(x, (0, 1), baselines()[game]) for game, x in levels}
        with mock.patch.object(
            six_games,
            "obtain",
            lambda cells, _: {c: runs(scores[c.task]) for c in cells if c.task in scores},
        ):
            return six_games.table(six_games.Selection()).splitlines()[-2:]

    assert last_rows(6) == ["| Mean |  | 0.45 |", "| Median |  | 0.30 |"]
    assert "not yet run" in last_rows(5)[-1]


def test_an_unknown_claim_is_refused_with_the_known_ones():
    with refused("--only must be one of .*swimmer.*, not swimer"):
        parse_flags(claims.Selection, ["--only", "sac-level", "swimer"])


def test_a_squashed_gaussians_entropy_rises_and_then_falls():
    narrow, middle, wide = entropies(torch.tensor([0.01, 0.87, 3])).tolist()
    assert narrow == pytest.approx(math.log(0.01 * math.sqrt(2 * math.pi * math.e)), abs=1e-3)
    assert max(narrow, wide) < 0 < middle < math.log(2)


def test_gumbels_critic_separates_and_ddms_averages():
    policies = critic_shapes.POLICIES["π from all over the simplex"]
    for draw, nearer in ((critic_shapes.ddm(0.1, 1), 0), (critic_shapes.gumbel, 1)):
        distances = critic_shapes.distances(critic_shapes.trained_colours(policies, draw, 1, 300))
        assert distances[nearer] < distances[1 - nearer] / 2


GAP = "50 [47, 53], Beta(0.1, 1)"


def swimmer_row(ddm, sac, scale="cpu", is_current=True, ran=("cpu", "paper"), betas=1):
    def recorded_runs(cells, options):
        known = {"SAC": sac} | dict.fromkeys(claims.BETAS[:betas], ddm)
        return {c: known[c.method] for c in cells if c.method in known and options.scale in ran}

    with (
        mock.patch.object(claims, "obtain", recorded_runs),
        mock.patch.object(findings, "is_current", lambda *_: is_current),
    ):
        return claims.table(claims.Selection(only=("swimmer",), scale=scale)).splitlines()[-1]


def test_one_method_can_bear_a_claim_out_and_only_all_of_them_can_refute_it():
    sac = runs(49, 50, 51)
    assert swimmer_row(runs(99, 100, 101), sac).endswith(f"{GAP} | reproduced |")
    assert swimmer_row(runs(9, 10, 11), sac).endswith("others not yet run | inconclusive |")
    assert swimmer_row(runs(9, 10, 11), sac, betas=3).endswith("| not reproduced |")


def test_a_run_that_diverged_counts_as_in_reports_and_is_marked():
    cell = papers.cell("DQN", "Pong-v5", "cpu")._replace(seeds=(1, 2, 3))

    def row(seed, steps, returns, training=None, evaluation=None):
        cause = "a loss is NaN" if evaluation is None else None
        return Result(
            "", "dqn", "dqn_atari.py", "", cell.task, "classic", seed, "a CPU", steps, evaluation,
            training, {"total_timesteps": 300_000}, [returns] * BINS, [1] * BINS, diverged=cause,
        )  # fmt: skip

    rows = [row(1, 60_000, -20, -15), row(2, 100, None), row(3, 300_000, -21, 2, 3)]
    write_table(Path("table.jsonl"), rows)
    counted = obtain([cell], RecordOptions(results="table.jsonl", dry_run=True))[cell]
    assert [*measured(counted, "final")] == [-15, -21, 3]
    assert [*measured(counted, "curve")] == [-16, -21, -21]
    assert recorded.each_seed(cell, counted).startswith("-15.0 (diverged), -21.0 (diverged), 3.0")
    assert "2 diverged" in swimmer_row(counted, runs(49, 50, 51))


def test_the_pilot_is_shown_until_the_planned_seeds_have_run_and_settles_nothing():
    both = runs(99, 100, 101), runs(49, 50, 51)
    assert swimmer_row(*both, ran=["pilot"]).endswith(f"{GAP}, pilot | not yet run |")
    assert "pilot" not in swimmer_row(*both, ran=["pilot", "cpu"])


def test_the_plan_compares_on_fresh_seeds_and_equal_settings():
    def planned(method, task):
        cell = papers.cell(method, task, "cpu")
        assert min(cell.seeds) > max(papers.cell(method, task, "pilot").seeds)
        return mock.Mock(hyperparameters=recorded._arguments(cell.script, cell.flags))

    for claim in claims.CLAIMS.values():
        for task, method in itertools.product(claim.tasks, claim.methods):
            unequal = confounds(planned(method, task), planned(claim.other, task))
            assert [text for text in unequal if "--left-out" not in text] == [], (claim.text, task)


def test_a_verdict_from_earlier_code_says_so():
    row = swimmer_row(runs(99, 100, 101), runs(49, 50, 51), is_current=False)
    assert row.endswith("| reproduced (earlier code) |")


def test_only_code_that_learns_changes_a_scripts_digest():
    edits = {
        "comment": ('"""Adam\'s step size"""', "# the rate"),
        "default": ("preset(1e-4,", "preset(2e-4,"),
        "loss": ("F.mse_loss", "F.huber_loss"),
    }
    found = [learning_code(str(fork(edit, path=f"{name}.py"))) for name, edit in edits.items()]
    assert [code == learning_code("dqn_atari") for code in found] == [True, True, False]


@pytest.mark.parametrize(
    ("settings", "scale", "ending"),
    [
        ({"n_step": 20}, "cpu", "confounded by `--n-step` 20 against 10 | inconclusive |"),
        ({"q_lr": 0.5}, "cpu", "confounded by `--q-lr` 0.5 against 0.1 | inconclusive |"),
        ({"n_step": 10, "n_bins": 3, "target_entropy_scale": 0.4}, "cpu", f"{GAP} | reproduced |"),
        ({"n_step": 20}, "paper", f"{GAP} | reproduced |"),
    ],
)
def test_unequal_settings_settle_nothing_unless_they_are_the_papers(settings, scale, ending):
    sac = runs(49, 50, 51, n_step=10, q_lr=0.1, target_entropy_scale=0.1)
    assert swimmer_row(runs(99, 100, 101, **settings), sac, scale).endswith(ending)
