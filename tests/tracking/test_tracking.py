"""W&B and TensorBoard, read back from the files that they wrote."""

import json
import shutil
import signal
import struct
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import (
    TINY,
    assert_same_run,
    each_turn,
    load_script,
    parse_args,
    read_config,
    read_metrics,
    refused,
    run_process,
    series,
    train,
    train_until,
)
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from wandb.proto.wandb_internal_pb2 import Record

from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.tracking import tracker

TRACKED = TINY | {"track": True}
NO_SPEED = {"charts/SPS": 0}
HANGS = [sys.executable, "-c", "import time; time.sleep(600)"]


def records(kind, run_dir="run"):
    """One kind of record from each offline log, which is in LevelDB's 32 KiB blocks."""
    found = []
    for path in sorted(Path(run_dir).glob("wandb/offline-run-*/*.wandb")):
        content, at, pending = path.read_bytes(), 7, b""
        while at + 7 <= len(content):
            _, length, part = struct.unpack_from("<IHB", content, at)
            pending += content[at + 7 : at + 7 + length]
            at += 7 + length
            if (left := -at % 32768) < 7:
                at += left
            if part in (1, 4):  # a whole record, or the last part of one
                found.append(Record.FromString(pending))
                pending = b""
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def values(items):
    pairs = ((item.key or "/".join(item.nested_key), item.value_json) for item in items)
    return {key: json.loads(value) for key, value in pairs if not key.startswith("_")}


def history():
    return [values(record.item) for record in records("history")]


def board(name):
    paths = Path("run/tensorboard").iterdir()
    events = [event for path in paths for event in LegacyEventFileLoader(str(path)).Load()]
    return [(e.step, v.simple_value) for e in events for v in e.summary.value if v.tag == name]


def test_wandb_gets_the_config_rows_videos_and_model_and_changes_nothing():
    flags = TINY | {"eval_episodes": 3}
    names = {"wandb_project_name": "paper", "wandb_entity": "lab", "wandb_group": "ablation 1"}
    videos = {"capture_video": True, "video_frequency": 300, "video_steps": 3}
    train("c51_atari", "run[1]", **flags | names | videos, track=True)
    folder = Path("run[1]").absolute()
    Path("run").symlink_to(folder)

    run, config = records("run")[0], read_config("run")
    assert (run.project, run.entity, run.run_group) == ("paper", "lab", "ablation 1")
    assert (run.run_id, run.display_name) == (config["run_id"], "run[1]")
    assert values(run.config.update).items() >= config["args"].items()
    assert ("*", "global_step") in [(m.glob_name, m.step_metric) for m in records("metric")]

    assert [row for row in history() if "videos/path" not in row] == read_metrics("run")
    filmed = {row["global_step"]: row["videos/path"] for row in history() if "videos/path" in row}
    assert [*filmed] == [300, 400]
    files = folder / "wandb/latest-run/files"
    assert (files / filmed[400]).read_bytes() == (folder / "videos/step-000000400.mp4").read_bytes()
    uploads = {file.path for record in records("files") for file in record.files}
    assert uploads >= {"model.pt", "config.json", "c51_atari.py"}
    assert (files / "model.pt").read_bytes() == (folder / "model.pt").read_bytes()
    mean = pytest.approx(sum(series("run", "eval/episodic_return")) / 3)
    assert {"eval/mean_return": mean} in [values(record.update) for record in records("summary")]
    assert [record.exit_code for record in records("exit")] == [0]

    train("c51_atari", "plain", **flags)
    assert_same_run("plain", "run")


def test_the_last_offline_log_has_each_row_once_after_a_kill(monkeypatch):
    monkeypatch.setattr(tracker, "STOP_SECONDS", 60)  # W&B is still starting at the stop
    train_until(100, "dqn_atari", **TINY)  # --track comes later, and catches up
    shutil.copy("run/checkpoint.pt", "early.pt")
    train_until(150, "dqn_atari", **TRACKED)
    assert [record.exit_code for record in records("exit")] == [1]
    shutil.copy("early.pt", "run/checkpoint.pt")  # as if killed before it could save
    with Path("run/wandb/journal.jsonl").open("a") as journal:
        journal.write('{"row": {"glo')
    train("dqn_atari", **TRACKED)
    assert [row | NO_SPEED for row in history()] == [row | NO_SPEED for row in read_metrics("run")]
    assert {run.run_id for run in records("run")} == {read_config("run")["run_id"]}
    assert [record.exit_code for record in records("exit")] == [0]


def test_images_histograms_and_modules_arrive_and_survive_a_resume():
    train("dqn_atari", **TINY)
    Path("run/modules/lab").mkdir(parents=True, exist_ok=True)
    Path("run/modules/lab/helper.py").write_text("SCALE = 2\n")
    args = parse_args("dqn_atari", **TRACKED, tensorboard=True)
    picture = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    for steps in ([1, 2], [2, 3]):  # the second start repeats a step
        with closing(tracker.Tracker(args, RunFolder("run"), SimpleNamespace(signal=None))) as both:
            for step in steps:
                both.log_image(step, "seen", picture)
                both.log_histogram(step, "q", np.array([0.0, 1.0, 1.0, np.nan]))
    images = [row for row in history() if "seen/path" in row]
    assert [row["global_step"] for row in images] == [1, 2, 3]
    files = Path("run/wandb/latest-run/files")
    assert np.array_equal(Image.open(files / images[0]["seen/path"]), picture)
    counts = [row["q/values"] for row in history() if "q/values" in row]
    assert counts == [[1, *[0] * 62, 2]] * 3
    assert "modules/lab/helper.py" in {f.path for record in records("files") for f in record.files}
    assert [step for step, _ in board("seen")] == [step for step, _ in board("q")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ({"wandb_project_name": "lab/atari"}, {}, "--wandb-entity TEAM"),
        ({"wandb_entity": "lab:1"}, {}, "--wandb-entity 'lab:1'"),
        ({"wandb_group": "g" * 129}, {}, "--wandb-group has more than"),
        ({}, {"WANDB_MODE": "of"}, "variable WANDB_MODE"),
        ({}, {"WANDB_TAGS": "t" * 65}, "variable WANDB_TAGS"),
    ],
)
def test_what_wandb_would_refuse_is_refused_at_the_start(flags, variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with refused(message) as error:
        train("dqn_atari", **TRACKED | flags)
    assert "\n" not in str(error.value) and not Path("run").exists()


def test_a_long_folder_name_is_shortened_for_wandb():
    train("dqn_atari", folder := "x" * 140 + "__seed=7", **TRACKED)
    name = records("run", folder)[0].display_name
    assert len(name) == 128 and name.endswith("__seed=7")


def test_a_wandb_sweep_passes_its_flags_and_its_id(monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    chosen = TRACKED | {"learning_rate": 1e-05, "hidden_sizes": [8, 4], "total_timesteps": 2e2}
    sent = create_sweep_command_args({"args": {k: {"value": v} for k, v in chosen.items()}})
    for name, value in {"SWEEP_ID": "sweep1", "RUN_ID": "given1", "PROJECT": "tuning"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    load_script("dqn_atari").main(parse_args("dqn_atari", *sent["args"], run_dir="run"))
    run = records("run")[0]
    assert (run.run_id, run.sweep_id, run.project) == ("given1", "sweep1", "tuning")
    assert read_config("run")["run_id"] == "given1"
    assert values(run.config.update).items() >= chosen.items()


@pytest.mark.parametrize("key", ["", "a" * 40], ids=["no key", "no network"])
def test_wandb_out_of_reach_logs_offline_and_says_how_to_sync(key, monkeypatch, capfd):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    train("dqn_atari", **TRACKED)
    printed = capfd.readouterr().out
    assert "logging offline" in printed and f"wandb sync {Path('run/wandb').absolute()}" in printed
    assert history() == read_metrics("run")


@pytest.mark.parametrize("relay", [["false"], HANGS])
def test_a_fault_or_a_hang_does_not_hold_up_training_and_is_an_error_at_the_end(relay, monkeypatch):
    monkeypatch.setattr(tracker, "RELAY", relay)
    monkeypatch.setattr(tracker, "FINISH_SECONDS", 0.2)
    with refused("finished and saved, but W&B did not get all"):
        train("dqn_atari", **TRACKED)
    assert Path("run/result.json").exists()
    journal = Path("run/wandb/journal.jsonl").read_text().splitlines()
    assert [json.loads(line)["row"] for line in journal] == read_metrics("run")


def test_sigterm_ends_a_run_in_time_while_wandb_hangs(monkeypatch):
    monkeypatch.setattr(tracker, "RELAY", HANGS)
    sent = []

    def stop(run):
        sent.append(time.monotonic())
        signal.raise_signal(signal.SIGTERM)

    with each_turn(stop), pytest.raises(SystemExit, match="143"):
        train("dqn_atari", **TRACKED)
    assert time.monotonic() - sent[0] < 10 and Path("run/checkpoint.pt").exists()


def test_a_run_imports_no_tracker_and_no_opencv_unasked():
    code = "import sys, cleanrl_style.run; print({'wandb', 'tensorboard', 'cv2'} & {*sys.modules})"
    assert run_process([sys.executable, "-c", code]).stdout == "set()\n"


def test_tensorboard_has_each_value_once_after_a_kill():
    flags = TINY | {"tensorboard": True, "eval_episodes": 4}
    train_until(100, "dqn_atari", **flags)
    shutil.copy("run/checkpoint.pt", "early.pt")
    train_until(300, "dqn_atari", **flags)
    shutil.copy("early.pt", "run/checkpoint.pt")
    train("dqn_atari", **flags)
    for name in ("charts/episodic_return", "charts/updates"):
        rows = [row for row in read_metrics("run") if name in row]
        assert board(name) == [(row["global_step"], row[name]) for row in rows] != []
    assert board("eval/episodic_return") == [(400, sum(series("run", "eval/episodic_return")) / 4)]


def test_tensorboard_not_installed_is_refused_at_the_start(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with refused("pip install tensorboard"):
        train("dqn_atari", **TINY, tensorboard=True)
    assert not Path("run").exists()
