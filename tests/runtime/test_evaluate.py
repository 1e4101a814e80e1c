"""`cleanrl-style evaluate`, and the episodes that it and a run's last step play."""

import json
import shutil
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from support import (
    ROOT,
    TINY,
    TINY_ATARI,
    argv,
    cli,
    each_turn,
    parse_args,
    read_model,
    refused,
    script_path,
    snapshot,
    train,
)
from toy_envs import Lasting

from cleanrl_style.agent import BaseAgent
from cleanrl_style.commands import evaluate as evaluate_command
from cleanrl_style.report.human import human_normalized
from cleanrl_style.runtime import evaluation
from cleanrl_style.wrappers.actions import Choice
from cleanrl_style.wrappers.ale import make_ale_envs
from cleanrl_style.wrappers.envs import Episode
from cleanrl_style.wrappers.gymnasium_envs import GymnasiumEnvs
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import Task, resolve_task

CPU = torch.device("cpu")


class Idle(BaseAgent):
    def play(self, obs):
        return torch.zeros(len(obs), dtype=torch.long)


@pytest.fixture
def evaluate(capsys):
    """Runs the command, and returns what it printed."""

    def run(run_dir="run", **flags):
        capsys.readouterr()
        evaluate_command.main([str(run_dir), *argv(**flags)])
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    train("c51_atari", folder, **TINY | {"eval_episodes": 5})
    return folder


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "run"))


def returns(printed):
    (line,) = (line for line in printed.splitlines() if line.startswith("returns"))
    return [float(word) for word in line.split()[1:]]


def final_returns(run_dir):
    return json.loads(Path(run_dir, "result.json").read_text())["eval_returns"]


def test_short_episodes_do_not_crowd_out_long_ones():
    lengths = iter([1, 100])
    envs = GymnasiumEnvs(Task("toy:Lasting-v0"), [1, 2], Choice, lambda: Lasting(next(lengths)))
    episodes = evaluation.play_episodes(Idle(), envs, 4, CPU)
    assert [episode.score for episode in episodes] == [1, 1, 100, 100]


def test_an_endless_task_is_cut(monkeypatch):
    monkeypatch.setattr(evaluation, "DEFAULT_TIME_LIMIT", 50)
    args = parse_args("dqn_atari", env_id="toy_envs:Unlimited-v0")
    assert [episode.length for episode in evaluation.evaluate(Idle(), args, 2, CPU)] == [50, 50]


def test_summary_has_students_interval_and_the_human_scale():
    episodes = [Episode(0, score, 10) for score in (18, 20, 19)]
    assert evaluate_command.summary("Pong-v5", episodes).splitlines() == [
        "returns           18 20 19",
        "mean length       10 steps",
        "mean return       19.00 (95% interval 16.52 to 21.48)",  # t = 4.303
        "human-normalized  112.5% (95% interval 105.4% to 119.5%)",  # random -20.7, human 14.6
    ]
    assert evaluate_command.summary("CartPole-v1", episodes[:1]).endswith("mean return       18.00")


def test_every_human_score_is_for_a_game_that_runs():
    table = (ROOT / "cleanrl_style/report/atari57.csv").read_text().splitlines()[1:]
    assert len(table) == 57
    for env_id, random, human in (line.split(",") for line in table):
        assert resolve_task(env_id) == Task(env_id, "classic")
        assert [human_normalized(env_id, float(score)) for score in (random, human)] == [0, 1]


def test_repeats_the_final_evaluation_with_no_replay_and_no_trace(run, evaluate):
    before = snapshot(run)
    with mock.patch("cleanrl_style.replay.Replay.__init__", side_effect=AssertionError):
        assert returns(evaluate(episodes=5)) == final_returns(run)
    assert snapshot(run) == before


def test_seed_changes_the_episodes(run, evaluate):
    first, again, other = (returns(evaluate(episodes=20, seed=seed)) for seed in (7, 7, 8))
    assert first == again != other and len(first) == 20


def test_a_running_run_evaluates_from_its_checkpoint(evaluate):
    printed = []

    def look(run):
        if run.step == 0:
            with refused("no model yet"):
                evaluate()
        if run.step == 300:
            printed.append(evaluate(episodes=2))

    with each_turn(look):
        train("dqn_atari", **TINY, checkpoint_frequency=200, save_model=False)
    assert "unfinished" in printed[0] and len(returns(printed[0])) == 2


def test_a_model_saved_on_a_gpu_loads_on_a_cpu(run, evaluate):
    model = read_model(run)
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(model, run / "model.pt")
    with zipfile.ZipFile(run / "model.pt") as archive:
        assert b"cuda:0" in archive.read("model/data.pkl")
    config = json.loads((run / "config.json").read_text())
    config["args"]["cuda"], config["hardware"]["gpu"] = True, "NVIDIA H100"
    (run / "config.json").write_text(json.dumps(config))
    assert returns(evaluate(episodes=5, cuda=False)) == final_returns(run)


@pytest.mark.parametrize("script", ["sac_continuous", "sac_ddm"])
def test_continuous_and_bucketed_actions(script, evaluate):
    train(script, **TINY | {"env_id": "Pendulum-v1", "total_timesteps": 120, "eval_episodes": 2})
    assert returns(evaluate(episodes=2)) == pytest.approx(final_returns("run"), rel=1e-5)


def test_a_fork_evaluates_from_its_copy_and_the_copies_of_its_modules(tmp_path, monkeypatch):
    fork = tmp_path / "project/fork.py"
    fork.parent.mkdir()
    source = script_path("dqn_atari").read_text()
    play = "self.act(obs, EVALUATION_EPSILON)"
    assert play in source
    fork.write_text("import forks_own\n" + source.replace(play, "forks_own.go_on(obs)"))
    fork.with_name("forks_own.py").write_text("def go_on(obs): return obs.sum(1).long()")
    monkeypatch.syspath_prepend(fork.parent)
    train(fork, **TINY | {"env_id": "toy_envs:Chain-v0"})
    shutil.rmtree(fork.parent)
    del sys.modules["forks_own"]
    done = cli("evaluate", Path("run").rename("moved"), "--episodes", 3)
    assert returns(done.stdout) == [1, 1, 1]


def test_atari_under_either_protocol_and_either_emulator(evaluate):
    train("dqn_atari", **TINY_ATARI | {"total_timesteps": 20})
    with mock.patch.object(evaluation, "play_episodes", return_value=[Episode(0, 30.5, 9)]) as play:
        assert "human-normalized  100.0%" in evaluate(episodes=1)
        assert "sticky" in evaluate(episodes=1, protocol="sticky")
        assert "classic, ale" in evaluate(episodes=1, ale=True)
    played = [call.args[1] for call in play.call_args_list]
    assert [envs.task.protocol for envs in played] == ["classic", "sticky", "classic"]
    assert [isinstance(envs, GymnasiumEnvs) for envs in played] == [False, False, True]


def test_the_ale_plays_whole_games_and_fires_for_each_life():
    args = parse_args("dqn_atari", env_id="Breakout-v5")
    ours, theirs = (evaluation.evaluate(Idle(), args, 1, CPU, ale=ale)[0] for ale in (False, True))
    assert 90 < ours.length < 400 and 90 < theirs.length < 400  # one life lasts about 25 steps


def test_both_emulators_show_the_same_pictures():
    task = Task("Pong-v5", "sticky")  # with no no-op starts
    with closing(make_envs(task, 1, 1)) as ours:
        theirs = make_ale_envs(task, [1], Choice, render=False)
        for envs in (ours, theirs):
            for _ in range(30):
                envs.step(np.zeros(1, int))
        assert ours.obs.shape == theirs.obs.shape and ours.actions.n == theirs.actions.n
        # The ball is one frame apart, which is a few pixels.
        assert (np.abs(ours.obs.astype(int) - theirs.obs) > 1).mean() < 0.005


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"episodes": 0}, "--episodes must be from 1"),
        ({"seed": -1}, "--seed must be from 0"),
        ({"ale": True}, "--ale is for Atari games"),
        ({"protocol": "sticky"}, "CartPole-v1 is not one"),
        ({"run_dir": "nowhere"}, "cannot read nowhere/config.json"),
    ],
)
def test_bad_flags_are_refused(run, evaluate, flags, message):
    with refused(message):
        evaluate(**flags)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.pt", lambda path: path.write_bytes(path.read_bytes()[:500]), "is damaged"),
        ("model.pt", lambda path: torch.save({"z": Path()}, path), "holds more than tensors"),
        ("model.pt", lambda path: torch.save({"z": torch.ones(2)}, path), "does not fit"),
        ("c51_atari.py", Path.unlink, "c51_atari.py cannot be run"),
        ("c51_atari.py", lambda path: path.write_text(""), "must define Args and Agent"),
    ],
)
def test_a_damaged_folder_is_refused(run, evaluate, name, damage, message):
    damage(run / name)
    with refused(message):
        evaluate()
