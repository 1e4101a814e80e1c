"""Which runs a sweep makes, what it refuses, and real sweeps on this machine."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import (
    TINY,
    argv,
    parse_args,
    read_config,
    refused,
    script_path,
    snapshot,
    train,
)

from cleanrl_style.commands import sweep as command
from cleanrl_style.commands.sweep import main
from cleanrl_style.sweep import Options, run_sweep
from cleanrl_style.sweep.plan import plan


@pytest.fixture
def names(capsys):
    def dry_run(line, *words):
        main([*line.split(), *words, "--dry-run"])
        return [row[10:] for row in capsys.readouterr().out.splitlines()[1:]]

    return dry_run


@pytest.fixture
def fork():
    """DQN, but seed 2 crashes while a file named `broken` exists."""
    source = script_path("dqn_atari").read_text()
    crash = "    assert args.seed != 2 or not __import__('os').path.exists('broken'), 'a bug'\n"
    Path("my fork.py").write_text(source.replace("    run = Run(", crash + "    run = Run("))
    return "my fork.py"


def test_every_combination_and_flags_that_one_script_lacks(names):
    assert names("dqn_atari c51_atari --env-id CartPole-v1 --n-atoms 11 21 --seed 1 2") == [
        "CartPole-v1__dqn_atari__seed=1",
        "CartPole-v1__dqn_atari__seed=2",
        "CartPole-v1__c51_atari__n-atoms=11__seed=1",
        "CartPole-v1__c51_atari__n-atoms=11__seed=2",
        "CartPole-v1__c51_atari__n-atoms=21__seed=1",
        "CartPole-v1__c51_atari__n-atoms=21__seed=2",
    ]
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--buffer-size 1e6 1000000 1_000_000", ["__buffer-size=1000000"]),
        ("--Learning_Rate=5e-3 --learning-rate 0.005", ["__learning-rate=0.005"]),
        ("--gamma 0.99 --total-timesteps 7 --no-cuda --eval-episodes 3", [""]),
        ("--hidden-sizes 8 4", ["__hidden-sizes=8,4"]),
        ("--hidden-sizes 8,4 2", ["__hidden-sizes=8,4", "__hidden-sizes=2"]),
        ("--hidden-sizes 8, 4", ["__hidden-sizes=8,4"]),
        ("--hidden-sizes 8 ,4, 2,", ["__hidden-sizes=8,4,2"]),
        ("--hidden-sizes [8, 4]", ["__hidden-sizes=8,4"]),
        ("--hidden-sizes [8 4], (2,)", ["__hidden-sizes=8,4", "__hidden-sizes=2"]),
        ("--hidden-sizes 8, 4 2, 1", ["__hidden-sizes=8,4", "__hidden-sizes=2,1"]),
        ("--hidden-sizes 8 --hidden-sizes 4", ["__hidden-sizes=8", "__hidden-sizes=4"]),
        ("--layer-norm false true", ["", "__layer-norm=True"]),
        ("--no-layer-norm --layer-norm", ["", "__layer-norm=True"]),
        ("--preset paper QUICK", ["", "__preset=quick"]),
        ("--v-min -7 -2.5e0", ["__v-min=-7.0", "__v-min=-2.5"]),
        ("--exp-name 1e6 1000000", ["__exp-name=1e6", "__exp-name=1000000"]),
    ],
)
def test_a_folder_is_named_by_meaning(names, flags, expected):
    found = names(f"c51_atari --env-id cartpole-v1 {flags}")
    assert found == [f"CartPole-v1__c51_atari{part}__seed=1" for part in expected]


def test_spellings_of_a_game(names):
    assert names("dqn_atari --env-id Pong-v5 PongNoFrameskip-v4 ALE/Pong-v5") == [
        "Pong-v5__dqn_atari__seed=1",
        "Pong-v5__dqn_atari__protocol=sticky__seed=1",
    ]


@pytest.fixture
def grid(monkeypatch):
    """One flag's value in each run that the command asks for."""

    def values(name, *words):
        monkeypatch.setattr(command, "run_sweep", lambda requests, _: asked.extend(requests))
        asked = []
        main(["dqn_atari", *words])
        return [getattr(parse_args(script, *words), name) for script, words in asked]

    return values


def test_quoted_lists(grid):
    assert grid("hidden_sizes", "--hidden-sizes", "[64, 64]") == [(64, 64)]
    assert grid("hidden_sizes", "--hidden-sizes", "64 64", "[32, 1e1]") == [(64, 64), (32, 10)]


def test_sets_of_games(grid):
    five = ["BattleZone-v5", "DoubleDunk-v5", "NameThisGame-v5", "Phoenix-v5", "Qbert-v5"]
    assert grid("env_id", "--env-id", "Pong-v5", "Atari-5") == ["Pong-v5", *five]
    assert len(set(grid("env_id", "--env_id=ATARI-100K"))) == 26


def test_environment_options_are_one_value_until_the_flag_is_repeated(grid):
    words = "--env-options mode=4 difficulty=1 --env-options full_action_space=true --env-options"
    found = grid("env_options", *words.split())
    assert [len(options) for options in found] == [2, 1, 0]


def test_any_text_gives_a_safe_name_of_its_own(names):
    texts = ["../../x", "a b", "a/b", "a-b", "$(x);%j", "é" * 300, "x" * 300, "x" * 301]
    found = names("dqn_atari --env-id CartPole-v1 --exp-name", *texts)
    assert len(set(found)) == len(texts)
    assert all(re.fullmatch(r"CartPole[\w.,=+-]{1,150}", name, re.ASCII) for name in found)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--seed 1", "name the scripts first"),
        ("dqn_atari c15_atari", "Try c51_atari"),
        ("dqn_atari --seeds 1 2", "none of the scripts has --seeds. Nearest: --seed"),
        ("dqn_atari --env-id CartPole-v1 Pnog-v5", "Nearest: Pong-v5"),
        ("dqn_atari --env-id CartPole-v1 --gamma 0.9 2", "--gamma must be"),
        ("dqn_atari --env-id CartPole-v1 Pendulum-v1", r"dqn_atari.py on Pendulum-v1"),
        ("c51_atari --env-id CartPole-v1 --v-min 0 1e9", "--v-min"),
        ("dqn_atari --env-id CartPole-v1 --total-timesteps 5 6", "--total-timesteps takes one"),
        ("dqn_atari --env-id CartPole-v1 --run-dir x", "give --sweep-dir"),
        ("dqn_atari --env-id CartPole-v1 --buffer-size 1e4 1e13", "Lower --buffer-size"),
        ("dqn_atari --env-id CartPole-v1 --jobs -1", "--jobs must be"),
        ("dqn_atari --env-id CartPole-v1 --sweep-dir dqn_atari.txt/x", "cannot make"),
    ],
)
def test_bad_input_starts_nothing(line, message):
    Path("dqn_atari.txt").touch()
    with refused(message):
        main(line.split())
    assert not list(Path().glob("runs/*/*"))


def test_two_scripts_of_one_name_are_refused():
    shutil.copy(script_path("dqn_atari"), "dqn_atari.py")
    with refused("rename one"):
        main(["dqn_atari", "./dqn_atari.py", "--env-id", "CartPole-v1"])


def test_tracked_runs_are_grouped_by_the_sweep():
    flags = [[], ["--track"], ["--track", "--wandb-group=mine"]]
    runs = [plan([("dqn_atari", [*argv(**TINY), *more])], Path("/a/b"))[0] for more in flags]
    groups = [[word for word in run.command(1) if "group" in word] for run in runs]
    assert groups == [[], ["--wandb-group=b"], ["--wandb-group=mine"]]


def test_a_failure_is_reported_and_the_same_command_does_what_is_missing(fork, capsys):
    def sweep(**changes):
        requests = [(fork, argv(**TINY | changes, seed=seed, exp_name="a b")) for seed in (2, 1)]
        return run_sweep(requests, Options(jobs=1))

    Path("broken").touch()
    with refused("1 of 2 runs failed"):
        sweep()
    bad, good = sweep_folders = sorted(Path("runs/sweep").resolve().iterdir(), reverse=True)
    report = capsys.readouterr().out
    assert f"{bad / 'output.log'} ends:" in report
    assert "AssertionError: a bug" in report
    assert read_config(good)["args"]["exp_name"] == "a b"

    Path("broken").unlink()
    finished = snapshot(good)
    assert sweep() == sweep_folders
    assert snapshot(good) == finished
    assert (bad / "result.json").exists()
    with refused("--total-timesteps was 400 and is now 200"):
        sweep(total_timesteps=200)


def test_a_larger_total_extends_and_a_damaged_folder_fails_alone(capsys):
    blocked, folder = (
        run.folder.path
        for run in plan([("dqn_atari", argv(**TINY, seed=n)) for n in (1, 2)], Path("out"))
    )
    train("dqn_atari", folder, **TINY, seed=2)
    blocked.write_text("a file where the folder should be")
    with refused("1 of 2 runs failed"):
        flags = argv(**TINY | {"total_timesteps": 800}, seed=(1, 2), sweep_dir="out")
        main(["dqn_atari", *flags])
    assert "File exists" in capsys.readouterr().out
    assert "Resuming from step 400" in (folder / "output.log").read_text()
    assert json.loads((folder / "result.json").read_text())["global_step"] == 800
