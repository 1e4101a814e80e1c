"""Signals, full disks and divergence lose no run."""

import errno
import os
import resource
import signal
from pathlib import Path

import pytest
from support import (
    TINY,
    assert_same_run,
    command,
    each_turn,
    read_checkpoint,
    read_metrics,
    read_model,
    refused,
    snapshot,
    started,
    train,
    train_until,
    wait_until,
)

from cleanrl_style import run as run_module
from cleanrl_style.runtime import checkpoints, recorder
from cleanrl_style.runtime.playback import RecordedEnvs

ENDLESS = TINY | {"total_timesteps": 10**9, "checkpoint_frequency": 300, "compile": False}


def saved_step(run_dir="run"):
    return read_checkpoint(run_dir)["counters"]["global_step"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signalled_process_resumes_to_the_same_bits(number):
    with started(command("dqn_atari", **ENDLESS)) as process:
        wait_until(Path("run/checkpoint.pt").exists, process)
        with refused("another process is using run"):
            train("dqn_atari", **ENDLESS)
        process.send_signal(number)
        output = process.communicate(timeout=60)[0]
    step = saved_step()
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert f"Stopped at step {step:,}" in output and "Traceback" not in output
        assert read_metrics("run")[-1]["global_step"] <= step
    for run_dir in ("run", "unbroken"):
        train_until(step + 200, "dqn_atari", run_dir, **ENDLESS)
    assert_same_run("unbroken", "run")


def test_signal_handlers_are_put_back():
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    train_until(8, "dqn_atari", **TINY)
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def signal_before(monkeypatch, owner, name):
    function = getattr(owner, name)

    def signalled(*args, **kwargs):
        signal.raise_signal(signal.SIGTERM)
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, signalled)


def test_a_signal_while_resuming_touches_nothing(monkeypatch):
    train_until(200, "dqn_atari", **TINY)
    before = snapshot("run")
    signal_before(monkeypatch, RecordedEnvs, "recv")
    with pytest.raises(SystemExit, match="143"):
        train("dqn_atari", **TINY)
    assert snapshot("run") == before


@pytest.mark.parametrize("phase", [(run_module, "describe_run"), (recorder, "evaluate")])
def test_a_signal_before_the_first_turn_or_after_the_last(phase):
    flags = TINY | {"eval_episodes": 2}
    train("dqn_atari", "unbroken", **flags)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="143"):
        signal_before(patch, *phase)
        train("dqn_atari", **flags)
    assert not Path("run/result.json").exists()
    train("dqn_atari", **flags)
    assert_same_run("unbroken", "run")


def test_a_slow_run_is_saved_by_the_clock(monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    saved = []
    with each_turn(lambda run: run.step and saved.append(saved_step())):
        train("dqn_atari", **TINY | {"total_timesteps": 16})
    assert saved == [4, 8, 12]


@pytest.mark.usefixtures("capsys")  # or the limit would also stop pytest's capture file
@pytest.mark.parametrize(("room", "name"), [(10, "metrics.jsonl"), (4000, "checkpoint.pt")])
def test_a_write_that_runs_out_of_room_keeps_the_last_checkpoint(room, name):
    flags = TINY | {"checkpoint_frequency": 100}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(run):
        if run.step == 220:
            size = run.folder.metrics.stat().st_size + room
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))

    try:
        with each_turn(fill_the_disk), refused(f"cannot write run/{name}: File too large"):
            train("dqn_atari", **flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_step() == 200 and not list(Path("run").glob("*.partial"))
    for run_dir in ("run", "unbroken"):
        train("dqn_atari", run_dir, **flags)
    assert_same_run("unbroken", "run")


def test_resuming_on_a_disk_that_is_still_full_loses_nothing(monkeypatch):
    train_until(200, "dqn_atari", **TINY)
    before = snapshot("run")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with refused("No space left on device"):
        train("dqn_atari", **TINY)
    assert snapshot("run") == before


@pytest.mark.parametrize("log_frequency", [20, 10_000])
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(log_frequency):
    flags = {"env_id": "toy_envs:Exploding-v0", "log_frequency": log_frequency}
    with refused("losses/loss is (inf|nan).*step 200 is kept"):
        train("dqn_atari", **TINY | flags, checkpoint_frequency=100)
    assert saved_step() == 200 and not Path("run/result.json").exists()
    assert all(weight.isfinite().all() for weight in read_model("run").values())
    log = Path("run/metrics.jsonl").read_text()
    assert "NaN" not in log and "Infinity" not in log


@pytest.mark.parametrize("script", ["c51_atari", "os_c51_atari"])
def test_nan_weights_reach_no_checkpoint(script):
    def poison(run):
        if run.step == 220:
            next(run.agent.parameters()).data.fill_(float("nan"))

    with each_turn(poison), refused("diverged by step 300"):
        train(script, **TINY, checkpoint_frequency=100)
    assert saved_step() == 200
