"""The real W&B client, against a stand-in server that throttles and refuses."""

import json
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from fake_wandb import serving
from support import (
    TINY,
    each_turn,
    read_metrics,
    run_process,
    series,
    train,
    train_until,
    wait_until,
)

from cleanrl_style.tracking import tracker

TRACKED = TINY | {"track": True, "eval_episodes": 2}


@pytest.fixture
def server(_no_account, monkeypatch):
    with serving() as server:
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "1")
        yield server


def sync():
    done = run_process([sys.executable, "-m", "wandb", "sync", "run/wandb"])
    assert done.returncode == 0, done.stdout


def without_speed(rows):
    return [row | {"charts/SPS": 0} for row in rows]


def test_every_row_arrives_once_after_throttling_a_stop_and_a_kill(server, monkeypatch, capsys):
    def throttle_then_stop(run):
        if run.step == 100:
            wait_until(lambda: len(server.lines) == len(read_metrics("run")))
            server.refuses_after = 0
        if run.step == 300:
            wait_until(lambda: server.refusals)
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(tracker, "STOP_SECONDS", 0.1)
    train_until(48, "dqn_atari", **TINY)
    shutil.copy("run/checkpoint.pt", "early.pt")
    with each_turn(throttle_then_stop), pytest.raises(SystemExit, match="143"):
        train("dqn_atari", **TRACKED)
    assert 0 < len(server.lines) < len(read_metrics("run"))
    assert "A resume sends them" in capsys.readouterr().out

    server.refuses_after = None
    shutil.copy("early.pt", "run/checkpoint.pt")  # as if killed before it could save
    train("dqn_atari", **TRACKED)
    assert without_speed(server.rows()) == without_speed(read_metrics("run"))
    mean = sum(series("run", "eval/episodic_return")) / 2
    assert json.loads(server.summary)["eval/mean_return"] == mean
    assert server.files["model.pt"] == Path("run/model.pt").read_bytes()


@pytest.mark.parametrize("status", [429, 400])
def test_what_the_server_refuses_to_the_end_is_kept_for_wandb_sync(
    status, server, monkeypatch, capsys
):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    server.refuses_after, server.refusal = 0, status
    train("dqn_atari", **TRACKED)
    assert "wandb sync" in capsys.readouterr().out and not server.lines
    server.refuses_after = None
    sync()
    assert server.rows() == read_metrics("run")


def test_offline_starts_sync_to_one_whole_run(server, monkeypatch):
    monkeypatch.setattr(tracker, "STOP_SECONDS", 60)  # W&B is still starting at the stop
    train_until(100, "dqn_atari", **TRACKED)
    assert server.rows() == read_metrics("run")
    with monkeypatch.context() as offline:
        offline.setenv("WANDB_MODE", "offline")
        train_until(200, "dqn_atari", **TRACKED)
        train("dqn_atari", **TRACKED)
    sync()
    assert server.rows() == read_metrics("run")


def test_a_scheduler_signals_every_process(server, monkeypatch, capfd):
    def signal_all(run):
        if run.step == 100:
            wait_until(lambda: server.lines)
        if run.step == 200:
            relay = next(p for p in psutil.Process().children() if tracker.RELAY[-1] in p.cmdline())
            for process in (*relay.children(recursive=True), relay):
                with suppress(psutil.NoSuchProcess):  # W&B's helpers come and go
                    process.terminate()
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(tracker, "STOP_SECONDS", 60)
    with each_turn(signal_all), pytest.raises(SystemExit, match="143"):
        train("dqn_atari", **TRACKED)
    assert "Traceback" not in "".join(capfd.readouterr())
    assert server.rows() == read_metrics("run")


def test_the_stop_button_and_sending_the_rest_by_hand(server, monkeypatch):
    def press(run):
        if run.step == 100:
            wait_until(lambda: run._stop.signal)

    monkeypatch.setattr(tracker, "STOP_SECONDS", 0)
    server.stopped, server.refuses_after = True, 1
    with each_turn(press), pytest.raises(SystemExit, match="143"):
        train("dqn_atari", **TRACKED)
    server.stopped, server.refuses_after = False, None
    assert run_process([*tracker.RELAY, "run"]).returncode == 0
    assert server.rows() == read_metrics("run")
