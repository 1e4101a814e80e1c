"""Evaluations, snapshots, early ends and warm starts."""

import json
from pathlib import Path

import pytest
import torch
from support import (
    TINY,
    assert_same_bits,
    assert_same_run,
    command,
    each_turn,
    fork,
    read_checkpoint,
    read_config,
    read_metrics,
    read_model,
    refused,
    run_process,
    series,
    snapshot,
    train,
    train_until,
)

from cleanrl_style import load
from cleanrl_style.commands import evaluate

LAST_LINE = "        replay.add(envs.recv())\n"
EVALUATED = TINY | {"eval_frequency": 90, "eval_episodes": 2}


def evaluated_steps(run_dir):
    return [row["global_step"] for row in read_metrics(run_dir) if "eval/episodic_return" in row]


def assert_same_training(first, second):
    assert_same_bits(read_checkpoint(first)["agent"], read_checkpoint(second)["agent"])
    assert series(first, "charts/episodic_return") == series(second, "charts/episodic_return")


@pytest.mark.parametrize("script", ["c51_atari", "rainbow_atari", "iqn_atari", "sac_gumbel"])
def test_evaluations_and_snapshots_change_no_bit(script):
    train(script, "plain", **TINY)
    train(script, **EVALUATED, snapshot_frequency=100)
    assert_same_training("plain", "run")
    assert evaluated_steps("run") == [92, 92, 180, 180, 272, 272, 360, 360, 400, 400]


def test_a_resume_neither_repeats_nor_skips_an_evaluation():
    train("dqn_atari", "unbroken", **EVALUATED)
    for step in (92, 96, 180, 360):
        train_until(step, "dqn_atari", **EVALUATED)
    train("dqn_atari", **EVALUATED)
    assert_same_run("unbroken", "run")


def test_evaluations_of_no_episodes_are_refused():
    with refused("--eval-frequency needs --eval-episodes"):
        train("dqn_atari", **EVALUATED | {"eval_episodes": 0})


@pytest.mark.parametrize("call", ["run.evaluate(2)", "evaluate(agent, args, 2, run.device)"])
def test_a_fork_that_evaluates_trains_to_the_same_bits(call):
    dropout = ("self.online = value_network(args, envs, envs.actions.n)", DROPOUT)
    train(fork(dropout), "plain", **TINY)
    imported = ("import torch\n", "import torch\nfrom cleanrl_style.runtime.evaluation import *\n")
    edit = (LAST_LINE, f"{LAST_LINE}        if run.step % 100 == 0: assert len({call}) == 2\n")
    train(fork(dropout, imported, edit), **TINY)
    assert_same_run("plain", "run")


DROPOUT = "self.online = torch.nn.Sequential(torch.nn.Dropout(), value_network(args, envs, 2))"


def test_a_snapshot_is_the_model_of_its_step(capsys):
    train_until(200, "dqn_atari", "stopped", **TINY)
    train("dqn_atari", **EVALUATED | {"eval_frequency": 200}, snapshot_frequency=200)
    assert_same_bits(load("run", step=200).agent.state_dict(), read_model("stopped"))
    capsys.readouterr()
    evaluate.main(["run", "--step", "2e2", "--episodes", "2"])
    logged = " ".join(f"{score:g}" for score in series("run", "eval/episodic_return")[:2])
    assert f"returns           {logged}\n" in capsys.readouterr().out
    with refused("no snapshot of step 100. It has those of steps 200, 400"):
        load("run", step=100)


@pytest.mark.parametrize("way", ["break", "return"])
def test_leaving_the_loop_saves_and_evaluates(way):
    script = fork((LAST_LINE, f"{LAST_LINE}        if run.step >= 200:\n            {way}\n"))
    done = run_process(command(script, **TINY | {"eval_episodes": 2}))
    assert done.returncode == 0, done.stdout
    result = json.loads(Path("run/result.json").read_text())
    assert result["global_step"] == read_checkpoint("run")["counters"]["global_step"] == 204
    assert len(result["eval_returns"]) == 2
    before = snapshot("run")
    train(script, **TINY | {"eval_episodes": 2})
    assert snapshot("run") == before


def test_an_exception_in_the_loop_is_no_finish():
    script = fork((LAST_LINE, f"{LAST_LINE}        1 / (run.step - 200)\n"))
    done = run_process(command(script, **TINY))
    assert done.returncode == 1 and "ZeroDivisionError" in done.stdout
    assert not Path("run/result.json").exists()


@pytest.mark.parametrize("source", ["first", "first/snapshots/step-000000200.pt"])
def test_init_from_starts_both_networks_from_those_weights(source):
    train("c51_atari", "first", **TINY, snapshot_frequency=200)
    weights = load(source).agent.online.state_dict()

    def check(run):
        if run.step == 0:
            assert_same_bits(run.agent.online.state_dict(), weights)
            assert_same_bits(run.agent.target.network.state_dict(), weights)
            assert run.agent.z[-1] == 7

    flags = TINY | {"init_from": source, "seed": 2, "v_max": 7}
    with each_turn(check):
        train("os_c51_atari", "unbroken", **flags)
    train_until(200, "os_c51_atari", **flags)
    assert read_config("run")["initial_weights"]["run_id"] == read_config("first")["run_id"]
    Path("first").rename("gone")
    train("os_c51_atari", **flags)
    assert_same_run("unbroken", "run")


def test_init_from_another_network_is_refused():
    train("dqn_atari", "first", **TINY)
    with refused("holds another network"):
        train("c51_atari", **TINY, init_from="first")
    assert not Path("run").exists()


def test_a_run_says_when_it_will_make_no_update(capsys):
    train("dqn_atari", **TINY, n_step=150)
    assert "No update will be made: by --n-step" in capsys.readouterr().out
    assert series("run", "charts/updates")[-1] == 0


@pytest.mark.parametrize(("v_max", "is_told"), [(0.5, True), (100, False)])
def test_a_run_says_when_its_atoms_clamp_many_targets(v_max, is_told, capsys):
    train("c51_atari", **TINY, v_max=v_max, v_min=-v_max)
    assert ("are clamped" in capsys.readouterr().out) == is_told
    assert (max(series("run", "losses/clamped_share")) > 0.9) == is_told


def test_images_and_histograms_reach_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def log(run):
        if run.step == 200:
            run.log_image("seen", torch.zeros(8, 8, dtype=torch.uint8))
            run.log_histogram("weights", next(run.agent.parameters()))

    with each_turn(log):
        train("dqn_atari", **TINY, tensorboard=True)
    events = EventAccumulator(str(next(Path("run").rglob("events.*")).parent)).Reload()
    assert [events.Images("seen")[0].step, events.Histograms("weights")[0].step] == [200, 200]
