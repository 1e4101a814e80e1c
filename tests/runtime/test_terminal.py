"""What a user does at a terminal ends in a checkpoint or in one line, and never in a traceback."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import (
    TINY,
    argv,
    command,
    fork,
    read_checkpoint,
    read_metrics,
    refused,
    run_process,
    started,
    train,
    wait_until,
)

ENDLESS = TINY | {"total_timesteps": 10**9, "checkpoint_frequency": 10**9, "compile": False}


def is_training():
    return Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size > 1000


def assert_saved_at_its_last_step():
    assert (
        read_checkpoint("run")["counters"]["global_step"] >= read_metrics("run")[-1]["global_step"]
    )


def test_a_closed_terminal_leaves_a_checkpoint():
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with started(["setsid", "--ctty", *command("dqn_atari", **ENDLESS)], **streams) as process:
        os.close(theirs)
        wait_until(is_training)
        os.close(ours)
        assert process.wait(60) == 128 + signal.SIGHUP
    assert_saved_at_its_last_step()


def test_a_pipe_to_head_leaves_a_checkpoint():
    chatty = "from cleanrl_style.runtime import progress\nprogress.LINE_SECONDS = 0.5\n"
    line = shlex.join(command(fork(("import torch\n", f"{chatty}import torch\n")), **ENDLESS))
    done = run_process(["bash", "-c", f"{line} | head -1; exit ${{PIPESTATUS[0]}}"])
    assert done.returncode == 128 + signal.SIGPIPE and len(done.stdout.splitlines()) == 1
    assert_saved_at_its_last_step()


def test_ctrl_c_on_a_pipe_to_tee_leaves_a_checkpoint():
    with (
        started(command("dqn_atari", **ENDLESS), stderr=subprocess.PIPE) as process,
        started(["tee", "log"], stdin=process.stdout) as tee,
    ):
        process.stdout.close()
        wait_until(is_training, process)
        for each in (process, tee):
            each.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and process.stderr.read() == ""
    assert_saved_at_its_last_step()


def test_a_second_ctrl_c_ends_an_environment_that_blocks():
    with started(command("dqn_atari", **TINY | {"env_id": "toy_envs:Blocking-v0"})) as process:
        wait_until(Path("blocked").exists, process)
        process.send_signal(signal.SIGINT)
        time.sleep(0.5)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and "Traceback" not in process.stdout.read()


@pytest.mark.parametrize("module", ["numpy", "torch"])
def test_ctrl_c_while_libraries_load_is_one_line(module):
    with started(command("dqn_atari", **ENDLESS)) as process:
        wait_until(lambda: f"/{module}/" in Path(f"/proc/{process.pid}/maps").read_text(), process)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "Interrupted.\n" and process.returncode == 130


@pytest.mark.parametrize(
    "swallows",
    [
        "try:\n    raise_signal(SIGINT)\nexcept:\n    pass",
        "class Dropped:\n    def __del__(self):\n        raise_signal(SIGINT)\nDropped()",
    ],
    ids=["except", "finalizer"],
)
def test_ctrl_c_that_a_loading_library_swallows_still_ends_the_run(swallows):
    script = fork(("import torch\n", "import torch\nimport careless\n"))
    Path(script).with_name("careless.py").write_text(f"from signal import *\n{swallows}")
    process = run_process(command(script, **TINY))
    assert process.stdout == "Interrupted.\n" and process.returncode == 130


@pytest.mark.parametrize("run_dir", ["~nobody-at-all/a", "x" * 300, "file/run"])
def test_a_folder_that_cannot_be_used_is_refused(run_dir):
    Path("file").touch()
    with refused("cannot use"):
        train("dqn_atari", run_dir, **TINY)


def test_a_folder_that_may_not_be_entered_is_refused(monkeypatch):
    def stat(path, **options):  # root, which CI is, may enter any folder
        if "closed" in str(path):
            raise PermissionError(13, "Permission denied")
        return real(path, **options)

    real = os.stat
    monkeypatch.setattr(os, "stat", stat)
    with refused("cannot use closed/run.*Permission denied"):
        train("dqn_atari", "closed/run", **TINY)


def test_a_batch_too_large_for_memory_is_one_line():
    flags = {"env_id": "Pong-v5", "buffer_size": 1000, "batch_size": 65_536, "cuda": False}
    small = "from cleanrl_style.runtime import launch; launch.free_memory = lambda: 8e9"
    program = f"{small}; from cleanrl_style.commands.main import main; main()"
    done = run_process([sys.executable, "-c", program, "train", "dqn_atari", *argv(**flags)])
    assert done.returncode == 1 and done.stdout.startswith("error: --batch-size 65536 needs")
    assert len(done.stdout.splitlines()) == 1
