"""From a log's rows to the points of a curve."""

import numpy as np
import pytest
from fake_runs import fake_run, study

from cleanrl_style.report.curves import evaluation, metric, seed_curves, smoothed, training


def episodes(lengths, steps):
    """Environment i's episodes all last lengths[i] steps, and lose a point a step."""
    n = len(lengths)
    return [
        ((turn - 1) * n + env + 1, -length)
        for env, length in enumerate(lengths)
        for turn in range(length, steps // n + 1, length)
    ]


@pytest.mark.parametrize("lengths", [[200, 310] + [500] * 14, [*range(150, 470, 5)], [90, 500]])
def test_a_policy_that_never_changes_has_a_flat_curve(lengths):
    steps = 2000 * len(lengths)
    rows = [{"global_step": t, "charts/episodic_length": -x} for t, x in episodes(lengths, steps)]
    options = {"steps": steps, "num_envs": len(lengths), "rows": rows}
    fake_run("runs/a", episodes=episodes(lengths, steps), **options)
    found = study(metrics=["charts/episodic_length"])
    _, returns = seed_curves(found.runs, training(found))
    _, logged = seed_curves(found.runs, metric("charts/episodic_length"))
    assert returns.shape[1] > 40
    assert returns == pytest.approx(-np.mean(lengths), rel=1e-4)
    assert logged == pytest.approx(np.mean(lengths), rel=1e-4)


def test_where_every_environment_ends_an_episode_the_point_is_their_mean():
    fake_run("runs/a", episodes=[(1, 1), (3, 2), (4, 9)], num_envs=2)
    assert study().runs[0].returns[0] == 4


def test_evaluations_are_averaged_by_step_and_end_with_the_final_one():
    played = [(250, 1), (250, 3), (500, 6), (1000, 99)]
    rows = [{"global_step": t, "eval/episodic_return": x} for t, x in played]
    fake_run("runs/a", 10, rows=rows)
    fake_run("runs/only-at-the-end", 20, seed=2)
    found = study()
    x, curves = seed_curves(found.runs, evaluation(found))
    assert (x.tolist(), curves.tolist()) == ([250, 500, 1000], [[2, 6, 10]])


def test_a_seed_with_no_episode_does_not_blank_the_others():
    fake_run("runs/a", 100)
    fake_run("runs/b", episodes=[], seed=2)
    found = study()
    assert seed_curves(found.runs, training(found))[1][:, -1].tolist() == [100]


def test_smoothing_spreads_a_spike_and_moves_no_trend():
    spike, line = np.array([[0, 0, 0, 12, 0, 0, 0.0]]), np.arange(7.0)[None]
    assert smoothed(spike, 1).tolist() == spike.tolist()
    assert smoothed(spike, 2)[0] == pytest.approx([0, 0, 3, 6, 3, 0, 0])
    assert smoothed(spike, 3)[0] == pytest.approx([0, 0, 4, 4, 4, 0, 0])
    assert smoothed(line, 50) == pytest.approx(line)
