"""The manual's links resolve, and its examples run, each page in order in a folder of its own.

Examples run in this process, at a tiny size. A Python block that starts with `# name.py` is saved
as that file.
"""

import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from unittest import mock
from urllib.parse import urlsplit

import envpool
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from support import ROOT

from cleanrl_style import flags, sweep
from cleanrl_style.args import BaseArgs
from cleanrl_style.networks import cnn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Commands that install, need a service, or run the checks themselves.
NOT_RUN = re.compile(
    r"(apt-get|pip|uv (sync|venv|pip)|source|alias|docker|wandb|tensorboard|scancel"
    r"|ruff|mypy|lint-imports|pytest)\b"
)
# The most that each flag may be, however it is set.
CAPS = {
    "total_timesteps": 192,
    "learning_starts": 160,
    "buffer_size": 500,
    "batch_size": 4,
    "num_envs": 2,
    "log_frequency": 64,
    "eval_frequency": 96,
    "snapshot_frequency": 96,
    "eval_episodes": 2,
    "video_steps": 2,
    "track": False,
    "cuda": False,
}
COMMAND_VALUES = {"--step": CAPS["snapshot_frequency"], "--episodes": 2, "--iterations": 100}
EPISODE_STEPS = 20


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each link or image within the repository."""
    inline = (child for token in tokens(page) for child in token.children or [])
    urls = [urlsplit(t.attrs[key]) for t in inline for key in ("href", "src") if key in t.attrs]
    return [
        ((page.parent / (url.path or page.name)).resolve(), url.fragment)
        for url in urls
        if not url.scheme
    ]


@each_page
def test_links_resolve(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert {*PAGES[1:]} <= {file for file, _ in links(PAGES[0])}


def run_python(words):
    """As `python WORDS` would."""
    is_module = words[0] == "-m"
    name, *rest = words[is_module:]
    first = Path.cwd() if is_module else Path(name).resolve().parent
    with mock.patch.multiple(sys, argv=[name, *rest], path=[str(first), *sys.path]):
        try:
            if is_module:
                runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(name, run_name="__main__")
        except SystemExit as stop:
            assert not stop.code


def only_parse_flags(words):
    parse_flags = flags.parse_flags

    def parse_and_exit(*args, **options):
        parse_flags(*args, **options)
        sys.exit()

    with mock.patch.object(flags, "parse_flags", parse_and_exit):
        run_python(words)


def bash(script):
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True)


def run_command(command):
    command = re.sub(r"^(\w+=\S+ )*(uv run (--with-requirements \S+ )?)?", "", command)
    if NOT_RUN.match(command):
        return
    if not re.match(r"(cleanrl-style|rl|python|\S+\.py) ", command):
        bash(command)
        return
    program, *words = bash(f"printf '%s\\0' {command}").stdout.split("\0")[:-1]
    for name in COMMAND_VALUES.keys() & words:
        words[words.index(name) + 1] = str(COMMAND_VALUES[name])
    if program.endswith(".py"):
        run_python([program, *words])
    elif program != "python":  # `rl` is docker.md's alias
        run_python(["-m", "cleanrl_style", *words, *["--dry-run"] * ("--slurm" in words)])
    elif "wandb_relay" in command:  # no run is tracked here
        assert importlib.util.find_spec(words[1])
    elif "-m benchmarks." in command and "--dry-run" not in words:
        only_parse_flags(words)
    else:
        run_python(words)


def commands(block):
    """Lines, joined where they go on: after a backslash, or through a here-document."""
    pattern = r"^[^\s#](?:.*<<\s*'?(\w+)'?.*\n(?s:.*?)^\1$|(?:.*\\\n)*.*)"
    return [found[0] for found in re.finditer(pattern, block, re.MULTILINE)]


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    """A stand-in for a clone, where everything is small and no Python process is started."""
    shutil.copytree(ROOT / "agents", "agents")
    make, plan = envpool.make_gymnasium, sweep.plan

    def set_capped(args, name, value):
        capped = name in CAPS and isinstance(value, int | float)
        object.__setattr__(args, name, min(value, CAPS[name]) if capped else value)

    def make_short(*args, **options):
        return make(*args, **options | {"max_episode_steps": EPISODE_STEPS})

    def plan_two_runs_a_script(requests, *args):
        requests = list(requests)
        ends = (dict(order).items() for order in (reversed(requests), requests))
        return plan([request for end in ends for request in end], *args)

    def run_in_turn(runs, *_):
        for run in runs:
            run_python(run.command(1)[1:])

    monkeypatch.setattr(BaseArgs, "__setattr__", set_capped)
    monkeypatch.setattr(envpool, "make_gymnasium", make_short)
    monkeypatch.setattr(sweep, "plan", plan_two_runs_a_script)
    monkeypatch.setattr(sweep, "run_here", run_in_turn)
    monkeypatch.setattr(cnn, "_mean_image", partial(cnn._mean_image, steps=1))
    # Rendering is most of a report's time, and the report's own tests cover it.
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    monkeypatch.syspath_prepend(tmp_path)


@each_page
@pytest.mark.usefixtures("tiny")
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")  # runpy, of what other tests imported
def test_examples_run(page):
    for block in (token for token in tokens(page) if token.type == "fence"):
        assert block.info, f"line {block.map[0] + 1} must name its language: sh, python, text..."
        if block.info == "sh":
            for command in commands(block.content):
                print("$", command)
                run_command(command)
        elif block.info == "python" and (file := re.match(r"# (\w+\.py)\b", block.content)):
            Path(file[1]).write_text(block.content)
        elif block.info == "python":
            at_its_line = "\n" * (block.map[0] + 1) + block.content
            exec(compile(at_its_line, page, "exec"), vars(sys.modules["__main__"]))
