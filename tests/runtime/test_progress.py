import io
import itertools
import re
import sys
from types import SimpleNamespace

import pytest
from support import TINY, assert_same_bits, each_turn, fork, read_model, train

from cleanrl_style import run as run_module
from cleanrl_style.runtime import forecast, progress
from cleanrl_style.runtime.progress import Progress, duration


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_without_a_terminal_lines_are_plain_and_few(clock, capsys):
    bar = Progress("training", 10_000)
    bar.scores.extend([1, 2])
    for clock.now in range(1, 31):
        bar.show(100 * clock.now)
    assert capsys.readouterr() == (
        "training 1,500/10,000, return 1.5, 100 steps/s, 85 s left\n"
        "training 3,000/10,000, return 1.5, 100 steps/s, 70 s left\n",
        "",
    )


def test_a_terminal_gets_a_bar(clock, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    bar, clock.now = Progress("training", 1000), 5
    bar.show(500)
    bar.close()
    assert re.search(r"\rtraining  50%\|.*500/1,000, 100 steps/s, 5 s left", terminal.getvalue())


def test_the_time_left_counts_updates_that_have_not_begun(clock, capsys):
    bar = Progress("training", 1000)
    bar.expect(learning_starts=500, update_seconds_per_step=0.1)
    for clock.now, step in [(1, 100), (5, 500)]:
        bar.show(step, force=True)
    clock.now = 45  # the first update compiles
    bar.forget_speed(500)
    clock.now = 56
    bar.show(600, force=True)
    assert re.findall(r"(\d+) s left", capsys.readouterr().out) == ["59", "55", "44"]


def test_no_time_left_is_guessed_before_a_step_is_made(clock, capsys):
    bar, clock.now = Progress("sweep", 1000, start=800), 20
    bar.show(800)
    assert capsys.readouterr().out == "sweep 800/1,000, 0 steps/s\n"


def test_a_resumed_runs_speed_counts_only_its_new_steps(clock, capsys):
    bar, clock.now = Progress("training", 1000, start=800), 20
    bar.show(900)
    assert "5 steps/s, 20 s left" in capsys.readouterr().out


def test_durations():
    assert [duration(seconds) for seconds in (59.6, 600, 36_000)] == ["60 s", "10 min", "10.0 h"]


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_a_long_run_is_forecast_before_its_first_update(preset, monkeypatch, capsys):
    ticks = itertools.count(step=64)
    monkeypatch.setattr(forecast, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    train("dqn_atari", **TINY | {"learning_starts": 200, "preset": preset})
    # 400 steps at 64 s for 128, and 25 updates at 64 s each.
    hint = " --preset quick learns in minutes." * (preset == "paper")
    assert f"400 steps will take about 30 min here.{hint}\n" in capsys.readouterr().out


def test_the_forecast_changes_no_result(monkeypatch):
    flags = TINY | {"learning_starts": 200}
    train("dqn_atari", "with", **flags)
    monkeypatch.setattr(forecast.Forecast, "after_turn", lambda *_: None)
    train("dqn_atari", "without", **flags)
    assert_same_bits(read_model("with"), read_model("without"))


def test_a_run_too_short_to_learn_says_so(capsys):
    train("dqn_atari", **TINY | {"total_timesteps": 50})
    assert "No update will be made" in capsys.readouterr().out


def test_the_forecast_is_measured_when_update_takes_a_second_argument(clock, monkeypatch, capsys):
    script = fork(
        ("batch: Batch)", "batch: Batch, t: int)"),
        ("replay.sample(args.batch_size))", "replay.sample(args.batch_size), t)"),
    )
    monkeypatch.setattr(run_module, "time", progress.time)

    def tick(run):
        clock.now += 2 if run.step >= 200 else 0.02

    with each_turn(tick):
        train(script, **TINY | {"learning_starts": 200})
    assert re.findall(r"will take about (\d+) s", capsys.readouterr().out) == ["101"]


def test_an_evaluation_that_idles_shows_that_it_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    train("dqn_atari", **TINY | {"env_id": "toy_envs:Lasting-v0", "eval_episodes": 2})
    assert "evaluating: 0 of 2 episodes have ended, after 2 turns" in capsys.readouterr().out
