"""Memory that other runs have yet to take: a new buffer takes its pages only as it fills.

Each run says in a temporary file how large its process will grow.
"""

import json
import os
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PREFIX = "cleanrl-style-memory-"
SETTLED = "CLEANRL_STYLE_MEMORY_PLANNED"
"""Set for the runs of a sweep, which has found room for them already."""


class Claim(NamedTuple):
    made: float
    pid: int
    started: float
    """When its process did, as a pid is used again."""
    peak: int
    cgroups: list[str]


def make(owner: object, nbytes: int, cgroups: list[str]) -> float:
    """Claim `nbytes` more, until `owner` or this process ends. Returns the time."""
    ours = psutil.Process()
    peak = ours.memory_info().rss + nbytes
    claim = Claim(time.time(), ours.pid, ours.create_time(), peak, cgroups)
    with suppress(OSError):  # a full or read-only /tmp need not stop a run
        descriptor, path = tempfile.mkstemp(prefix=PREFIX)
        weakref.finalize(owner, Path(path).unlink, missing_ok=True)
        with os.fdopen(descriptor, "w") as file:
            json.dump(claim, file)
    return claim.made


def still_to_take(before: float) -> list[tuple[int, list[str]]]:
    """The bytes and control groups of each other process. Of two that race, the first wins."""
    growth: dict[int, tuple[int, list[str]]] = {}
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError, ValueError, TypeError, psutil.Error):  # another user's, or half made
            claim = Claim(*json.loads(path.read_bytes()))
            if not _lives(claim):
                path.unlink()
            elif claim.pid != os.getpid() and claim.made < before:
                left = claim.peak - psutil.Process(claim.pid).memory_info().rss
                growth[claim.pid] = max(growth.get(claim.pid, (0, [])), (left, claim.cgroups))
    return list(growth.values())


def _lives(claim: Claim) -> bool:
    try:
        process = psutil.Process(claim.pid)
        is_same = abs(process.create_time() - claim.started) < 2  # the clock may be adjusted
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
