import gymnasium
import numpy as np
import pytest
from playing import episodes, play
from support import refused

from cleanrl_style.wrappers.actions import Continuous
from cleanrl_style.wrappers.envs import Episode
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import Task


def test_a_time_limit_keeps_its_last_observation_and_is_no_termination():
    envs = make_envs(Task("toy_envs:Counter-v0"), 1, seed=1)
    first, steps = envs.obs, list(play(envs, 4))
    assert [first.item(), *(step.obs.item() for step in steps)] == [0, 1, 100, 101, 200]
    assert [step.next_obs.item() for step in steps] == [1, 2, 101, 102]
    assert [step.done.item() for step in steps] == [False, True, False, True]
    assert not any(step.terminated.item() for step in steps)
    assert episodes(steps) == [Episode(0, 2, 2)] * 2


def test_envpools_reset_step_is_no_transition():
    steps = list(play(make_envs(Task("Reacher-v4"), 1, seed=1, actions=Continuous), 51))
    score = pytest.approx(sum(step.reward.item() for step in steps[:50]))
    assert episodes(steps) == [Episode(0, score, 50)]
    assert [step.done.item() for step in steps] == [False] * 49 + [True, False]
    assert all(step.reward < 0 and not step.terminated for step in steps)


def test_cartpole_transitions_obey_gymnasiums_dynamics():
    envs, reference = make_envs(Task("CartPole-v1"), 3, seed=1), gymnasium.make("CartPole-v1")
    obs, ends = envs.obs, 0
    for step in play(envs, 100):
        for row in range(3):
            reference.reset()
            reference.unwrapped.state = obs[row].astype(np.float64)
            next_obs, reward, terminated, _, _ = reference.step(int(step.action[row]))
            np.testing.assert_allclose(step.next_obs[row], next_obs, atol=1e-5)
            assert (step.reward[row], step.terminated[row]) == (reward, terminated)
        assert (abs(step.obs[step.done]) <= 0.05).all()
        obs, ends = step.obs, ends + step.done.sum()
    assert ends > 6


@pytest.mark.parametrize("env_id", ["CartPole-v1", "CliffWalking-v1", "Taxi-v3", "NChain-v0"])
def test_a_tasks_time_limit_can_be_replaced(env_id):
    steps = list(play(make_envs(Task(env_id, max_episode_steps=5), 2, seed=1), 10, action=0))
    assert [episode.length for episode in episodes(steps)] == [5] * 4
    assert not any(step.terminated.any() for step in steps)


def test_a_time_limit_that_envpool_ignores_still_resets():
    steps = list(play(make_envs(Task("CliffWalking-v1", max_episode_steps=2), 1, 1), 3, action=0))
    assert [step.next_obs.argmax() for step in steps] == [24, 12, 24]
    assert [step.obs.argmax() for step in steps] == [24, 36, 24]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_dropping_environments_leaves_the_others_alone(env_id):
    whole, part = (make_envs(Task(env_id), 4, seed=1, threads=2) for _ in range(2))
    rows = np.array([False, True, False, True])
    part.keep(rows)
    for step in play(whole, 100):
        kept = part.step(step.action[rows])
        np.testing.assert_array_equal(kept.obs, step.obs[rows])
        assert kept.episodes == [episode for episode in step.episodes if rows[episode.env]]


def test_discrete_bipedal_walker_has_81_actions():
    envs = make_envs(Task("BipedalWalkerDiscrete-v3"), 2, seed=1)
    plain = make_envs(Task("BipedalWalker-v3"), 2, seed=1, actions=Continuous)
    assert envs.actions.n == 81
    expected = plain.step(np.array([[-1.0, -1, 0, 1], [1, 1, 1, 1]]))
    np.testing.assert_array_equal(envs.step(np.array([5, 80])).obs, expected.obs)


def test_misuse_is_refused_before_envpool_sees_it():
    for options in ({"num_envs": 0}, {"num_envs": 1, "threads": -1}):
        with refused("environments and a thread"):
            make_envs(Task("CartPole-v1"), seed=1, **options)
    envs = make_envs(Task("CartPole-v1"), 2, seed=1)
    with refused("no send"):
        envs.recv()
    with refused("lie in"):
        envs.send(np.array([0, 2]))
    envs.send(np.array([0, 1]))
    with refused("twice"):
        envs.send(np.array([0, 1]))
    assert envs.recv().action.tolist() == [0, 1]


def test_a_non_finite_reward_is_refused():
    with refused("non-finite reward"):
        make_envs(Task("toy_envs:NanReward-v0"), 1, seed=1).step(np.array([0]))


def test_a_step_has_its_raw_reward_and_the_info_from_before_the_reset():
    steps = list(play(make_envs(Task("SpaceInvaders-v5", "sticky", 200), 2, seed=1), 200))
    assert sum(step.raw_reward for step in steps).tolist() == [e.score for e in episodes(steps)]
    assert steps[-1].info["elapsed_step"].tolist() == [200, 200]
    assert all(len(column) == 2 for column in steps[-1].info.values())


def test_gymnasiums_info_has_a_row_an_environment():
    step = make_envs(Task("toy_envs:Echo-v0"), 3, seed=1).step(np.array([2, 1, 0]))
    assert {key: column.tolist() for key, column in step.info.items()} == {"moved": [1, 0, -1]}


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "LunarLander-v3"])
def test_a_true_end_on_the_time_limit_is_a_termination(env_id):
    def run(limit, turns, rules=2):
        return list(play(make_envs(Task(env_id, None, limit, rules=rules), 1, 1), turns))

    length = episodes(run(None, 200))[0].length
    assert run(length, length)[-1].terminated
    assert not run(length, length, rules=1)[-1].terminated
    early = run(length - 1, length - 1)[-1]
    assert early.done and not early.terminated


def test_a_shaped_reward_is_learned_and_the_recorded_one_is_the_score():
    steps = list(play(make_envs(Task("toy_envs:Shaped-v0"), 2, seed=1), 6))
    assert [step.reward[0] for step in steps] == [-10, -20, -40] * 2
    assert [episode.score for episode in episodes(steps)] == [7] * 4
    stored = make_envs(Task("toy_envs:Shaped-v0", rules=1), 1, seed=1)
    assert episodes(play(stored, 3)) == [Episode(0, -70, 3)]


@pytest.mark.parametrize(
    ("length", "limit", "game"),
    [
        (7, None, Episode(0, 7, 5)),  # two of its seven points fall in the wrapper's resets
        (6, None, Episode(0, 6, 4)),  # and here so does its end
        (7, 1, Episode(0, 1, 1)),  # a time limit that the wrapper does not see
    ],
)
def test_a_life_loss_wrapper_does_not_split_the_score(length, limit, game):
    task = Task("toy_envs:Lives-v0", None, limit, (f"length={length}",))
    first, *_ = episodes(play(make_envs(task, 1, seed=1), game.length))
    assert first == game


def test_a_game_cut_above_a_life_loss_wrapper_starts_afresh():
    envs = make_envs(Task("toy_envs:Lives-v0", None, 1), 1, seed=1)
    # The second game has the point of the wrapper's reset, and nothing of the first.
    assert [episode.score for episode in episodes(play(envs, 2))] == [1, 2]
