"""The fork in docs/parts.md, which uses most of the parts together."""

import re
from pathlib import Path

import pytest
import torch
from support import ROOT, assert_same_run, each_turn, series, train, train_until

from tests.compute import test_devices

FLAGS = {
    "env_id": "toy_envs:Pictures-v0",
    "total_timesteps": 48,
    "num_envs": 2,
    "buffer_size": 100,
    "learning_starts": 8,
    "train_frequency": 4,
    "batch_size": 4,
    "width": 1,
    "features": 16,
    "reset_frequency": 12,
    "eval_episodes": 1,
    "cuda": False,
    "num_threads": 1,
}


@pytest.fixture
def fork():
    page = (ROOT / "docs/parts.md").read_text()
    Path("bbf_style.py").write_text(re.search(r"# bbf_style.py\n(.*?)```", page, re.DOTALL)[1])
    return "bbf_style.py"


def test_it_trains_resets_evaluates_and_resumes_to_the_same_bits(fork):
    flags, steps = FLAGS | {"eval_frequency": 16}, []
    with each_turn(lambda run: steps.append(run.agent.adam.steps[0].item())):
        run = train(fork, "whole", **flags)
    assert [*dict.fromkeys(steps)] == [0, 2, 4, 6] and series("whole", "charts/updates")[-1] == 20
    assert run.agent.adam.weight_decay == 0.1
    assert len(series("whole", "eval/episodic_return")) == 3
    train_until(26, fork, "pieces", **flags)
    train(fork, "pieces", **flags)
    assert_same_run("whole", "pieces")


def test_it_reads_no_value_and_its_branches_do_not_race(fork):
    test_devices.test_a_turn_reads_no_value_and_stays_on_its_device(fork, FLAGS)
    test_devices.test_an_update_ends_the_same_in_the_least_likely_order_of_its_branches(fork, FLAGS)


def test_a_reset_stays_on_the_device_and_leaves_a_graph_valid(fork):
    agent, replay = test_devices.set_up(fork, FLAGS, torch.device("meta"))
    with test_devices.OneDevice():
        test_devices.turn(fork, agent, replay)
    watch = test_devices.Watch(agent, agent.update)
    with test_devices.OneDevice():
        agent.reset(0.5)
    assert watch.obstacle() is None
