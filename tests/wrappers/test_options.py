import numpy as np
import pytest
from playing import episodes, play
from support import refused

from cleanrl_style.wrappers.actions import Choice, Continuous
from cleanrl_style.wrappers.ale import action_names, make_ale_envs
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import resolve_task


def task_of(env_id, options, protocol=None):
    return resolve_task(env_id, protocol, options.split())


@pytest.mark.parametrize(
    ("env_id", "typed", "stored"),
    [
        ("Breakout-v5", "Mode=4.0 full-action-space=Yes", "full_action_space=true mode=4"),
        ("Breakout-v5", "mode=0 difficulty=0 full_action_space=False", ""),
        ("Breakout-v5", "max_episode_steps=27e3 mode=4 mode=4", "mode=4"),
        ("Centipede-v5", "mode=22", ""),  # its first mode
        ("Hopper-v5", "ctrl_cost_weight=1 frame_skip=4", "ctrl_cost_weight=1.0"),
        ("gymnasium:Pendulum-v1", "G=5 max_episode_steps=200", "g=5.0"),
        ("gymnasium:Pendulum", "g=10", ""),
        ("gymnasium:FrozenLake-v1", "map_name=8x8 is_slippery=0", "is_slippery=false map_name=8x8"),
        ("gymnasium:FrozenLake-v1", "map_name='4x4' desc=None", ""),
        ("gymnasium:FrozenLake-v1", "map_name=44", "map_name='44'"),
        ("toy_envs:Pictures-v0", "height=1e2", "height=100"),
    ],
)
def test_options_have_one_spelling(env_id, typed, stored):
    task = task_of(env_id, typed)
    assert task.options == tuple(stored.split())
    assert resolve_task(env_id, None, task.options) == task


@pytest.mark.parametrize(
    ("env_id", "typed", "message"),
    [
        ("Breakout-v5", "mode=1", "one of 0, 4, 8, .* for Breakout-v5, not 1"),
        ("Breakout-v5", "mode=false", "one of 0, 4"),
        ("Breakout-v5", "difficulty=2", "one of 0, 1 for"),
        ("Breakout-v5", "mode", "KEY=VALUE"),
        ("Breakout-v5", "mode=4 MODE=8", "mode twice"),
        ("Breakout-v5", "dificulty=1", "Did you mean difficulty"),
        ("Breakout-v5", "full_action_space=2", "true or false"),
        ("Breakout-v5", "noop_max=0", "cannot set noop_max"),
        ("Breakout-v5", "frame_skip=5", "cannot set frame_skip"),
        ("Breakout-v5", "reward_clip=true", "cannot set reward_clip"),
        ("CartPole-v1", "num_threads=-1", "Its options are max_episode_steps$"),
        ("CartPole-v1", "max_episode_steps=0", "from 1 to"),
        ("Hopper-v5", "frame_skip=0", "from 1 to 100"),
        ("Hopper-v5", "xml_file=none.xml", "cannot set xml_file"),
        ("Reacher-v5", "reset_goal_scale=0", "cannot set reset_goal_scale"),
        ("Hopper-v5", "healthy_reward=inf", "a finite number"),
        ("gymnasium:Pendulum-v1", "gravity=1", "Its options are g, max_episode_steps"),
        ("gymnasium:Pendulum-v1", "render_mode=human", "cannot set render_mode"),
        ("gymnasium:Pendulum-v1", "g=low", "10.0 by default"),
        ("gymnasium:Pendulum-v1", "max_episode_steps=-1", "from 1 to"),
        ("gymnasium:FrozenLake-v1", "map_name=5x5", "with map_name=5x5: KeyError"),
    ],
)
def test_bad_options_are_refused(env_id, typed, message):
    with refused(message):
        make_envs(task_of(env_id, typed), 1, seed=1)


def test_all_18_actions_in_both_emulators():
    task = task_of("Breakout-v5", "full_action_space=true")
    for envs in (make_envs(task, 1, seed=1), make_ale_envs(task, [1], Choice, render=False)):
        assert envs.actions.n == 18
    assert action_names(task)[17] == "DOWNLEFTFIRE"


@pytest.mark.parametrize(
    ("env_id", "options"), [("SpaceInvaders-v5", "difficulty=1"), ("Freeway-v5", "mode=3")]
)
def test_modes_and_difficulties_change_both_emulators_alike(env_id, options):
    def picture(envs):
        return list(play(envs, 40, action=0))[-1].obs.astype(int)

    task = task_of(env_id, options, "sticky")
    plain = picture(make_envs(task_of(env_id, "", "sticky"), 1, seed=1))
    ours, theirs = picture(make_envs(task, 1, 1)), picture(make_ale_envs(task, [1], Choice, False))
    assert np.abs(ours - theirs).sum() < np.abs(plain - theirs).sum()


@pytest.mark.parametrize("env_id", ["Pong-v5", "CartPole-v1", "gymnasium:CartPole-v1"])
def test_the_time_limit_is_an_option(env_id):
    envs = make_envs(task_of(env_id, "max_episode_steps=3"), 1, seed=1)
    assert envs.time_limit == 3
    assert [episode.length for episode in episodes(play(envs, 6))] == [3, 3]


def test_options_reach_envpool_and_gymnasium():
    task = task_of("Hopper-v5", "exclude_current_positions_from_observation=false frame_stack=2")
    assert make_envs(task, 1, seed=1, actions=Continuous).obs.shape == (1, 2 * 12)
    assert make_envs(task_of("gymnasium:FrozenLake-v1", "map_name=8x8"), 1, 1).obs.shape == (1, 64)
