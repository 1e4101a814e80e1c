"""Find run folders, and reduce each to a `Result` or say what is wrong with it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from cleanrl_style.report.logs import Log, keys, mean
from cleanrl_style.report.results import TABLE_NAME, Problem, Result, read_table
from cleanrl_style.runtime.folder import RunFolder, read_json
from cleanrl_style.runtime.identity import stored_digest
from cleanrl_style.wrappers.errors import UserError


class Resume(msgspec.Struct):
    step: int
    cause: str


class Config(msgspec.Struct):
    script: str
    protocol: str | None
    args: dict[str, Any]
    operational_args: list[str]
    hardware: dict[str, Any]
    earlier_totals: list[int] = []
    given: list[str] | None = None
    inexact_resumes: list[Resume] = []


class Args(msgspec.Struct):
    exp_name: str
    env_id: str
    seed: int
    total_timesteps: int
    num_envs: Annotated[int, msgspec.Meta(gt=0)]
    log_frequency: int


class Ending(msgspec.Struct):
    """result.json, or diverged.json."""

    global_step: Annotated[int, msgspec.Meta(ge=0)]
    seconds: float
    eval_returns: list[float] = []
    cause: str | None = None


def read_all(paths: list[Path], metrics: Sequence[str] = ()) -> list[Result | Problem]:
    for path in paths:
        if not path.exists():
            raise UserError(f"there is no {path}")
    # Names start at what the user gave, so that a saved table holds no home folder.
    folders = [os.path.abspath(path) for path in paths if path.is_dir()]  # noqa: PTH100
    base = os.path.commonpath([Path(folder).parent for folder in folders] or [Path()])
    rows: list[Result | Problem] = []
    visited: set[Path] = set()
    for path in paths:
        if not path.is_dir():
            rows += read_table(path)
            continue
        for found in _find(path, visited):
            rows += _read(RunFolder(found), as_unicode(os.path.relpath(found, base)), metrics)
    if not rows:
        raise UserError(
            f"no runs in {', '.join(map(str, paths))}. "
            f"Name folders that hold runs, or a report's {TABLE_NAME}"
        )
    return list({msgspec.json.encode(row): row for row in rows}.values())


def metric_names(paths: list[Path]) -> list[str]:
    """Those in the first log under each path, for a user who named another."""
    names: set[str] = set()
    for path in filter(Path.is_dir, paths):
        logs = (RunFolder(found).metrics for found in _find(path, set()))
        if log := next(filter(Path.exists, logs), None):
            names |= keys(log)
    return sorted(names)


def as_unicode(value: Any) -> Any:
    """JSON's values, with the bytes of a name that is not UTF-8 written as `\\xe9`."""
    if isinstance(value, dict):
        return {as_unicode(key): as_unicode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(as_unicode, value)]
    return os.fsencode(value).decode(errors="backslashreplace") if isinstance(value, str) else value


def _find(path: Path, visited: set[Path]) -> Iterator[Path]:
    if (real := path.resolve()) in visited:  # folders may overlap, and links may loop
        return
    visited.add(real)
    folder = RunFolder(path)
    is_run = (
        folder.metrics.exists()
        or _never_started(folder)
        or (folder.config.is_file() and b'"operational_args"' in folder.config.read_bytes())
    )
    if is_run:
        yield path
    for child in sorted(path.iterdir()):
        # W&B's folder holds a copy of the run's config.json, and an output.log of its own.
        is_own = child.name == "wandb" or (is_run and child in (folder.modules, folder.snapshots))
        if child.is_dir() and not child.name.startswith(".") and not is_own:
            yield from _find(child, visited)


def _never_started(folder: RunFolder) -> bool:
    """A sweep made the folder, and its run is queued or failed at once."""
    planned = any((folder.path / name).exists() for name in ("output.log", "slurm.json"))
    return planned and not folder.config.exists() and not folder.metrics.exists()


def _read(folder: RunFolder, name: str, metrics: Sequence[str]) -> Iterator[Result | Problem]:
    if _never_started(folder):
        yield Problem(name, "unfinished: it has not started, or failed before its first step")
        return
    try:
        stored = folder.read_config()
        config = msgspec.convert(as_unicode(stored), Config)
        args = msgspec.convert(config.args, Args)
        if not (ending := _ending(folder)):
            step = Log(folder.metrics).last_step if folder.metrics.exists() else 0
            yield Problem(name, f"unfinished, at step {step:,} of {args.total_timesteps:,}")
            return
        log, end = Log(folder.metrics, metrics), ending.global_step
        if log.last_step < end - args.log_frequency - args.num_envs and ending.cause is None:
            raise ValueError(f"metrics.jsonl ends at step {log.last_step:,} of {end:,}")
        hyperparameters = {
            key: value
            for key, value in config.args.items()
            if key not in (*config.operational_args, "env_id", "protocol", "seed")
        }
        if config.earlier_totals:  # its schedules followed those for a while
            hyperparameters["extended_from"] = config.earlier_totals
        returns, training = log.returns(end, args.num_envs)
        yield Result(
            name=name,
            exp_name=args.exp_name,
            script=config.script,
            source=stored_digest(folder, stored["script"]),
            env_id=args.env_id,
            protocol=config.protocol,
            seed=args.seed,
            hardware=str(config.hardware.get("gpu") or config.hardware.get("cpu")),
            steps=end,
            evaluation=mean(ending.eval_returns),
            training=training,
            hyperparameters=hyperparameters,
            returns=returns,
            seconds=log.clock(end, ending.seconds),
            given=sorted(hyperparameters.keys() & (config.given or [])),
            diverged=ending.cause,
            evaluations=log.evaluations(before=end if ending.eval_returns else end + 1),
            metrics=log.metrics(end, args.num_envs),
        )
        if log.is_cut:
            yield Problem(name, "counted, without the cut last line of its metrics.jsonl")
        for resume in config.inexact_resumes:
            text = f"counted, but its resume at step {resume.step:,} was inexact"
            yield Problem(name, f"{text}, and refilled any buffer: {resume.cause}")
    except (UserError, OSError, ValueError, SyntaxError) as error:
        if isinstance(error, OSError):
            error = ValueError(f"{Path(error.filename or '').name}: {error.strerror}")
        cause = str(error).replace(f"{folder.path}{os.sep}", "")
        yield Problem(name, f"damaged: {as_unicode(cause)}")


def _ending(folder: RunFolder) -> Ending | None:
    if not (path := next(filter(Path.exists, [folder.result, folder.diverged]), None)):
        return None
    ending = msgspec.convert(as_unicode(read_json(path)), Ending)
    if not np.isfinite(ending.seconds):
        raise ValueError(f"the seconds in {path.name} are not finite")
    if not np.isfinite(ending.eval_returns).all():
        return Ending(ending.global_step, ending.seconds, cause="its evaluation is not finite")
    return ending
