import itertools
import statistics

import pytest
import torch
from support import TINY, assert_same_run, read_model, series, train
from toy_envs import Lasting

from cleanrl_style.agent import BaseAgent
from cleanrl_style.runtime import evaluation
from cleanrl_style.wrappers.actions import Choice
from cleanrl_style.wrappers.gymnasium_envs import GymnasiumEnvs
from cleanrl_style.wrappers.make import Stream, env_seeds, make_envs
from cleanrl_style.wrappers.tasks import Task


def test_a_seed_fixes_the_run_and_another_changes_it():
    for run_dir, seed in (("a", 1), ("b", 1), ("c", 2)):
        train("os_c51_atari", run_dir, **TINY | {"seed": seed, "eval_episodes": 3})
    assert_same_run("a", "b")
    assert series("a", "charts/episodic_return") != series("c", "charts/episodic_return")
    first, other = read_model("a"), read_model("c")
    assert not any(torch.equal(first[name], other[name]) for name in first if name != "z")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_no_two_seeds_or_purposes_share_a_stream(env_id):
    pairs = list(itertools.product([1, 2], Stream))
    starts = {obs.tobytes() for pair in pairs for obs in make_envs(Task(env_id), 8, *pair).obs}
    assert len(starts) == 8 * len(pairs)


@pytest.mark.parametrize("seed", [0, 2**32 - 1])
def test_environment_seeds_are_positive_int32(seed):
    assert all(0 < value < 2**31 for value in env_seeds(seed, Stream.TRAINING, 1024))


def test_evaluation_starts_where_training_did_not():
    args = train("dqn_atari", **TINY).args
    trained = make_envs(args.task, 4, args.seed).obs
    evaluated = evaluation.evaluation_envs(args, 4).obs
    assert len({obs.tobytes() for obs in [*trained, *evaluated]}) == 8


class Idle(BaseAgent):
    def play(self, obs):
        return torch.zeros(len(obs), dtype=torch.int64)


def test_evaluation_does_not_favour_short_episodes():
    pair = iter([Lasting(1), Lasting(100)])
    envs = GymnasiumEnvs(Task("toy_envs:Lasting-v0"), [1, 2], Choice, lambda: next(pair))
    episodes = evaluation.play_episodes(Idle(), envs, 4, torch.device("cpu"))
    assert statistics.fmean(episode.score for episode in episodes) == 50.5


def test_evaluation_ends_on_a_task_that_never_does(monkeypatch):
    monkeypatch.setattr(evaluation, "DEFAULT_TIME_LIMIT", 30)
    train("dqn_atari", **TINY | {"env_id": "toy_envs:Unlimited-v0", "eval_episodes": 19})
    assert series("run", "eval/episodic_return") == [29] * 19
