"""Published results beside the user's, and the table of games."""

import re
from pathlib import Path

import numpy as np
import pytest
from fake_runs import fake_run, read_csv, study
from support import refused

from cleanrl_style.commands.report import main
from cleanrl_style.report import games, published
from cleanrl_style.report.human import ATARI_5, baselines
from cleanrl_style.report.published import Published, find_published
from cleanrl_style.report.suites import make_suites

pytestmark = pytest.mark.filterwarnings("error")


def atari_run(name, steps, env="Pong-v5", protocol="sticky", score=1.0, **flags):
    """A long run with a short log."""
    flags |= {"env_id": env, "protocol": protocol, "log_frequency": steps}
    folder = fake_run(f"runs/{name}", score, total_timesteps=steps, **flags)
    result = folder / "result.json"
    result.write_text(result.read_text().replace("1000", str(steps), 1))


def labels(*names):
    return [baseline.label for baseline in find_published(study(), names).baselines]


def test_a_sticky_run_beside_rainbow_with_its_credit(capsys):
    atari_run("a", 5_000_000)
    main(["runs", "--published-agents", "rainbow"])
    assert read_csv("games.csv")[0] == {
        "env_id": "Pong-v5",
        "agent": "1",
        "Rainbow (Dopamine)": "18.764",
    }
    files = ["curves.svg", "curves-by-step.svg", "games.tex", "index.html"]
    for text in [capsys.readouterr().out, *(Path("report", name).read_text() for name in files)]:
        assert "Rainbow (Dopamine)" in text
        assert "(google/dopamine, Apache-2.0): a point is the mean training return" in text
    assert "Dopamine" not in Path("report/curves-by-time.svg").read_text()


def test_only_the_runs_protocol_is_offered():
    atari_run("a", 10_000_000, protocol="classic")
    assert labels("DQN") == ["DQN (Tianshou)", "DQN (CleanRL)"]
    assert len(labels()) == 5  # CleanRL has no Rainbow on Pong
    with refused("BTR: under --protocol classic there are tianshou/C51"):
        labels("BTR")


def test_agents_are_chosen_by_name_source_or_both():
    atari_run("a", 1_000_000)
    assert labels("qrdqn", "btr", "Dopamine-Impala/IQN", "QR-DQN") == [
        "QR-DQN (Dopamine)",
        "BTR (Beyond the Rainbow)",
        "IQN (Dopamine IMPALA)",
    ]
    with refused("names 16, and figures hold 12"):
        labels("dopamine", "dopamine-impala", "dopamine-legacy")


@pytest.mark.parametrize(
    ("steps", "last", "has_score"),
    [(100_000, 250_000, False), (500_000, 500_000, True), (50_000_000, 10_000_000, False)],
)
def test_curves_end_with_the_runs_and_no_score_is_extrapolated(steps, last, has_score):
    atari_run("a", steps)
    found = find_published(study(), ["Rainbow"])
    assert found.baselines[0].curves["Pong-v5"].steps[-1] == last
    assert (bool(found.baselines[0].scores), not found.notes) == (has_score, has_score)


def test_a_score_between_two_points_is_interpolated_and_a_distant_point_is_not_shown():
    atari_run("a", 350_000, protocol="classic")
    (dqn,) = find_published(study(), ["DQN"]).baselines
    points = dqn.curves["Pong-v5"]
    assert (dqn.label, *points.steps[-2:]) == ("DQN (Tianshou)", 300_000, 400_000)
    assert dqn.scores["Pong-v5"][0] == pytest.approx(points.mean[-2:].mean())


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ({"env_options": ["mode=1"]}, "--env-options changed the game: Pong-v5 .mode=1"),
        ({"env_options": ["full_action_space=true"]}, "--env-options changed the game: Pong"),
        ({"env": "KingKong-v5"}, "no published result under sticky.*KingKong"),
        ({"env": "CartPole-v1", "protocol": None}, "no Atari game"),
    ],
)
def test_another_game_gets_a_note_and_no_curve(flags, note):
    atari_run("a", 1_000_000, **flags)
    found = find_published(study())
    assert not found.baselines
    assert re.search(note, *found.notes)


def test_the_data_is_small_and_each_source_has_its_notice():
    folder = Path(published.__file__).parent
    assert (folder / "published.csv.xz").stat().st_size < 1_000_000
    notices = (folder / "published.txt").read_text()
    assert all(source.credit.split(",")[0] in notices for source in published.SOURCES.values())


def test_atari_5_needs_only_its_own_games():
    shares = dict(zip(ATARI_5, [0.09, -1, 0.99, 9.99, 0], strict=True))
    for env, share in shares.items():
        random, human = baselines()[env]
        atari_run(env, 1_000_000, env, score=random + share * (human - random))
    atari_run("other", 1_000_000, "Qbert-v5", exp_name="other")
    found = study()
    suites = list(make_suites(found))
    expected = (10 ** (0.3820 + 2 * 0.3108 + 3 * 0.1241) - 1) / 100
    table = games.make_games(found, suites, find_published(found, ["Rainbow"]))
    ours, other, rainbow = (cell.value for cell in table.summary["Atari-5"])
    assert ours == pytest.approx(expected) == suites[0].atari_5["agent"].value
    assert np.isnan(other) and 0 < rainbow < 1


def test_the_latex_table_keeps_text_as_text_and_marks_the_best():
    for seed, score in enumerate([-10, -12]):
        fake_run(f"runs/a{seed}", score, seed=seed, env_id="[x]_1", exp_name=r"\input{a}&β")
    fake_run("runs/b", 5, env_id="[x]_1", exp_name="b 50%")
    fake_run("runs/c", 1234, env_id="y", exp_name="b 50%")
    lines = games.as_latex(games.make_games(study(), [], Published())).splitlines()
    assert lines[4:8] == [
        r"Environment & \textbackslash{}input\{a\}\&$\beta$ & b 50\% \\",
        r"\midrule",
        r"{[}x{]}\_1 & $-$11.0 {\scriptsize $\pm$ 12.7} & \textbf{5.0} \\",
        r"y & – & 1,234 \\",
    ]
