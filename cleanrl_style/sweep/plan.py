"""A sweep's runs, checked before any starts: each one's folder, command and memory."""

import dataclasses
import hashlib
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from cleanrl_style import agent as agents
from cleanrl_style.args import RunArgs, flag
from cleanrl_style.flags import parse
from cleanrl_style.replay import Layout
from cleanrl_style.runtime import launch
from cleanrl_style.runtime.config import check_same_run, operational_args
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.scripts import find_script, load_script
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import make_envs

Request = tuple[str | Path, Sequence[str]]
"""A script's name or path, and the words of its command line."""

PROCESS_MEMORY = 600_000_000 + launch.WORKING_MEMORY  # Python and its libraries, then the run
NAME_LENGTH = 120


@cache
def script_module(script: Path) -> ModuleType:
    return load_script(script, [str(script.parent)])


@dataclass(eq=False)
class SweepRun:
    script: Path
    words: list[str]
    args: RunArgs
    stored: dict[str, Any] | None = None
    """Its config.json, if it has started before."""
    replay_bytes: int = 0

    def __post_init__(self) -> None:
        self.folder = RunFolder(self.args.run_dir)
        self.name, self.log = self.folder.path.name, self.folder.path / "output.log"

    def command(self, threads: int) -> list[str]:
        ours = [f"--run-dir={self.folder.path}", f"--num-threads={threads}"]
        return [sys.executable, str(self.script), *self.words, *ours]

    def is_finished(self) -> bool:
        try:
            return launch.is_finished(self.folder, self.args)
        except UserError:  # a damaged folder fails its own run, and no other
            return False


def plan(requests: Iterable[Request], directory: Path) -> list[SweepRun]:
    """One run for each request, in order. Requests that mean the same share one."""
    runs: list[SweepRun] = []
    by_name: dict[str, SweepRun] = {}
    for name, words in requests:
        script = find_script(str(name))
        args = parse(script_module(script).Args, words)
        if args.run_dir:
            raise UserError("a sweep names its runs' folders: give --sweep-dir, not --run-dir")
        args.run_dir = str(directory / _folder_name(script, args))
        group = [f"--wandb-group={directory.name}"] if args.track and not args.wandb_group else []
        run = SweepRun(script, [*words, *group], args)
        runs.append(first := by_name.setdefault(run.name, run))
        _check_alike(first, run)

    sizes: dict[str, int] = {}
    for run in by_name.values():
        with suppress(UserError):  # as in is_finished
            run.stored = launch.stored_config(run.folder)
        args = dataclasses.replace(run.args)
        launch.settle_num_envs(args, run.stored)
        if run.stored:
            check_same_run(run.stored, args, run.script)
        if not run.is_finished():
            setting = repr((run.script, dataclasses.replace(args, seed=0, run_dir="")))
            if setting not in sizes:
                sizes[setting] = _replay_bytes(run.script, args)
            run.replay_bytes = sizes[setting]
    return runs


def safe_text(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.,+-]", "-", text)


def _folder_name(script: Path, args: RunArgs) -> str:
    """By what differs from the defaults, so neither spelling nor the sweep's other runs matter."""
    defaults = _defaults(script, args.env_id, args.preset) | {"preset": "paper"}
    unnamed = {*operational_args(args), "total_timesteps", "seed"} - {"exp_name"}
    changed = [
        (flag(name)[2:], ",".join(map(str, value)) if isinstance(value, tuple) else str(value))
        for name, value in sorted(vars(args).items())
        if name not in unnamed and value != defaults[name]
    ]
    parts = [(args.env_id,), (script.stem,), *changed]
    exact = "__".join("=".join(part) for part in parts)
    name = "__".join("=".join(map(safe_text, part)) for part in parts)[:NAME_LENGTH]
    if name != exact:
        name += "__" + hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]
    return f"{name}__seed={args.seed}"


@cache
def _defaults(script: Path, env_id: str, preset: str) -> dict[str, Any]:
    words = [f"--env-id={env_id}", f"--preset={preset}"]
    return dict(vars(parse(script_module(script).Args, words)))


def _check_alike(first: SweepRun, other: SweepRun) -> None:
    if first.script != other.script:
        raise UserError(f"{first.script} and {other.script} would share folders: rename one")
    for name, value in vars(first.args).items():
        if value != getattr(other.args, name):
            raise UserError(
                f"{flag(name)} takes one value a sweep, as it does not tell one run from another"
            )


def _replay_bytes(script: Path, args: RunArgs) -> int:
    """Building the agent also refuses what no single flag shows, such as the wrong actions."""
    try:
        with closing(make_envs(args.task, 1, args.seed, actions=args.actions)) as envs:
            agent = agents.build(script_module(script).Agent, args, envs, torch.device("cpu"))
            return Layout(envs, args.buffer_size, args.n_step, agent.extra_shape).nbytes
    except UserError as error:
        raise UserError(f"{script.name} on {args.env_id}: {error}") from None
