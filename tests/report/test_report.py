"""The command, and the files that it writes."""

import base64
import csv
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_runs import fake_run
from support import refused, run_process, snapshot

from cleanrl_style.commands.report import main


def read_csv(name):
    return list(csv.DictReader(Path("report", name).read_text().splitlines()))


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


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a folder"),
        (["nowhere"], "there is no nowhere"),
        (["runs/a/metrics.jsonl"], "neither a folder nor a whole results.jsonl.* Line 1"),
        (["runs", "--out", "runs/a/agent.py"], "cannot use runs/a/agent.py"),
        (["runs", "--label", "dqn=DQN"], "NAME in agent"),
        (["runs", "--protocol", "sticky"], "no finished run used --protocol sticky"),
    ],
)
def test_bad_input_is_refused(words, message):
    fake_run("runs/a")
    with refused(message):
        main(words)
    assert not Path("report").exists()
