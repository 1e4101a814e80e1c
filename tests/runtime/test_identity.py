"""A run keeps the flags and the code that made it, and nothing finished is overwritten."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from support import (
    TINY,
    argv,
    assert_same_bits,
    assert_same_run,
    cli,
    command,
    fork,
    read_config,
    read_model,
    refused,
    run_process,
    series,
    snapshot,
    train,
    train_until,
)

import cleanrl_style
from cleanrl_style.commands import evaluate, report

SCORED = TINY | {"eval_episodes": 2}
CHAIN = SCORED | {"env_id": "toy_envs:Chain-v0"}


def test_flags_that_are_left_out_keep_their_stored_values(capsys):
    train("dqn_atari", **SCORED, exp_name="a")
    before = snapshot("run")
    train("dqn_atari")
    train("dqn_atari", env_id="CartPole-v1")
    assert snapshot("run") == before and capsys.readouterr().out.count("is finished") == 2


def test_run_dir_alone_resumes():
    train("c51_atari", "unbroken", **SCORED, seed=3, n_atoms=7)
    train_until(200, "c51_atari", **SCORED, seed=3, n_atoms=7)
    train("c51_atari")
    assert_same_run("unbroken", "run")


def test_an_extension_keeps_the_finished_model_and_scores():
    train("dqn_atari", **SCORED, exp_name="a")
    before = snapshot("run")
    assert train("dqn_atari", total_timesteps=600).args.exp_name == "a"
    after = snapshot("run")
    assert after["snapshots/step-000000400.pt"] == before["model.pt"] != after["model.pt"]
    assert after["snapshots/step-000000400.json"] == before["result.json"]


def test_the_resume_command_needs_only_the_folder():
    script = with_helper("project", 1)
    cleanrl_style.train(script, run_dir="unbroken", **CHAIN)
    stop = "import signal\nif run.step == 200 and Path('project').exists(): signal.raise_signal(15)"
    edit = "".join(f"        {line}\n" for line in ["from pathlib import Path", *stop.split("\n")])
    Path(script).write_text(
        Path(script).read_text().replace("        replay.add", edit + "        replay.add")
    )
    stopped = run_process(command(script, "my run", **CHAIN))
    assert stopped.returncode == 143 and "cleanrl-style resume 'my run'" in stopped.stdout
    shutil.rmtree("project")
    resumed = cli("resume", "my run")
    assert resumed.returncode == 0, resumed.stdout
    assert_same_run("unbroken", "my run")


def with_helper(folder, action):
    """A fork that plays whatever a module of a module beside it says."""
    script = fork(
        ("import torch\n", "import torch\nimport helper\n"),
        ("self.act(obs, EVALUATION_EPSILON)", "helper.choose(obs)"),
        path=f"{folder}/mine.py",
    )
    choose = "from choices import ACTION\ndef choose(obs): return obs.sum(1).long() * ACTION"
    Path(folder, "helper.py").write_text(choose)
    Path(folder, "choices.py").write_text(f"ACTION = {action}")
    return script


def test_an_edited_module_changes_no_old_score_and_makes_another_method(capsys):
    first = cleanrl_style.train(with_helper("project", 1), run_dir="runs/a", **CHAIN)
    second = cleanrl_style.train(with_helper("project", 0), run_dir="runs/b", **CHAIN, seed=2)
    assert (first.eval_returns, second.eval_returns) == ([1, 1], [0, 0])
    capsys.readouterr()
    evaluate.main(["runs/a", "--episodes", "2"])
    assert "returns           1 1\n" in capsys.readouterr().out
    report.main(["runs"])
    assert Path("report/scores.csv").read_text().count("mine (source=") == 2


def test_two_loaded_policies_each_have_their_own_module():
    runs = [cleanrl_style.train(with_helper(f"p{a}", a), **CHAIN).run_dir for a in (0, 1)]
    policies = [cleanrl_style.load(run) for run in runs]
    assert [policy([0, 1]).tolist() for policy in policies] == [[0, 0], [1, 1]]
    assert "helper" not in sys.modules


def test_a_finished_run_is_not_passed_off_as_edited_codes():
    cleanrl_style.train(with_helper("project", 1), run_dir="run", **CHAIN)
    before = snapshot("run")
    with refused("finished by another version"):
        cleanrl_style.train(with_helper("project", 0), run_dir="run", **CHAIN)
    cleanrl_style.train(with_helper("project", "1  # a comment"), run_dir="run", **CHAIN)
    assert snapshot("run") == before


def test_a_repeated_sweep_trains_edited_code_anew():
    flags = {name: value for name, value in CHAIN.items() if name != "num_threads"}
    for action in (1, 0, 1):
        done = cli("sweep", with_helper("project", action), *argv(**flags))
        assert done.returncode == 0, done.stdout
    results = sorted(Path("runs/sweep").glob("*/result.json"), key=lambda p: p.stat().st_mtime)
    assert [json.loads(path.read_text())["eval_returns"] for path in results] == [[1, 1], [0, 0]]


def test_an_environments_module_is_kept_too():
    register = "from toy_envs import *\nregister('Mine', Lasting, length={})"
    Path("my_envs.py").write_text(register.format(3))
    cleanrl_style.train("dqn_atari", run_dir="run", **SCORED | {"env_id": "my_envs:Mine-v0"})
    Path("my_envs.py").write_text(register.format(5))
    assert "returns           3 3\n" in cli("evaluate", "run", "--episodes", 2).stdout


@pytest.mark.parametrize("finished", [True, False])
def test_another_runs_checkpoint_is_refused(finished):
    train_until(200, "dqn_atari", **TINY)
    (train if finished else partial(train_until, 300))("dqn_atari", "other", **TINY, seed=2)
    shutil.copy("other/checkpoint.pt", "run")
    before = snapshot("run")
    with refused("checkpoint.pt is another run's"):
        train("dqn_atari")
    assert snapshot("run") == before


def test_another_runs_model_is_refused():
    for seed in (1, 2):
        train("dqn_atari", f"seed{seed}", **TINY, seed=seed)
    shutil.copy("seed2/model.pt", "seed1")
    with refused("is another run's"):
        cleanrl_style.load("seed1")


@pytest.mark.parametrize("name", ["model.pt", "metrics.jsonl", "result.json"])
@pytest.mark.parametrize("share", [0, 0.6, None])
@pytest.mark.parametrize("total", [400, 402])
def test_a_finished_runs_damaged_file_is_restored(name, share, total):
    train("dqn_atari", **SCORED | {"total_timesteps": total})
    shutil.copytree("run", "whole")
    path = Path("run", name)
    if share is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    train("dqn_atari")
    assert_same_run("whole", "run")
    assert_same_bits(read_model("whole"), read_model("run"))
    scores = json.loads(Path("run/result.json").read_text())["eval_returns"]
    assert scores == series("whole", "eval/episodic_return")
    assert read_config("run")["inexact_resumes"] == []
