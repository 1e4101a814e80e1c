"""Real sweeps that are signalled, killed, or lose their output."""

import os
import signal
import sys
from pathlib import Path

import pytest
from support import (
    TINY,
    argv,
    assert_same_run,
    read_checkpoint,
    script_path,
    series,
    started,
    train,
    wait_until,
)

from cleanrl_style.commands.sweep import main
from cleanrl_style.runtime import progress
from cleanrl_style.sweep import status

PAUSE = """\
        while run.step == 200 and not run._stop.signal and not os.path.exists("go"):
            open(f"paused{args.seed}", "w").close(), time.sleep(0.05)
        envs.send("""
TWO_CORES = (
    "from cleanrl_style.compute import hardware; hardware.cores = lambda: 2; "
    "from cleanrl_style.runtime import progress; progress.LINE_SECONDS = 0; "
    "from cleanrl_style.commands.main import main; main()"
)
FLAGS = TINY | {"eval_episodes": 2}


@pytest.fixture(autouse=True)
def _fork_that_pauses_at_step_200():
    source = script_path("dqn_atari").read_text().replace("        envs.send(", PAUSE)
    Path("slow.py").write_text(source.replace("import torch\n", "import os, time, torch\n"))
    yield
    Path("go").touch()


def sweep(**flags):
    words = [sys.executable, "-c", TWO_CORES, "sweep", "slow.py", *argv(**FLAGS | flags)]
    return started(words, start_new_session=True)


def checkpoints():
    return [read_checkpoint(run)["counters"]["global_step"] for run in Path().glob("runs/sweep/*")]


def test_sigterm_checkpoints_every_run_and_the_sweep_resumes():
    with sweep(seed=(1, 2, 3), jobs=2) as process:
        wait_until(lambda: len(list(Path().glob("paused*"))) == 2, process)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert checkpoints() == [204, 204]

    Path("go").touch()
    main(["slow.py", *argv(**FLAGS, seed=1)])
    train("slow.py", "unbroken", **FLAGS)
    assert_same_run(min(Path("runs/sweep").iterdir()), "unbroken")


@pytest.mark.parametrize(
    "number", [signal.SIGHUP, signal.SIGPIPE, signal.SIGINT], ids=["terminal", "head", "tee"]
)
def test_a_sweep_that_loses_its_output_checkpoints(number):
    with sweep() as process:
        wait_until(Path("paused1").exists, process)
        if number != signal.SIGPIPE:
            os.killpg(process.pid, number)  # a terminal signals the whole pipeline
        process.stdout.close()
        assert process.wait(60) == 128 + number
    assert checkpoints() == [204]


def test_a_killed_sweeps_runs_are_waited_for_with_progress_and_scores(monkeypatch, capsys):
    with sweep() as process:
        wait_until(Path("paused1").exists, process)
    show = status.Status.show

    def show_then_let_it_go_on(self, running):
        show(self, running)
        Path("go").touch()

    monkeypatch.setattr(status.Status, "show", show_then_let_it_go_on)
    monkeypatch.setattr(status, "READ_SECONDS", 0)
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    main(["slow.py", *argv(**FLAGS)])
    (folder,) = Path("runs/sweep").iterdir()
    printed, mean = capsys.readouterr().out, sum(series(folder, "eval/episodic_return")) / 2
    assert f"running {folder.name}" in printed and "sweep 200/400" in printed
    assert f"finished {folder.name}, mean return {mean:.2f}, 0 left" in printed
    assert "started" not in printed and "FAILED" not in printed
