"""Run folders and scripts of released versions keep working."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import (
    ROOT,
    TINY,
    assert_same_bits,
    cli,
    each_turn,
    read_checkpoint,
    read_config,
    read_metrics,
    run_process,
    series,
    snapshot,
    train,
)

STORED = ROOT / "tests/stored/format-1"
KINDS = ["atari", "ddm"]


def copy(name):
    """The script's name, and the flags as they were typed or filled in."""
    shutil.copytree(STORED / name, "run")
    config = read_config("run")
    flags = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in config["args"].items()
        if value is not None and name != "run_dir"
    }
    return config["script"], flags


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("whose", ["stored", "today's"])
def test_a_stopped_run_resumes_from_all_that_it_had(kind, whose):
    script, flags = copy(f"{kind}-stopped")
    before, rows, first_turn = read_checkpoint("run"), read_metrics("run"), []

    def look(run):
        if not first_turn:
            first_turn.append((run.step, len(run.replay)))
            assert_same_bits(run.agent.state_dict(), before["agent"]["model"])

    with each_turn(look):
        train(STORED / "scripts" / script if whose == "stored" else Path(script).stem, **flags)
    assert first_turn == [(before["counters"]["global_step"], flags["buffer_size"])]
    assert read_metrics("run")[: len(rows)] == rows
    finished = STORED / f"{kind}-finished"
    assert series("run", "charts/updates") == series(finished, "charts/updates")
    # Another processor gives other bits.
    losses = series(finished, "losses/loss")
    assert series("run", "losses/loss") == pytest.approx(losses, rel=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_run_is_left_alone_and_evaluates_to_its_score(kind):
    script, flags = copy(f"{kind}-finished")
    before = snapshot("run")
    train(f"run/{script}", **flags)
    scores = json.loads(before["result.json"])["eval_returns"]
    output = cli("evaluate", "run", "--episodes", len(scores), "--no-cuda").stdout
    (line,) = (line for line in output.splitlines() if line.startswith("returns"))
    assert [*map(float, line.split()[1:])] == pytest.approx(scores, rel=0.05)
    assert snapshot("run") == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_run_extends(kind):
    script, flags = copy(f"{kind}-finished")
    total = flags["total_timesteps"] + 40
    assert train(f"run/{script}", **flags | {"total_timesteps": total}).step == total


def test_they_are_reported():
    process = cli("report", STORED)
    assert process.returncode == 0, process.stdout
    scores = Path("report/scores.csv").read_text()
    assert "Atlantis-v5,os_c51_atari,1,2000," in scores and "Reacher-v5,sac_ddm,1,-14.5" in scores
    assert "unfinished, at step 3,200 of 3,600" in process.stdout


@pytest.mark.parametrize("script", sorted(STORED.glob("scripts/[!t]*.py")), ids=lambda p: p.stem)
def test_a_released_script_trains_as_a_fork(script):
    env_id = "Pendulum-v1" if "continuous" in script.name else "CartPole-v1"
    train(script, **TINY | {"env_id": env_id, "eval_episodes": 1})
    assert series("run", "charts/updates")[-1] == 37
    assert len(series("run", "eval/episodic_return")) == 1


def test_the_released_tabular_script_runs():
    process = run_process([sys.executable, STORED / "scripts/tabular.py", "--run-dir", "out"])
    assert Path("out/tabular.png").exists(), process.stdout
