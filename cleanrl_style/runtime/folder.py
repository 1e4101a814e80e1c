"""A run's folder: its files, and writes that leave either the old file or the new one."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from cleanrl_style.wrappers.errors import UserError

FORMAT_VERSION = 2


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        try:
            self.path = Path(path).expanduser()
        except RuntimeError:
            raise UserError(f"cannot use {path}: there is no such home folder") from None
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / "model.pt"
        self.checkpoint = self.path / "checkpoint.pt"
        self.result = self.path / "result.json"
        """Exists only while the run is finished."""
        self.diverged = self.path / "diverged.json"
        self.modules = self.path / "modules"
        self.snapshots = self.path / "snapshots"
        self.videos = self.path / "videos"

    def lock(self) -> FileLock:
        """Hold the folder until the lock is released or the process ends, however it ends."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"another process is using {self.path}") from None
        except OSError as error:
            raise UserError(f"cannot use {self.path} as a run's folder: {error.strerror}") from None
        return lock

    def stored_config(self) -> dict[str, Any] | None:
        """None where a new run may start."""
        try:
            if self.config.exists():
                return self.read_config()
            for path in (self.metrics, self.model, self.checkpoint, self.result):
                if path.exists():
                    raise UserError(
                        f"{self.path} has a {path.name} but no config.json: choose another"
                    )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise UserError(f"cannot use {self.path} as a run's folder: {cause}") from None
        return None

    def snapshot(self, step: int) -> Path:
        return self.snapshots / f"step-{step:09}.pt"

    def read_config(self) -> dict[str, Any]:
        config = read_json(self.config)
        _check_version(self.config, config)
        return config

    def read_checkpoint(self) -> dict[str, Any]:
        checkpoint = read_tensors(self.checkpoint)
        _check_version(self.checkpoint, checkpoint)
        return checkpoint


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it holds no JSON object")
    return content


def read_tensors(path: Path) -> dict[str, Any]:
    import zipfile

    import torch  # reports and sweeps read folders without it

    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
            intact = archive.testzip() is None
        content = torch.load(path, map_location="cpu", weights_only=True) if intact else None
    except FileNotFoundError:
        raise UserError(f"there is no {path}") from None
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{path} is damaged, or holds more than tensors") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, (json.dumps(content, indent=2, default=str) + "\n").encode())


def write_bytes(path: Path, content: bytes) -> None:
    _replace(path, lambda file: file.write(content))


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    import torch

    _replace(path, lambda file: torch.save(content, file))


def cannot_write(path: Path, error: BaseException) -> UserError:
    # torch.save raises a RuntimeError of its own while handling the OSError.
    cause = error if isinstance(error, OSError) else error.__context__ or error
    return UserError(
        f"cannot write {path}: {getattr(cause, 'strerror', cause)}. "
        f"The last checkpoint is intact: free some room, and resume the run"
    )


def _replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        partial.unlink(missing_ok=True)
        raise cannot_write(path, error) from error


def _check_version(path: Path, content: dict[str, Any]) -> None:
    found = content.get("format_version")
    if not isinstance(found, int):
        raise UserError(f"{path} was not written by cleanrl-style")
    if found > FORMAT_VERSION:
        raise UserError(f"{path} has format {found}, from a later release: upgrade cleanrl-style")
