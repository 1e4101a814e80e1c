"""Run scripts, in this process or another, and read and compare their folders.

Flags are keywords: `train("dqn_atari", "run", **TINY | {"seed": 2})`. Each test starts in an empty
working folder, so a relative `run_dir` is safe.
"""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from unittest import mock

import pytest
import torch

from cleanrl_style.args import flag
from cleanrl_style.flags import parse
from cleanrl_style.run import Run
from cleanrl_style.wrappers.errors import UserError

ROOT = Path(__file__).resolve().parents[2]
VALUE_AGENTS = ["os_c51_atari", "c51_atari", "dqn_atari"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Whole runs in a fraction of a second. They hold only flags that every agent has.
TINY = {
    "env_id": "CartPole-v1",
    "total_timesteps": 400,
    "num_envs": 4,
    "buffer_size": 200,
    "learning_starts": 100,
    "train_frequency": 8,
    "target_network_frequency": 50,
    "batch_size": 8,
    "hidden_sizes": (16,),
    "log_frequency": 100,
    "eval_episodes": 0,
    "cuda": False,
    "num_threads": 1,
}
TINY_ATARI = TINY | {
    "env_id": "Breakout-v5",
    "num_envs": 2,
    "train_frequency": 50,
    "batch_size": 4,
    "hidden_sizes": (),
    "encoder": "nature",
}


def script_path(script):
    """A bundled script by name, or any script by path."""
    return Path(script).resolve() if str(script).endswith(".py") else ROOT / f"agents/{script}.py"


def load_script(script):
    path = script_path(script)
    return _load_version(path, path.read_bytes())


@cache
def _load_version(path, content):
    """As Python runs a script, with no `Code` to stand between it and its imports."""
    script = sys.modules[name] = ModuleType(name := f"script_{hash((path, content)):x}")
    script.__file__ = str(path)
    exec(compile(content, path, "exec"), vars(script))
    return script


def argv(**flags):
    words = []
    for name, value in flags.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *map(str, value if isinstance(value, tuple) else [value])]
    return words


def parse_args(script, *words, **flags):
    return parse(load_script(script).Args, [*words, *argv(**flags)])


@contextmanager
def each_turn(callback):
    """Call `callback(run)` at the start of every training turn in this process."""
    steps = Run.steps

    def watched(run):
        turns = steps(run)
        try:
            for step in turns:
                callback(run)
                yield step
        finally:
            turns.close()

    with mock.patch.object(Run, "steps", watched):
        yield


def train(script, run_dir="run", **flags):
    """Run a script in this process, and return its `Run`."""
    runs, steps = [], Run.steps

    def kept(run):
        runs.append((run, steps(run)))
        return runs[-1][1]

    try:
        with mock.patch.object(Run, "steps", kept):
            load_script(script).main(parse_args(script, run_dir=run_dir, **flags))
    finally:
        for _, turns in runs:  # a kept traceback would otherwise keep the folder locked
            turns.close()
    return runs[-1][0]


def train_until(step, script, run_dir="run", **flags):
    """Like `train`, with a SIGTERM in the turn that reaches `step`."""

    def stop(run):
        if run.step + run.args.num_envs >= step:
            signal.raise_signal(signal.SIGTERM)

    with each_turn(stop), pytest.raises(SystemExit) as stopped:
        train(script, run_dir, **flags)
    assert stopped.value.code == 128 + signal.SIGTERM


def fork(*edits, of="dqn_atari", path="elsewhere/mine.py"):
    """A copy of a script with each (old, new) edit made."""
    source = script_path(of).read_text()
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(source)
    return path


def refused(message):
    """`with refused(regex):` expects a short error with no traceback."""
    return pytest.raises(UserError, match=message)


def command(script, run_dir="run", **flags):
    return [sys.executable, str(script_path(script)), *argv(run_dir=run_dir, **flags)]


def run_process(words, **options):
    """Run to the end. `stdout` holds both streams."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    return subprocess.run([*map(str, words)], text=True, **streams | {"timeout": 300} | options)


def cli(*words, **options):
    return run_process([sys.executable, "-m", "cleanrl_style", *words], **options)


@contextmanager
def started(words, **options):
    """A process that does not outlive the block."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, words)], text=True, **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_metrics(run_dir):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def series(run_dir, name):
    return [row[name] for row in read_metrics(run_dir) if name in row]


def read_config(run_dir):
    return json.loads(Path(run_dir, "config.json").read_text())


def read_model(run_dir):
    return torch.load(Path(run_dir, "model.pt"), weights_only=True)


def read_checkpoint(run_dir):
    return torch.load(Path(run_dir, "checkpoint.pt"), weights_only=True)


def snapshot(run_dir):
    """Every file's bytes, to show that a folder was left alone."""
    files = (path for path in Path(run_dir).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(run_dir)): path.read_bytes() for path in files}


def assert_same_bits(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def assert_same_run(first, second):
    """The same weights, optimizers, targets and actions, and the same log but for the speed."""
    logs = [[row | {"charts/SPS": None} for row in read_metrics(run)] for run in (first, second)]
    assert logs[0] == logs[1]
    assert_same_bits(read_model(first), read_model(second))
    one, other = read_checkpoint(first), read_checkpoint(second)
    assert_same_bits(one["agent"], other["agent"])
    assert_same_bits(one["envs"]["actions"], other["envs"]["actions"])
    assert_same_bits(one["replay"], other["replay"])
