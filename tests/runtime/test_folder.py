import json
import pickle
from pathlib import Path

import pytest
import torch
from support import (
    TINY,
    assert_same_bits,
    load_script,
    read_checkpoint,
    read_config,
    read_metrics,
    read_model,
    refused,
    script_path,
    snapshot,
    train,
    train_until,
)

from cleanrl_style.runtime.folder import RunFolder


def test_what_a_run_leaves():
    run = train("os_c51_atari", **TINY | {"eval_episodes": 2})
    files = snapshot("run")
    assert files.pop("os_c51_atari.py") == script_path("os_c51_atari").read_bytes()
    assert set(files) == {
        "config.json",
        "metrics.jsonl",
        "model.pt",
        "checkpoint.pt",
        "result.json",
    }
    config = read_config("run")
    assert set(config["args"]) == set(vars(run.args)) - {"left_out"}
    assert {"format_version", "protocol", "git_commit", "hardware"} <= set(config)
    assert config["versions"]["torch"] == torch.__version__
    rows = read_metrics("run")
    steps = [row["global_step"] for row in rows]
    assert steps == sorted(steps) and steps[-1] == 400
    assert {name for row in rows for name in row} >= {
        *("charts/episodic_return", "charts/episodic_length", "charts/SPS", "charts/updates"),
        *("charts/target_syncs", "losses/loss", "losses/q_values", "eval/episodic_return"),
    }


def test_the_model_loads_plainly_and_gives_the_same_outputs():
    run, obs = train("c51_atari", **TINY), torch.randn(5, 4)
    agent = load_script("c51_atari").Agent(run.args, run.envs.inner)
    agent.load_state_dict(read_model("run"))
    assert_same_bits(agent.online(obs), run.agent.online(obs))


def test_runs_without_a_run_dir_never_share_one():
    for _ in range(2):
        train("dqn_atari", "", **TINY | {"env_id": "toy_envs:Chain-v0", "exp_name": "../a b"})
    assert len(list(Path("runs").glob("toy_envs-Chain-v0__..-a-b__1__*/model.pt"))) == 2


def test_a_locked_folder_is_refused_until_it_is_released():
    lock = RunFolder("run").lock()
    with refused("another process is using run"):
        train("dqn_atari", **TINY)
    assert snapshot("run") == {}
    lock.release()
    assert train("dqn_atari", **TINY).step == 400


def test_a_file_is_no_run_dir():
    Path("run").write_text("mine")
    with refused("cannot use run"):
        train("dqn_atari", **TINY)


def assert_refused_untouched(message):
    before = snapshot("run")
    with refused(message):
        train("dqn_atari", **TINY)
    assert snapshot("run") == before


@pytest.mark.parametrize("name", ["model.pt", "metrics.jsonl", "config.json"])
def test_another_programs_files_are_not_overwritten(name):
    Path("run").mkdir()
    Path("run", name).write_text("{}")
    assert_refused_untouched("config.json")


class Touch:
    """Makes a file if it is ever unpickled."""

    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize("save", [torch.save, pickle.dump])
def test_a_checkpoint_is_never_unpickled(save):
    train_until(120, "dqn_atari", **TINY)
    content = read_checkpoint("run") | {"counters": Touch()}
    with Path("run/checkpoint.pt").open("wb") as file:
        save(content, file)
    assert_refused_untouched("holds more than tensors")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("damage", ["emptied", "cut", "one bit of a weight"])
def test_a_damaged_checkpoint_is_refused(damage):
    train_until(120, "dqn_atari", **TINY)
    path = Path("run/checkpoint.pt")
    content = bytearray(path.read_bytes())
    weight = next(iter(read_model("run").values()))
    content[content.index(weight.numpy().tobytes())] ^= 1
    path.write_bytes({"emptied": b"", "cut": content[:-100]}.get(damage, content))
    assert_refused_untouched("checkpoint.pt is damaged")


def test_results_without_their_checkpoint_are_not_trained_over():
    train_until(120, "dqn_atari", **TINY)
    Path("run/checkpoint.pt").unlink()
    assert_refused_untouched("no checkpoint.pt")


def test_a_later_format_and_a_damaged_config_are_refused():
    train_until(120, "dqn_atari", **TINY)
    Path("run/config.json").write_text(json.dumps(read_config("run") | {"format_version": 99}))
    assert_refused_untouched("upgrade")
    Path("run/config.json").write_text("{")
    assert_refused_untouched("config.json is damaged")
