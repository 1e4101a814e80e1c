"""The command, and the files that it writes."""

import base64
import errno
import os
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_runs import fake_run, read_csv
from support import refused, run_process, snapshot

from cleanrl_style.commands.report import main


def test_a_report_without_torch_and_the_same_from_its_table():
    for seed, score in enumerate([10, 20, 30]):
        fake_run(f"runs/a{seed}", score, seed=seed, n_atoms=4)
        fake_run(f"runs/b{seed}", score + 15, seed=seed, n_atoms=51)
    (fake_run("runs/late", seed=9) / "result.json").unlink()
    code = (
        "import sys; from cleanrl_style.commands.main import main; main()\n"
        "assert not {'torch', 'envpool'} & set(sys.modules)"
    )
    flags = ["--label", "agent=C51"]
    done = run_process([sys.executable, "-c", code, "report", "runs", *flags])
    assert done.returncode == 0, done.stdout
    assert re.search(r"C51 \(n_atoms=4\) +3 +20.0 \[-4.8, 44.8\] +1,000 +0:00:10", done.stdout)
    assert "runs/late: unfinished" in done.stdout

    assert [row["mean"] for row in read_csv("scores.csv")] == ["20", "35"]
    assert [row["score"] for row in read_csv("runs.csv")] == ["10", "20", "30", "25", "35", "45"]
    chance = read_csv("aggregates.csv")[-1]
    assert (chance["method"], chance["value"]) == ("C51 (n_atoms=51)", "0.88888889")
    page = Path("report/index.html").read_text()
    assert "runs/late" in page
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["#notes"] + 4 * [
        "data:image/svg+xml;base64"
    ]
    assert Path("report/curves.pdf").read_bytes().startswith(b"%PDF")
    assert Path("report/curves-by-time.png").read_bytes().startswith(b"\x89PNG")

    shutil.rmtree("runs")
    Path("again").mkdir()
    Path("again/atari-profiles.pdf").write_text("from an earlier report")
    main(["report/results.jsonl", "report/results.jsonl", "--out", "again", *flags])
    assert snapshot("again") == snapshot("report")


@pytest.mark.filterwarnings("error")
def test_users_text_is_only_text(capsys):
    names = ["=1+1", r"_$\oops$ <script>--></script>", "../up\x1b[2J"]
    for index, name in enumerate(names):
        fake_run(f"runs/<b>{index}", exp_name=name, env_id="@m:../$E_$-v0", note="<i>")
    (fake_run("runs/<u>") / "result.json").unlink()
    main(["runs", "--title", "</title><s>"])
    page = Path("report/index.html").read_text()
    assert not re.search("<(script|b|i|u|s)>", page)
    assert "&lt;script&gt;" in page
    for data in re.findall('base64,([^"]*)', page):
        assert ElementTree.fromstring(base64.b64decode(data)).tag.endswith("svg")
    assert r"_$\oops$" in Path("report/curves.svg").read_text()
    assert "\x1b" not in capsys.readouterr().out
    assert {"'=1+1", "'@m:../$E_$-v0"} <= {x for row in read_csv("runs.csv") for x in row.values()}
    assert sorted(path.name for path in Path().iterdir()) == ["report", "runs"]


@pytest.mark.filterwarnings("error")
def test_more_methods_than_colours_and_a_run_with_no_episode():
    for k in range(14):
        fake_run(f"runs/{k}", k, k=k, episodes=[] if k == 13 else None)
    main(["runs"])
    drawn = re.findall(r"agent \(k=(\d+)\)", Path("report/curves.svg").read_text())
    assert drawn == [str(k) for k in range(2, 14)]
    assert len(read_csv("scores.csv")) == 14
    pairs = [row["method"] for row in read_csv("aggregates.csv") if row["versus"]]
    assert pairs == ["agent (k=13)"] * 13


@pytest.mark.parametrize("files_that_fit", [0, 3])
def test_a_full_disk_leaves_the_earlier_report_whole(monkeypatch, files_that_fit):
    fake_run("runs/a")
    main(["runs"])
    before, room = snapshot("report"), [None] * files_that_fit

    def fsync(descriptor):
        if not room:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        room.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with refused(r"cannot write report/\S+: No space left on device$"):
        main(["report/results.jsonl"])
    assert snapshot("report") == before


def test_names_that_are_not_utf_8(capsys):
    one, other = os.fsdecode(b"caf\xe9"), os.fsdecode(b"caf\xe8")
    fake_run(f"runs/{one}", exp_name=one, note=one)
    fake_run(f"runs/{other}", exp_name=other)
    main(["runs", "--title", one, "--label", f"{one}=x{one}", "--out", f"report/{one}"])
    rows = read_csv(f"{one}/runs.csv")
    assert [(row["method"], row["run"]) for row in rows] == [
        (r"caf\xe8", r"runs/caf\xe8"),
        (r"xcaf\xe9", r"runs/caf\xe9"),
    ]
    assert "Wrote report/caf?/index.html" in capsys.readouterr().out


@pytest.mark.filterwarnings("error")
def test_runs_with_no_finished_episode_say_so(capsys):
    fake_run("runs/a", 7, episodes=[])
    main(["runs"])
    assert "runs/a: counted at its evaluation, 7: no episode ended" in capsys.readouterr().out
    texts = re.findall("<!-- (.*) -->", Path("report/curves-by-step.svg").read_text())
    assert {"No episode ended", "1k"} <= set(texts)
    fake_run("bare/a", None, episodes=[])
    with refused("bare/a: no score: no episode ended in its training, and nothing was evaluated"):
        main(["bare"])


@pytest.mark.filterwarnings("error")
def test_evaluations_metrics_and_frames_are_drawn_and_drawn_again_from_the_table():
    rows = [{"global_step": 500, "eval/episodic_return": 3, "my/gap": 0.5}]
    fake_run("runs/a", env_id="Pong-v5", protocol="classic", rows=rows)
    flags = ["--metric", "my/gap", "--x-axis", "Frames", "--smooth", "3"]
    main(["runs", *flags])
    for name, label in [("evaluation", "Evaluation return"), ("of-my-gap", "my/gap")]:
        texts = re.findall("<!-- (.*) -->", Path(f"report/curves-{name}.svg").read_text())
        assert {label, "Frames", "4k"} <= set(texts)
    Path("again").mkdir()
    Path("again/curves-of-other.png").write_text("from an earlier report")
    main(["report/results.jsonl", "--out", "again", *flags])
    assert snapshot("again") == snapshot("report")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a folder"),
        (["nowhere"], "there is no nowhere"),
        (["runs/a/metrics.jsonl"], "neither a folder nor a whole results.jsonl.* Line 1"),
        (["runs", "--out", "runs/a/agent.py"], "cannot use runs/a/agent.py"),
        (["runs", "--label", "dqn=DQN"], "NAME in agent"),
        (["runs", "--metric", "loss"], "--metric loss: no run has it. They have charts/SPS, "),
        (["runs", "--metric", 'a"b'], "name a logged value"),
        (["runs", "--smooth", "0"], "--smooth must be from 1 to 50"),
        (["~nobody-at-all/runs"], "there is no ~nobody-at-all/runs"),
        (["runs", "--protocol", "sticky"], "no finished run used --protocol sticky"),
    ],
)
def test_bad_input_is_refused(words, message):
    fake_run("runs/a")
    with refused(message):
        main(words)
    assert not Path("report").exists()
