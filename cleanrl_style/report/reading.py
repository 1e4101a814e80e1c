"""Find run folders, and reduce each to a `Result` or say what is wrong with it."""

import ast
import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from cleanrl_style.report.results import BINS, TABLE_NAME, Problem, Result, read_table
from cleanrl_style.runtime.folder import RunFolder, read_json
from cleanrl_style.wrappers.errors import UserError


class Row(msgspec.Struct, gc=False):
    """Skipping the other keys while parsing is what makes gigabytes of logs quick."""

    global_step: int
    score: float | None = msgspec.field(name="charts/episodic_return", default=None)
    speed: Annotated[float, msgspec.Meta(gt=0)] | None = msgspec.field(
        name="charts/SPS", default=None
    )


class Config(msgspec.Struct):
    script: str
    protocol: str | None
    args: dict[str, Any]
    operational_args: list[str]
    hardware: dict[str, Any]
    earlier_totals: list[int] = []


class Args(msgspec.Struct):
    exp_name: str
    env_id: str
    seed: int
    total_timesteps: int
    num_envs: int
    log_frequency: int


class Finish(msgspec.Struct):
    global_step: Annotated[int, msgspec.Meta(gt=0)]
    seconds: float
    eval_returns: list[float]


def read_all(paths: list[Path]) -> list[Result | Problem]:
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
            rows += _read(RunFolder(found), _text(os.path.relpath(found, base)))
    if not rows:
        raise UserError(
            f"no runs in {', '.join(map(str, paths))}. "
            f"Name folders that hold runs, or a report's {TABLE_NAME}"
        )
    return list({msgspec.json.encode(row): row for row in rows}.values())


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
        if child.is_dir() and not child.name.startswith(".") and child.name != "wandb":
            yield from _find(child, visited)


def _never_started(folder: RunFolder) -> bool:
    """A sweep made the folder, and its run is queued or failed at once."""
    planned = any((folder.path / name).exists() for name in ("output.log", "slurm.json"))
    return planned and not folder.config.exists() and not folder.metrics.exists()


def _read(folder: RunFolder, name: str) -> Iterator[Result | Problem]:
    if _never_started(folder):
        yield Problem(name, "unfinished: it has not started, or failed before its first step")
        return
    try:
        config = msgspec.convert(folder.read_config(), Config)
        args = msgspec.convert(config.args, Args)
        if not folder.result.exists():
            step = _last_step(_read_log(folder.metrics)[0]) if folder.metrics.exists() else 0
            yield Problem(name, f"unfinished, at step {step:,} of {args.total_timesteps:,}")
            return
        finish = msgspec.convert(read_json(folder.result), Finish)
        if not np.isfinite([finish.seconds, *finish.eval_returns]).all():
            raise ValueError("result.json holds a number that is not finite")
        rows, is_cut = _read_log(folder.metrics)
        if (step := _last_step(rows)) < finish.global_step - args.log_frequency - args.num_envs:
            raise ValueError(f"metrics.jsonl ends at step {step:,} of {finish.global_step:,}")
        yield Result(
            name=name,
            exp_name=args.exp_name,
            script=config.script,
            source=_source(folder.path, config.script),
            env_id=args.env_id,
            protocol=config.protocol,
            seed=args.seed,
            hardware=str(config.hardware.get("gpu") or config.hardware.get("cpu")),
            steps=finish.global_step,
            evaluation=_mean(finish.eval_returns),
            hyperparameters={
                key: value
                for key, value in config.args.items()
                if key not in (*config.operational_args, "env_id", "protocol", "seed")
            }
            # Its schedules followed another total for a while, so it is no fresh run's equal.
            | ({"extended_from": config.earlier_totals} if config.earlier_totals else {}),
            **_curves(rows, finish),
        )
        if is_cut:
            yield Problem(name, "used, without the cut last line of its metrics.jsonl")
    except (UserError, OSError, ValueError, SyntaxError) as error:
        if isinstance(error, OSError):
            error = ValueError(f"{Path(error.filename or '').name}: {error.strerror}")
        cause = str(error).replace(f"{folder.path}{os.sep}", "")
        yield Problem(name, f"damaged: {_text(cause)}")


def _read_log(path: Path) -> tuple[list[Row], bool]:
    """The whole lines, and whether a part of one follows them."""
    content = path.read_bytes()
    end = content.rfind(b"\n") + 1
    try:
        return msgspec.json.Decoder(Row).decode_lines(content[:end]), end < len(content)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _last_step(rows: list[Row]) -> int:
    return rows[-1].global_step if rows else 0


def _curves(rows: list[Row], finish: Finish) -> dict[str, Any]:
    total = finish.global_step
    ends = np.arange(1, BINS + 1) * total / BINS
    episodes = [row for row in rows if row.score is not None]
    steps = np.array([row.global_step for row in episodes], int)
    scores = np.array([row.score for row in episodes], float)
    bins = np.searchsorted(ends[:-1], steps)
    counts = np.bincount(bins, minlength=BINS)
    returns: list[float | None] = [None] * BINS
    if episodes:
        means = np.bincount(bins, scores, BINS)[counts > 0] / counts[counts > 0]
        filled = np.interp(ends, ends[counts > 0], means)
        returns[bins.min() :] = map(_rounded, filled[bins.min() :])
    timed = [row for row in rows if row.speed and row.global_step < total]
    marks = np.array([0, *(row.global_step for row in timed), total])
    clock = [*(marks[:-1] / [1, *(row.speed or 1 for row in timed)]), finish.seconds]
    return {
        "returns": returns,
        "seconds": [_rounded(value) for value in np.interp(ends, marks, clock)],
        "training": _mean(scores[steps > 0.9 * total].tolist()),
    }


def _mean(values: list[float]) -> float | None:
    return _rounded(sum(values) / len(values), 8) if values else None


def _rounded(value: float, digits: int = 5) -> float:
    return float(f"{value:.{digits}g}")


def _source(folder: Path, script: str) -> str:
    """Of every version of the script that the run went through."""
    copies = (path for path in folder.iterdir() if path.name.split(".until-step-")[0] == script)
    used = (path for path in copies if not path.name.endswith(".until-step-0"))
    return "+".join(sorted({_digest(path.read_bytes()) for path in used})) or "unknown"


@functools.cache
def _digest(source: bytes) -> str:
    """Comments, docstrings and layout do not count."""
    tree = ast.parse(source, "the script's copy")
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                line
                for line in node.body
                if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:7]


def _text(path: str) -> str:
    """A file's name need not be valid UTF-8."""
    return os.fsencode(path).decode(errors="replace")
