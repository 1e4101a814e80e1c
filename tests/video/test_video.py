"""Videos from training and from `evaluate`: playable, bounded, and of no effect on results."""

import ctypes.util
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import imageio_ffmpeg
import numpy as np
import pytest
from support import (
    TINY,
    TINY_ATARI,
    argv,
    assert_same_run,
    command,
    refused,
    run_process,
    script_path,
    snapshot,
    train,
)

from cleanrl_style.commands import evaluate as evaluate_command
from cleanrl_style.video import drawing, recording
from cleanrl_style.video.mp4 import write_mp4
from cleanrl_style.wrappers import egl, envpool_envs
from cleanrl_style.wrappers.ale import action_names
from cleanrl_style.wrappers.tasks import Task

FILMED = {"capture_video": True, "video_steps": 5}
ONE_VIDEO = FILMED | {"total_timesteps": 8, "video_frequency": 1000}
MUJOCO = TINY | ONE_VIDEO | {"env_id": "Reacher-v4"}


def frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    header = next(reader)
    assert header["codec"] == "h264" and header["pix_fmt"].startswith("yuv420p")
    return np.frombuffer(b"".join(reader), np.uint8).reshape(-1, *header["size"][::-1], 3)


def videos(run_dir="run"):
    return sorted(path.name for path in Path(run_dir, "videos").glob("*"))


def test_odd_sizes_and_names_give_a_file_that_streams():
    path = Path("-a b:c %d.mp4")
    write_mp4(path, (np.full((31, 45, 3), (40 * t, 0, 200), np.uint8) for t in range(4)))
    film = frames(path.absolute())
    assert film.shape == (4, 32, 46, 3)
    np.testing.assert_allclose(film[:, 9, 9], [(40 * t, 0, 200) for t in range(4)], atol=6)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_a_failed_encoder_is_an_error_and_leaves_no_file(monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "false")
    with pytest.raises(OSError, match="ffmpeg ended with status 1"):
        write_mp4(Path("film.mp4"), iter(np.zeros((9, 400, 400, 3), np.uint8)))
    assert not [*Path().iterdir()]


@pytest.mark.parametrize("n_atoms", [51, 2001])
def test_the_panel_puts_each_actions_mass_at_its_return(n_atoms):
    atoms = np.linspace(-10, 10, n_atoms)
    probabilities = np.zeros((2, n_atoms))
    probabilities[0, n_atoms // 10 + 1] = probabilities[1, n_atoms // 2] = 1
    panel = drawing.ReturnPanel(400, atoms, ["A", "B"]).draw(probabilities, chosen=1)
    bars = panel[:, drawing.LEFT : -drawing.RIGHT]
    for colour, place, upper in [(drawing.OTHER, 0.11, True), (drawing.CHOSEN, 0.5, False)]:
        rows, columns = (bars == colour).all(-1).nonzero()
        assert columns.mean() / bars.shape[1] == pytest.approx(place, abs=0.02)
        assert (rows.mean() < 200) == upper


def test_of_81_actions_the_chosen_one_shows_even_if_it_is_the_worst():
    panel = drawing.ReturnPanel(400, np.arange(81.0), [*map(str, range(81))]).draw(np.eye(81), 0)
    assert (panel[:, drawing.LEFT : -drawing.RIGHT] == drawing.CHOSEN).all(-1).any()


def test_actions_are_named_as_the_game_names_them():
    assert action_names(Task("Breakout-v5", "classic")) == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    assert len(action_names(Task("TicTacToe3d-v5", "classic"))) == 10  # spelt 3D in the ALE


def test_filming_changes_nothing_even_if_play_keeps_state():
    source = script_path("c51_atari").read_text()
    play = "        return self.act(obs, EVALUATION_EPSILON)"
    assert play in source
    Path("fork.py").write_text(source.replace(play, f"        self.z += 0.01\n{play}"))
    flags = TINY | {"eval_episodes": 3}
    train("fork.py", "plain", **flags)
    train("fork.py", **flags | FILMED)
    assert_same_run("plain", "run")
    assert videos() == [f"step-000000{step}.mp4" for step in (100, 200, 300, 400)]


@pytest.mark.parametrize(
    ("script", "flags", "height", "width"),
    [
        ("os_c51_atari", TINY_ATARI, 420, 320 + drawing.PANEL_WIDTH),
        ("dqn_atari", TINY | {"env_id": "LunarLander-v3"}, 400, 600),
    ],
)
def test_a_video_moves_and_is_cut_at_its_limit(script, flags, height, width):
    train(script, **flags | ONE_VIDEO)
    film = frames("run/videos/step-000000008.mp4")
    assert film.shape == (5, height, width, 3)
    assert np.abs(film[0].astype(int) - film[-1]).max() > 50


def test_evaluate_films_without_changing_its_scores(capsys):
    train("dqn_atari", **TINY)
    before = snapshot("run")
    capsys.readouterr()
    evaluate_command.main(["run"])
    plain = capsys.readouterr().out
    evaluate_command.main(["run", *argv(capture_video=True, video_dir="out")])
    assert capsys.readouterr().out == f"{plain}video: out/evaluation-seed-1.mp4\n"
    first_return = int(plain.splitlines()[1].split()[1])  # CartPole pays 1 a step
    assert len(frames("out/evaluation-seed-1.mp4")) == first_return
    assert snapshot("run") == before
    with refused("cannot write .* Choose a --video-dir"):
        evaluate_command.main(["run", *argv(**FILMED, video_dir="run/model.pt")])


def test_a_stop_during_a_video_saves_the_run_and_the_resume_films_it():
    flags, enlarged = TINY | FILMED | {"video_frequency": 300}, drawing.enlarged

    def stop(picture):
        signal.raise_signal(signal.SIGTERM)
        return enlarged(picture)

    with mock.patch.object(drawing, "enlarged", stop), pytest.raises(SystemExit, match="143"):
        train("dqn_atari", **flags)
    assert videos() == []
    train("dqn_atari", **flags)
    assert videos() == ["step-000000300.mp4", "step-000000400.mp4"]
    train("dqn_atari", "plain", **TINY)
    assert_same_run("plain", "run")


def test_a_failed_video_does_not_end_the_run(capsys):
    with mock.patch.object(recording, "record", side_effect=OSError("No space left")):
        train("dqn_atari", **TINY | FILMED)
    assert "No video of step 100: No space left" in capsys.readouterr().out
    assert Path("run/result.json").exists()


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "toy_envs:Chain-v0"])
def test_a_task_without_pictures_is_refused_at_the_start(env_id):
    with refused("render"):
        train("dqn_atari", **TINY | FILMED | {"env_id": env_id})
    assert not Path("run").exists()


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason=egl.INSTALL_EGL)
def test_mujoco_films_with_no_display():

    headless = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    done = run_process(command("sac_continuous", **MUJOCO), env=headless)
    assert done.returncode == 0, done.stdout
    film = frames("run/videos/step-000000008.mp4")
    assert film.shape == (5, 480, 480, 3) and film.std() > 10


def test_mujoco_without_an_egl_driver_is_refused_at_the_start():
    no_driver = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}
    done = run_process(command("sac_continuous", **MUJOCO), env=no_driver)
    assert done.returncode == 1 and "apt-get install" in done.stdout, done.stdout
    assert "Traceback" not in done.stdout and not Path("run").exists()


def test_mujoco_without_egl_in_time_is_refused_at_the_start(monkeypatch):
    with mock.patch.dict(sys.modules, envpool=None):
        assert "imported before" in egl.load_egl.__wrapped__()
        del sys.modules["envpool"]
        with mock.patch.object(ctypes, "CDLL", side_effect=OSError("no libEGL.so.1")):
            obstacle = egl.load_egl.__wrapped__()
    monkeypatch.setattr(envpool_envs, "load_egl", lambda: obstacle)
    with refused("no libEGL.so.1.*apt-get install"):
        train("sac_continuous", **MUJOCO)
    assert not Path("run").exists()
