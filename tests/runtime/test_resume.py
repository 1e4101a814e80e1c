import json
import shutil
from pathlib import Path

import pytest
import torch
import toy_envs
from support import (
    TINY,
    TINY_ATARI,
    VALUE_AGENTS,
    assert_same_bits,
    assert_same_run,
    each_turn,
    fork,
    read_checkpoint,
    read_config,
    read_metrics,
    refused,
    series,
    snapshot,
    train,
    train_until,
)

from cleanrl_style.runtime import launch
from cleanrl_style.wrappers import envpool_envs

# With a constant epsilon, no schedule depends on the run's length.
EXTENSIBLE = TINY | {"start_e": 0.3, "end_e": 0.3, "anneal_lr": False}


def assert_resumes(script, flags, stops):
    unbroken = train(script, "unbroken", **flags)
    for step in stops:
        train_until(step, script, **flags)
        assert 0 <= read_checkpoint("run")["counters"]["global_step"] - step < flags["num_envs"]
    resumed = train(script, **flags)
    assert_same_run("unbroken", "run")
    ids = torch.tensor(unbroken.replay.ids)
    assert len(resumed.replay) == len(ids)
    assert_same_bits(resumed.replay.fetch(ids), unbroken.replay.fetch(ids))


@pytest.mark.parametrize("script", VALUE_AGENTS)
def test_stopping_changes_nothing(script):
    flags = {"total_timesteps": 2000, "n_step": 3, "anneal_lr": True, "eval_episodes": 2}
    assert_resumes(script, TINY | flags, stops=[4, 96, 330, 1000, 1024, 1996])


@pytest.mark.parametrize(("protocol", "encoder"), [("classic", "nature"), ("sticky", "small")])
def test_stopping_changes_nothing_on_atari(protocol, encoder):
    flags = {"protocol": protocol, "encoder": encoder, "n_step": 2}
    assert_resumes(
        "os_c51_atari", TINY_ATARI | flags, stops=[130, 270] if encoder == "nature" else [270]
    )


@pytest.mark.parametrize("env_id", ["gymnasium:CartPole-v1", "toy_envs:LateCoin-v0"])
def test_stopping_changes_nothing_on_gymnasium(env_id):
    assert_resumes("dqn_atari", TINY | {"env_id": env_id}, stops=[150, 300])


def test_stopping_changes_nothing_around_the_forecast():
    assert_resumes("dqn_atari", TINY | {"learning_starts": 300}, stops=[8, 40, 200])


def test_stopping_changes_nothing_with_a_partial_last_turn():
    assert_resumes("dqn_atari", TINY | {"num_envs": 7, "learning_starts": 0}, stops=[7, 399])
    assert read_metrics("run")[-1]["global_step"] == 400


@pytest.mark.parametrize("first", [3, 200, 230, 232])
def test_an_extended_run_equals_a_longer_one(first):
    flags = EXTENSIBLE | {"eval_episodes": 2}
    train("c51_atari", "longer", **flags)
    train("c51_atari", **flags | {"total_timesteps": first})
    run_id = read_config("run")["run_id"]
    train("c51_atari", **flags)
    assert_same_run("longer", "run")
    assert read_config("run")["run_id"] == run_id


def test_a_finished_run_is_left_alone(capsys):
    train("dqn_atari", **TINY)
    before = snapshot("run")
    train("dqn_atari", **TINY)
    assert snapshot("run") == before
    assert "is finished" in capsys.readouterr().out


@pytest.mark.parametrize("total", [400, 402])
def test_a_finished_run_can_be_evaluated_again(total):
    flags = TINY | {"total_timesteps": total}
    train("dqn_atari", "direct", **flags | {"eval_episodes": 3})
    for count in (1, 3):
        train("dqn_atari", **flags | {"eval_episodes": count})
    assert len(series("run", "eval/episodic_return")) == 3
    assert_same_run("direct", "run")


@pytest.mark.parametrize(
    ("script", "change", "message"),
    [
        ("c51_atari", {"seed": 2}, "--seed was 1 and is now 2"),
        ("c51_atari", {"gamma": 0.5, "n_atoms": 5}, "--gamma was .*--n-atoms was"),
        ("c51_atari", {"num_envs": 2}, "--num-envs was 4"),
        ("c51_atari", {"hidden_sizes": (8,)}, "--hidden-sizes was"),
        ("c51_atari", {"total_timesteps": 300}, "--total-timesteps was 400"),
        ("c51_atari", {"env_id": "Acrobot-v1"}, "--env-id was CartPole-v1"),
        ("os_c51_atari", {}, "the script was c51_atari.py"),
    ],
)
def test_changed_hyperparameters_are_refused_by_name(script, change, message):
    train_until(120, "c51_atari", **TINY)
    before = snapshot("run")
    with refused(message):
        train(script, **TINY | change)
    assert snapshot("run") == before


def test_a_moved_run_resumes_with_other_operational_flags_on_more_cores(monkeypatch):
    flags = TINY | {"num_envs": 0}
    monkeypatch.setattr(launch, "cores", lambda: 2)
    train("dqn_atari", "unbroken", **flags)
    train_until(200, "dqn_atari", **flags)
    Path("run").rename("moved")
    monkeypatch.setattr(launch, "cores", lambda: 64)
    train("dqn_atari", "moved", **flags, exp_name="renamed", checkpoint_frequency=50)
    assert_same_run("unbroken", "moved")


def assert_goes_on(flags, cause, script="dqn_atari"):
    """From the checkpoint's own weights, with a full buffer, and with no update lost or added."""
    stored, seen = read_checkpoint("run"), []

    def look(run):
        if run.step == stored["counters"]["global_step"]:
            weights = {name: value.clone() for name, value in run.agent.state_dict().items()}
            seen[:] = len(run.replay), weights

    with each_turn(look):
        train(script, **flags)
    assert seen[0] >= stored["replay_size"]
    assert_same_bits(seen[1], stored["agent"]["model"])
    assert cause in read_config("run")["inexact_resumes"][-1]["cause"]
    train(script, "unbroken", **flags)
    assert series("run", "charts/updates") == series("unbroken", "charts/updates")
    steps = [row["global_step"] for row in read_metrics("run")]
    assert steps == sorted(steps) and steps[-1] == flags["total_timesteps"]


def test_an_environment_that_does_not_repeat_goes_on(capsys):
    flags = TINY | {"env_id": "toy_envs:Unseeded-v0"}
    train_until(200, "dqn_atari", **flags)
    assert_goes_on(flags, "random numbers")
    assert "not to an unbroken run's bits" in capsys.readouterr().out


def test_a_stop_while_refilling_loses_nothing():
    flags = TINY | {"env_id": "toy_envs:Unseeded-v0"}
    train_until(200, "dqn_atari", **flags)
    before = snapshot("run")["checkpoint.pt"]
    train_until(200, "dqn_atari", **flags)
    assert snapshot("run")["checkpoint.pt"] == before
    assert_goes_on(flags, "random numbers")
    assert len(read_config("run")["inexact_resumes"]) == 1


def test_rewards_shaped_before_replay_add_go_on():
    edit = "replay.add((s := envs.recv())._replace(reward=-s.reward))"
    script = fork(("replay.add(envs.recv())", edit))
    for step in (200, 300):
        train_until(step, script, **TINY)
    assert_goes_on(TINY, "before replay.add", script)


def test_a_change_in_the_starts_of_later_episodes_is_noticed(monkeypatch):
    flags = TINY | {"env_id": "toy_envs:Corridor-v0"}
    train_until(200, "dqn_atari", **flags)
    reset = toy_envs.Corridor.reset

    def changed(env, *, seed=None, options=None):
        obs, info = reset(env, seed=seed)
        return (1 if seed is None else obs), info

    monkeypatch.setattr(toy_envs.Corridor, "reset", changed)
    assert_goes_on(flags, "environment has changed")


def test_after_another_emulator_later_resumes_are_exact_again(monkeypatch):
    train_until(40, "dqn_atari", **TINY_ATARI)
    monkeypatch.setitem(envpool_envs.PROTOCOLS["classic"], "frame_skip", 3)
    shutil.copytree("run", "once")
    train("dqn_atari", "once", **TINY_ATARI)
    train_until(200, "dqn_atari", **TINY_ATARI)
    train("dqn_atari", **TINY_ATARI)
    assert ["EnvPool" in each["cause"] for each in read_config("run")["inexact_resumes"]] == [True]
    assert_same_run("once", "run")


@pytest.mark.parametrize("fate", ["ahead", "cut mid-line", "deleted"])
def test_the_log_is_whole_after_a_resume(fate):
    flags = TINY | {"log_frequency": 10}
    train("dqn_atari", "unbroken", **flags)
    train_until(100, "dqn_atari", **flags)
    shutil.copy("run/checkpoint.pt", "step-100.pt")
    train_until(150, "dqn_atari", **flags)
    shutil.copy("step-100.pt", "run/checkpoint.pt")
    log = Path("run/metrics.jsonl")
    if fate == "cut mid-line":
        log.write_bytes(log.read_bytes()[:50])
    elif fate == "deleted":
        log.unlink()
    train("dqn_atari", **flags)
    assert_same_run("unbroken", "run")


def test_another_set_up_is_recorded_and_announced(capsys):
    train_until(200, "dqn_atari", **TINY)
    config = read_config("run")
    config["hardware"]["cpu"] = "another"
    Path("run/config.json").write_text(json.dumps(config))
    train("dqn_atari", **TINY)
    assert read_config("run")["earlier_setups"][0]["hardware"]["cpu"] == "another"
    assert "bits may differ" in capsys.readouterr().out


def test_a_mistyped_extension_can_be_shortened():
    train("dqn_atari", **TINY)
    train_until(500, "dqn_atari", **TINY | {"total_timesteps": 10**8})
    with refused("at least the run's 500"):
        train("dqn_atari", **TINY | {"total_timesteps": 400})
    assert train("dqn_atari", **TINY | {"total_timesteps": 600}).step == 600
    assert Path("run/result.json").exists()


def test_no_stale_model_outlives_a_resume_that_saves_none():
    train_until(200, "dqn_atari", **TINY)
    assert Path("run/model.pt").exists()
    train("dqn_atari", **TINY, save_model=False)
    assert not Path("run/model.pt").exists()
