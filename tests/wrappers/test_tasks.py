import envpool
import pytest
from support import refused

from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import GAME_SETS, Task, resolve_task


@pytest.mark.parametrize(
    ("typed", "protocol", "task"),
    [
        ("Breakout-v5", None, Task("Breakout-v5", "classic")),
        ("Breakout-v5", "sticky", Task("Breakout-v5", "sticky")),
        ("BreakoutNoFrameskip-v4", None, Task("Breakout-v5", "classic")),
        ("ALE/Breakout-v5", None, Task("Breakout-v5", "sticky")),
        (" ale/mspacman-V5 ", None, Task("MsPacman-v5", "sticky")),
        ("cartpole-v1", None, Task("CartPole-v1")),
        ("CartPole-v1", "classic", Task("CartPole-v1")),
        ("toy_envs:Chain-v0", None, Task("toy_envs:Chain-v0")),
    ],
)
def test_spellings(typed, protocol, task):
    assert resolve_task(typed, protocol) == task


@pytest.mark.parametrize(
    ("typed", "protocol", "message"),
    [
        ("Brakeout-v5", None, "Nearest: Breakout-v5"),
        ("Pong", None, "Pong-v5"),
        ("Atari-57", None, "Sets are for `cleanrl-style sweep`"),
        ("", None, "unknown --env-id"),
        ("ALE/Pong-v5", "classic", "use Pong-v5"),
        ("CartPole-v1", "sticky", "Atari"),
        ("toy_envs:Chain-v0", "sticky", "Atari"),
    ],
)
def test_refusals(typed, protocol, message):
    with refused(message):
        resolve_task(typed, protocol)


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("no_such_module:Chain-v0", "no_such_module"),
        ("toy_envs:Chian-v0", "Chian"),
        ("toy_envs:a:b", "cannot make"),
        ("TicTacToe-v1", "several players"),
        ("myoHandReachRandom-v0", "ignores its seed"),
        ("MyoSuite/myoChallengeBaodingP2-v1", "ignores its seed"),
        ("TwoWay-v0", "ignores its seed"),
        ("Tetris-v0", "ignores its seed"),
    ],
)
def test_a_task_that_cannot_be_played_is_refused(env_id, message):
    with refused(message):
        make_envs(resolve_task(env_id), 1, seed=1)


@pytest.mark.parametrize(
    "env_id", ["myoHandReachFixed-v0", "CliffWalking-v0", "Highway-v0", "Game2048-v1"]
)
def test_tasks_that_are_seeded_or_deterministic_by_design_are_taken(env_id):
    assert resolve_task(env_id) == Task(env_id)


def test_a_stored_run_of_a_task_that_ignores_its_seed_still_opens():
    assert resolve_task("TwoWay-v0", rules=1) == Task("TwoWay-v0", rules=1)


def test_a_missing_system_library_is_named(monkeypatch):
    def make(*_, **__):
        raise ImportError("needs Qt 5")

    monkeypatch.setattr(envpool, "make_gymnasium", make)
    with refused("BigfishEasy-v0: needs Qt 5"):
        make_envs(resolve_task("BigfishEasy-v0"), 1, seed=1)


def test_a_module_in_the_working_folder_is_found(tmp_path):
    source = "import toy_envs\ntoy_envs.register('Beside', toy_envs.Chain)\n"
    (tmp_path / "envs_beside.py").write_text(source)
    assert make_envs(resolve_task("envs_beside:Beside-v0"), 1, seed=1).observations.shape == (3,)


def test_the_sets_of_games():
    assert [len(set(games)) for games in GAME_SETS.values()] == [5, 26, 57]
    assert {*GAME_SETS["atari-5"]} < {*GAME_SETS["atari-57"]} < {*envpool.list_all_envs()}
