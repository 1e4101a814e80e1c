"""Runs that diverged, ended early or lack a score, whose absence would flatter a method."""

import json
import math
from pathlib import Path

import pytest
from fake_runs import fake_run, read_csv, study

from cleanrl_style.commands.report import main
from cleanrl_style.report.curves import evaluation, seed_curves, training

pytestmark = pytest.mark.filterwarnings("error")


def scores(found):
    return found.scores(found.runs).tolist()


def test_one_seed_of_five_diverges(capsys):
    for seed in range(4):
        fake_run(f"runs/{seed}", 100, seed=seed)
    fake_run("runs/4", 100, seed=4, diverged_at=100)
    main(["runs"])
    printed = capsys.readouterr().out
    assert "final evaluation" in printed and "5 (1 diverged)" in printed
    note = "counted at its last training return, 10: diverged at step 100 (losses/loss is nan)"
    assert f"runs/4: {note}" in printed and note in Path("report/index.html").read_text()
    assert [(r["seeds"], r["mean"], r["diverged"]) for r in read_csv("scores.csv")] == [
        ("5", "82", "1")
    ]
    assert r"\dagger" in Path("report/games.tex").read_text().splitlines()[-3]
    found = study("report/results.jsonl")
    for timed in (False, True):
        _, curves = seed_curves(found.runs, training(found), timed)
        assert curves.mean(0)[[0, 24, -1]].tolist() == pytest.approx([2, 42, 82])


@pytest.mark.parametrize("step", [0, 10])
@pytest.mark.parametrize(("env", "lowest"), [("CartPole-v1", 2), ("Pong-v5", -20.7)])
def test_a_seed_that_diverged_before_any_episode_has_the_lowest_score(step, env, lowest):
    fake_run("runs/a", 100, env_id=env)
    fake_run("runs/b", 100, env_id=env, seed=2, diverged_at=step)
    found = study()
    assert scores(found) == [100, lowest]
    assert "lowest score" in found.problems[0].text
    x, curves = seed_curves(found.runs, training(found))
    assert len(x) == 50 and set(curves[1]) == {lowest}


def test_a_method_whose_every_seed_diverged_is_drawn_to_its_total():
    fake_run("runs/a", 100, diverged_at=100)
    found = study()
    x, curves = seed_curves(found.runs, training(found))
    assert (scores(found), x[-1], curves[0, -1]) == ([10], 1000, 10)


def test_an_evaluation_from_before_the_collapse_does_not_stand():
    rows = [{"global_step": 200, "eval/episodic_return": 90}]
    fake_run("runs/a", 100, rows=rows)
    fake_run("runs/b", seed=2, rows=rows, episodes=[(490, 3)], diverged_at=500)
    found = study()
    x, curves = seed_curves(found.runs, evaluation(found))
    assert (x.tolist(), curves.tolist()) == ([200, 1000], [[90, 100], [90, 3]])


def test_a_diverged_seed_is_not_drawn_alone():
    fake_run("runs/a", 100)
    fake_run("runs/b", 100, seed=2, diverged_at=100)
    found = study()
    x, curves = seed_curves(found.runs, evaluation(found))
    assert (x.tolist(), curves.tolist()) == ([1000], [[100], [10]])


def test_trying_a_diverged_seed_again_does_not_hide_it():
    fake_run("runs/a", 100)
    fake_run("runs/b", 100, diverged_at=100)
    assert scores(study()) == [10]


def test_numbers_that_are_not_finite_do_not_lose_the_run():
    rows = [{"global_step": 990, "losses/loss": math.nan, "charts/episodic_return": -math.inf}]
    fake_run("runs/a", 100)
    result = fake_run("runs/b", 100, seed=2, rows=rows) / "result.json"
    result.write_text(json.dumps({"global_step": 1000, "seconds": 9, "eval_returns": [math.nan]}))
    assert scores(study()) == [100, 96]
    assert "its evaluation is not finite" in study().problems[0].text


def test_a_run_that_idles_through_its_last_tenth_counts():
    fake_run("runs/a", 100)
    fake_run("runs/b", seed=2, episodes=[(300, 4)])
    assert scores(study(score="training")) == [96, 4]


def test_a_run_that_left_its_loop_early_is_finished():
    fake_run("runs/a", 100)
    fake_run("runs/b", 50, seed=2, steps=500, total_timesteps=1000)
    found = study()
    assert (scores(found), found.methods, found.problems) == ([100, 50], ["agent"], [])


def test_an_inexact_resume_counts_and_is_named():
    resumes = [{"step": 400, "cause": "other frames"}]
    fake_run("runs/a", 3, config={"inexact_resumes": resumes, "given": None})
    found = study()
    assert scores(found) == [3]
    assert "step 400 was inexact, and refilled any buffer: other frames" in found.problems[0].text
