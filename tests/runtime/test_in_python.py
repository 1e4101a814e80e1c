"""`Args`, `train` and `load` from Python give what the command line gives."""

import dataclasses
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from support import (
    TINY,
    TINY_ATARI,
    assert_same_run,
    cli,
    load_script,
    parse_args,
    refused,
    run_process,
    script_path,
)
from support import train as train_by_flags

from cleanrl_style import Diverged, load, train
from cleanrl_style.runtime.scripts import bundled_scripts

SCORED = TINY | {"eval_episodes": 2}
AGENTS = [name for name in bundled_scripts() if name != "tabular"]


@pytest.mark.parametrize("script", AGENTS)
@pytest.mark.parametrize("env_id", ["SpaceInvaders-v5", "ale/pong-v5", "Swimmer-v5"])
def test_args_resolve_as_the_command_line_does(script, env_id):
    made = load_script(script).Args(env_id=env_id, preset="quick", seed=2)
    assert made == parse_args(script, env_id=env_id, preset="quick", seed=2)
    assert made != load_script(script).Args(env_id=env_id, seed=2)
    assert (made.protocol is None) == (env_id == "Swimmer-v5")


def test_values_are_read_as_people_write_them():
    flags = {"total_timesteps": 1e6, "hidden_sizes": [8, 8], "seed": np.int64(3), "preset": "Quick"}
    args = load_script("dqn_atari").Args(**flags, run_dir=Path("run"))
    assert args == parse_args("dqn_atari", **flags | {"hidden_sizes": (8, 8)}, run_dir="run")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"lr": 0.1}, "--learning-rate"),
        ({"gamma": 2}, "--gamma must be from 0 to 1"),
        ({"total_timesteps": 1.5}, "--total-timesteps"),
        ({"env_id": "Brekout-v5"}, "Breakout-v5"),
    ],
)
def test_bad_keywords_are_ordinary_exceptions(flags, message):
    with pytest.raises(Exception, match=message):
        train("dqn_atari", **flags)
    assert not Path("runs").exists()


@pytest.mark.parametrize("way", ["assigned", "replaced"])
def test_a_preset_that_changes_afterwards_is_not_half_applied(way):
    script = load_script("dqn_atari")
    args = script.Args(env_id="CartPole-v1")
    if way == "assigned":
        args.preset = "quick"
    else:
        args = dataclasses.replace(args, preset="quick")
    with refused(r"Give them to Args\(...\)"):
        script.main(args)


def test_a_value_that_changes_afterwards_is_checked():
    script = load_script("dqn_atari")
    args = script.Args(**TINY)
    args.gamma = 1.5
    with refused("--gamma must be"):
        script.main(args)


def test_train_gives_the_command_lines_run_from_any_thread():
    for seed in (1, 2):
        train_by_flags("c51_atari", f"typed{seed}", **SCORED, seed=seed)
    with ThreadPoolExecutor(2) as pool:
        results = [*pool.map(lambda seed: train("c51_atari", **SCORED, seed=seed), (1, 2))]
    for seed, result in enumerate(results, 1):
        assert_same_run(f"typed{seed}", result.run_dir)
        stored = json.loads((result.run_dir / "result.json").read_text())
        assert result.eval_returns == stored["eval_returns"] and result.steps == 400


def test_a_divergence_is_an_ordinary_exception_and_the_next_run_is_unharmed():
    with pytest.raises(Exception, match="diverged") as caught:
        train("dqn_atari", run_dir="bad", **TINY | {"env_id": "toy_envs:Exploding-v0"})
    assert caught.type is Diverged
    assert json.loads(Path("bad/diverged.json").read_text())["global_step"] == 300
    train_by_flags("dqn_atari", "typed", **TINY)
    assert_same_run("typed", train("dqn_atari", **TINY).run_dir)


def test_a_notebooks_classes_train_and_load_in_another_process():
    cells = script_path("dqn_atari").read_text().partition("if __name__")[0].split("\n\n\n")
    cells += [f"main(Args(run_dir='run', **{SCORED!r}))"]
    # IPython keeps the cells that it has run in `_ih`, and gives them no file.
    kernel = f"_ih = []\nfor cell in {cells!r}:\n    _ih.append(cell)\n    exec(cell)"
    done = run_process([sys.executable, "-c", kernel])
    assert done.returncode == 0, done.stdout
    train_by_flags("dqn_atari", "typed", **SCORED)
    assert_same_run("typed", "run")
    assert cli("evaluate", "run", "--episodes", 2).returncode == 0


def test_a_policy_takes_arrays_tensors_and_lists():
    run = train_by_flags("sac_discrete", **TINY)
    policy, obs = load("run"), np.random.default_rng(0).normal(size=(64, 4))
    expected = run.agent.eval().play(torch.tensor(obs).float())
    assert not policy.agent.training
    assert policy(torch.tensor(obs)).equal(expected)
    assert policy(obs).tolist() == policy(obs.tolist()).tolist() == expected.tolist()
    with refused(r"must be a batch \['batch', 4\], not \[4\]"):
        policy(obs[0])


def test_a_policy_refuses_images_that_it_would_misread():
    policy = load(train("dqn_atari", **TINY_ATARI | {"total_timesteps": 2}).run_dir)
    obs = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    assert policy(obs).shape == policy(obs.astype(np.float32)).shape == (3,)
    with refused("from 0 to 255"):
        policy(obs / 255)
    for wrong in (obs[0], obs.transpose(0, 2, 3, 1), obs[:, :1]):
        with refused("must be a batch"):
            policy(wrong)


@pytest.mark.parametrize("name", ["Echo", "StackedPictures", "Chain"])
def test_a_policy_plays_in_the_users_own_vector_environment(name):
    flags = {"env_id": f"toy_envs:{name}-v0", "total_timesteps": 8}
    run = train_by_flags("dqn_atari", **TINY | flags)
    envs, policy = gymnasium.make_vec(flags["env_id"], 3), load("run")
    assert policy(envs.reset(seed=1)[0]) in envs.action_space
    assert len(policy(run.envs.obs)) == 4


def test_a_policy_gives_the_environments_own_continuous_actions():
    policy = load(train("sac_ddm", **TINY | {"env_id": "Pendulum-v1"}, n_bins=3).run_dir)
    actions = policy(np.random.default_rng(0).normal(size=(200, 3)) * 10)
    assert actions.shape == (200, 1) and {*actions.flat} <= {-2, 0, 2}
