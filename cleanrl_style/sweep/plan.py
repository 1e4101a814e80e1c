"""A sweep's runs, checked before any starts: each one's folder, command and memory."""

import copy
import hashlib
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from cleanrl_style.args import BaseArgs, RunArgs, flag
from cleanrl_style.flags import typed_flags
from cleanrl_style.replay import Layout
from cleanrl_style.runtime import agents, identity, launch, results, settings
from cleanrl_style.runtime.code import Code, modules_named
from cleanrl_style.runtime.config import check_same_run
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.loading import Saved
from cleanrl_style.runtime.scripts import find_script
from cleanrl_style.tracking.tracker import check_tracking
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import make_envs

Request = tuple[str | Path, Sequence[str]]
"""A script's name or path, and the words of its command line."""

PROCESS_MEMORY = 600_000_000 + launch.WORKING_MEMORY  # Python and its libraries, then the run
NAME_LENGTH = 120


def script_module(script: Path) -> ModuleType:
    return Code.read(script).load()


@dataclass(eq=False)
class SweepRun:
    script: Path
    words: list[str]
    args: BaseArgs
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
        return results.is_finished(self.folder, self.args)

    def has_diverged(self) -> bool:
        """It would only do so again."""
        return self.folder.diverged.is_file()


class _Script:
    """Loaded once for each plan, as it may be edited between two."""

    def __init__(self, path: Path) -> None:
        self.path, self._code = path, Code.read(path)
        self._module = self._code.load()
        self.defaults = cache(lambda env_id, preset: self.args(env_id=env_id, preset=preset))
        self._codes: dict[tuple[str, ...], Code] = {}
        self._sizes: dict[str, int] = {}

    def typed(self, words: Sequence[str]) -> dict[str, Any]:
        return typed_flags(self._module.Args, words)

    def args(self, **flags: Any) -> BaseArgs:
        with self._code.active():
            args: BaseArgs = self._module.Args(**flags)
        return args

    def code(self, args: BaseArgs) -> Code:
        """With the modules that these flags name, and none that another run's do."""
        if (names := tuple(modules_named(args))) not in self._codes:
            self._codes[names] = Code.read(self.path)
            self._codes[names].find_modules(args)
        return self._codes[names]

    def replay_bytes(self, args: BaseArgs) -> int:
        """Building the agent also refuses what no single flag shows, such as the wrong actions."""
        setting = repr(vars(args) | {"seed": 0, "run_dir": "", "left_out": None})
        if setting not in self._sizes:
            try:
                self._sizes[setting] = self._measure(args)
            except UserError as error:
                raise UserError(f"{self.path.name} on {args.env_id}: {error}") from None
        return self._sizes[setting]

    def _measure(self, args: BaseArgs) -> int:
        check_tracking(args)
        if args.init_from:
            Saved(args.init_from)
        with self._code.active(), closing(make_envs(args.task, 1, 0, actions=args.actions)) as envs:
            agent = agents.build(self._module.Agent, args, envs, torch.device("cpu"))
        if isinstance(args, RunArgs):
            return Layout(envs, args.buffer_size, args.n_step, agent.extra_shape).nbytes
        own = (h for h in agents.helpers(agent).values() if getattr(h, "training_only", False))
        return sum(getattr(value, "nbytes", 0) for part in own for value in vars(part).values())


def plan(requests: Iterable[Request], directory: Path) -> list[SweepRun]:
    """One run for each request, in order. Requests that mean the same share one."""
    scripts, runs = cache(_Script), []
    planned: dict[str, tuple[SweepRun, BaseArgs]] = {}
    for script_name, words in requests:
        script = scripts(find_script(str(script_name)))
        asked = script.args(**(typed := script.typed(words)))
        if asked.run_dir:
            raise UserError("a sweep names its runs' folders: give --sweep-dir, not --run-dir")
        name = _setting_name(script, asked)
        if (key := f"{name}/{asked.seed}") not in planned:
            folder, stored = _folder(directory, name, asked.seed, script.code(asked))
            args = script.args(**typed, run_dir=str(folder.path)) if stored else copy.copy(asked)
            args.run_dir = str(folder.path)
            group = [f"--wandb-group={directory.name}"] * (args.track and not args.wandb_group)
            planned[key] = SweepRun(script.path, [*words, *group], args, stored), asked
        run, first_asked = planned[key]
        _check_alike(run.script, first_asked, script.path, asked)
        runs.append(run)

    for run, _ in planned.values():
        args = copy.copy(run.args)
        launch.settle_num_envs(args, run.stored)
        if run.stored:
            check_same_run(run.stored, args, run.script)
        if not run.is_finished():
            run.replay_bytes = scripts(run.script).replay_bytes(args)
    return runs


def safe_text(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.,+-]", "-", text)


def _folder(
    directory: Path, name: str, seed: int, code: Code
) -> tuple[RunFolder, dict[str, Any] | None]:
    """The folder that this code has begun, or else a free one. Other code's are left alone."""
    mark = f"__code={identity.digest(code.files.items())}"
    marks = itertools.chain(["", mark], (f"{mark}-{n}" for n in itertools.count(2)))
    for each in marks:
        folder = RunFolder(directory / f"{name}{each}__seed={seed}")
        try:
            stored = folder.stored_config()
            if stored and not code.made(folder, stored):
                continue
        except (UserError, SyntaxError, OSError):  # a damaged folder fails its own run alone
            stored = None
        break
    return folder, stored


def _setting_name(script: _Script, args: BaseArgs) -> str:
    """By what differs from the defaults, so neither spelling nor the sweep's other runs matter."""
    defaults = vars(script.defaults(args.env_id, args.preset)) | {"preset": "paper"}
    unnamed = {*settings.operational_names(type(args)), "total_timesteps", "seed", "left_out"}
    unnamed -= {"exp_name"}
    changed = [
        (flag(name)[2:], ",".join(map(str, value)) if isinstance(value, tuple) else str(value))
        for name, value in sorted(vars(args).items())
        if name not in unnamed and value != defaults[name]
    ]
    parts = [(args.env_id,), (script.path.stem,), *changed]
    exact = "__".join("=".join(part) for part in parts)
    name = "__".join("=".join(map(safe_text, part)) for part in parts)[:NAME_LENGTH]
    if name != exact:
        name += "__" + hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]
    return name


def _check_alike(script: Path, args: BaseArgs, other_script: Path, other: BaseArgs) -> None:
    if script != other_script:
        raise UserError(f"{script} and {other_script} would share folders: rename one")
    for name in settings.flag_names(type(args)):
        if getattr(args, name) != getattr(other, name):
            raise UserError(
                f"{flag(name)} takes one value a sweep, as it does not tell one run from another"
            )
