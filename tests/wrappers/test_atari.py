import zlib

import numpy as np
import pytest
from playing import episodes, play
from support import refused

from cleanrl_style.wrappers.actions import Choice
from cleanrl_style.wrappers.ale import make_ale_envs
from cleanrl_style.wrappers.envs import Episode
from cleanrl_style.wrappers.games import without_rollover
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.observations import is_shifted
from cleanrl_style.wrappers.tasks import Task


def decimal(ram, *addresses):
    """The number whose pairs of digits lie at these addresses, the highest first."""
    return int("".join(f"{ram[address - 128]:02x}" for address in addresses))


def ale(task):
    envs = make_ale_envs(task, [1], Choice, render=False)
    return envs, envs._envs[0].unwrapped.ale


def test_five_lives_make_one_episode():
    steps = list(play(make_envs(Task("Breakout-v5", "classic"), 1, seed=1), 400))
    game = episodes(steps)[0]
    lives = [turn for turn, step in enumerate(steps[: game.length]) if step.terminated]
    assert len(lives) == 5 and lives[-1] == game.length - 1
    played = sum(game.length for game in episodes(steps))
    points = sum(step.reward.item() for step in steps[:played])
    assert sum(game.score for game in episodes(steps)) == points > 0


def test_rewards_are_clipped_for_learning_and_raw_in_the_score():
    steps = list(play(make_envs(Task("SpaceInvaders-v5", "classic", 200), 1, seed=1), 200))
    rewards = [step.reward.item() for step in steps]
    assert set(rewards) == {0, 1}
    assert episodes(steps)[0].score >= 5 * sum(rewards)


def test_five_four_point_bricks_in_five_lives_score_twenty(monkeypatch):
    envs = make_envs(Task("Breakout-v5", "classic"), 1, seed=1)
    recv = envs._recv

    def a_brick_a_life():
        outcome = recv()
        return outcome._replace(reward=4.0 * outcome.terminated)

    monkeypatch.setattr(envs, "_recv", a_brick_a_life)
    assert [episode.score for episode in episodes(play(envs, 300, action=1))][:2] == [20, 20]


def test_sticky_has_no_episodic_lives():
    steps = list(play(make_envs(Task("Breakout-v5", "sticky"), 1, seed=1), 300, action=1))
    assert sum(step.terminated.item() for step in steps) == len(episodes(steps)) > 0


@pytest.mark.parametrize("protocol", ["classic", "sticky"])
def test_an_atari_time_limit_ends_the_game_and_bootstraps(protocol):
    steps = list(play(make_envs(Task("Breakout-v5", protocol, 10), 1, seed=1), 20, action=0))
    assert episodes(steps) == [Episode(0, 0, 10)] * 2
    assert not any(step.terminated for step in steps)


def test_a_game_over_on_the_time_limit_is_a_termination():
    def run(limit, turns):
        return list(play(make_envs(Task("Breakout-v5", "sticky", limit), 1, 1), turns, action=1))

    length = episodes(run(None, 200))[0].length
    assert run(length, length)[-1].terminated


@pytest.mark.parametrize(
    ("protocol", "expected"), [("classic", (0, False, 30)), ("sticky", (0.25, False, 1))]
)
def test_protocols(protocol, expected):
    config = make_envs(Task("Pong-v5", protocol), 1, seed=1)._pool.config
    names = ("repeat_action_probability", "episodic_life", "noop_max")
    assert tuple(config[name] for name in names) == expected
    assert (config["frame_skip"], config["max_episode_steps"]) == (4, 27_000)


def test_atlantis_scores_what_its_screen_shows():
    envs = make_envs(Task("Atlantis-v5", "classic"), 2, seed=1)
    paid, lives = np.zeros(2), 0
    for step in play(envs, 1300):
        assert not step.episodes
        paid += step.raw_reward
        shown = [100 * decimal(ram, 0xA1, 0xA3, 0xA2) for ram in step.info["ram"]]
        assert (paid == shown)[~step.done].all()
        lives += step.done.sum()
    assert lives > 2 and paid.tolist() == envs.scores.tolist()


@pytest.mark.parametrize("protocol", ["classic", "sticky"])
def test_skiing_counts_its_clock_from_the_first_frame(protocol):
    steps = list(play(make_envs(Task("Skiing-v5", protocol, 5), 1, seed=1), 10))
    clocks = [decimal(step.info["ram"][0], 0xE9, 0xEA) for step in steps if step.done]
    assert [-episode.score for episode in episodes(steps)] == clocks


def test_entombed_counts_the_point_of_its_opening():
    steps = list(play(make_envs(Task("Entombed-v5", "classic", 1), 2, seed=1), 12, action=0))
    shown = [ram[0x63] for step in steps for ram in step.info["ram"]]
    assert [episode.score for episode in episodes(steps)] == shown and set(shown) == {0, 1}


def test_the_ale_counts_the_opening_too():
    envs, emulator = ale(Task("Skiing-v5", "classic", 30))
    clock = 0
    while not (ended := envs.step(np.array([0])).episodes):
        clock = decimal(emulator.getRAM(), 0xE9, 0xEA)
    assert clock < -ended[0].score <= clock + 7  # its last step took up to four frames


@pytest.mark.parametrize("options", [(), ("full_action_space=true",)])
def test_every_life_is_served_and_starts_a_stack_that_replay_can_store(options):
    envs = make_envs(Task("Breakout-v5", "classic", options=options), 1, seed=1)
    steps = [step for step in play(envs, 300, action=0) if step.done]
    assert [bool(step.episodes) for step in steps[:10]] == ([False] * 4 + [True]) * 2
    for step in steps:
        refilled = (step.obs[0] == step.obs[0, 0]).all()
        assert refilled if step.episodes else is_shifted(step.next_obs[0], step.obs[0])


def test_a_game_that_ends_while_it_is_served_is_over():
    def run(limit, turns):
        return list(play(make_envs(Task("Breakout-v5", "classic", limit), 1, 1), turns, action=0))

    life = 1 + [step.done.item() for step in run(None, 50)].index(True)
    *_, last, after = run(life + 1, life + 1)
    assert last.terminated and last.episodes == [Episode(0, 0, life)]
    assert (last.obs == last.obs[:, :1]).all() and not after.done


def test_dropping_games_leaves_the_others_lives_alone():
    whole, part = (make_envs(Task("Breakout-v5", "classic"), 2, seed=1) for _ in range(2))
    for turn, step in enumerate(play(whole, 150)):
        if turn == 60:
            part.keep(np.array([False, True]))
        kept = part.step(step.action[part.ids])
        assert kept.done[-1] == step.done[1] and (kept.obs[-1] == step.obs[1]).all()


@pytest.mark.parametrize(("rules", "score", "sign"), [(2, 1_000_150, 1), (1, 150, -1)])
def test_asterix_passes_a_million(monkeypatch, rules, score, sign):
    envs = make_envs(Task("Asterix-v5", "sticky", 2, rules=rules), 1, seed=1)
    recv, rewards = envs._pool.recv, iter([999_950, -999_800, 0])

    def paying(*args, **options):  # EnvPool's RAM cannot be set
        obs, _, *rest = recv(*args, **options)
        return obs, np.float32([next(rewards)]), *rest

    monkeypatch.setattr(envs._pool, "recv", paying)
    _, last = play(envs, 2)
    assert (last.episodes[0].score, last.reward.item()) == (score, sign)


@pytest.mark.parametrize(
    ("game", "addresses", "most"),
    [
        ("UpNDown", (0x80, 0x81, 0x82), 999_999),
        ("Frogger", (0xCC, 0xCE), 9_999),
        ("Carnival", (0xAD, 0xAE), 99_990),
    ],
)
def test_a_real_rollover_pays_its_points(game, addresses, most):
    envs, emulator = ale(Task(f"{game}-v5", "sticky"))
    list(play(envs, 130))  # past the opening tune
    for address in addresses:
        emulator.setRAM(address - 128, 0x99)
    steps = list(play(envs, 330))
    assert min(step.raw_reward.item() for step in steps) == 0
    assert most < episodes(steps)[0].score < most + 1000


def test_true_penalties_stay():
    rewards = np.array([-10_007.0, -2000, -1, 0, 5])  # Skiing charges its missed gates at once
    assert without_rollover("Skiing-v5", rewards).tolist() == rewards.tolist()
    assert without_rollover("Solaris-v5", np.array([-9_999_900.0, -1])).tolist() == [100, -1]


@pytest.mark.parametrize("game", ["Backgammon", "VideoCheckers"])
def test_the_ale_refuses_no_op_starts_to_a_game_without_a_no_op(game):
    with refused("no such action. Leave out --ale"):
        ale(Task(f"{game}-v5", "classic"))
    assert not ale(Task(f"{game}-v5", "sticky"))[0].step(np.array([0])).done


@pytest.mark.parametrize(
    ("game", "rules", "digest"),
    [("Breakout", 1, 3733351003), ("Asterix", 1, 1790003611), ("Pong", 2, 3736745651)],
)
def test_the_bits_of_the_first_rules(game, rules, digest):
    envs = make_envs(Task(f"{game}-v5", "classic", rules=rules), 1, seed=1)
    parts = (part.tobytes() for step in play(envs, 300) for part in step[:6])
    assert zlib.crc32(b"".join(parts)) == digest


def test_steps_that_are_finished_in_the_background_are_the_same():
    usual, helped = (make_envs(Task("Breakout-v5", "classic"), 4, 0) for _ in range(2))
    helped.finish_steps_in_background()
    generator, ended = np.random.default_rng(0), 0
    for turn in range(300):
        action, before = usual.actions.random(generator, 4), usual.obs
        helped.send(action)
        expected = usual.step(action)
        assert np.array_equal(helped.obs, before)
        np.testing.assert_equal(tuple(helped.recv()), tuple(expected))
        if rows := [episode.env for episode in expected.episodes]:
            ended += 1
            for envs in (usual, helped):
                envs.renew(rows, 1 + turn // 200)
    assert ended
    helped.send(action)
    helped.close()  # as after an error in mid-turn
