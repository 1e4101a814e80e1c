"""The cores and memory that this process may really use, inside a container or a Slurm job too."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from cleanrl_style.compute import claims

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CPU_INFO = Path("/proc/cpuinfo")
# In memory.stat of v2 and v1: what the kernel cannot take back, as it can the page cache.
HELD = ("anon", "shmem"), ("total_rss", "total_shmem")


def cpu_name() -> str:
    if not CPU_INFO.exists():
        return str(torch.cpu.get_capabilities().get("cpu_name", platform.machine()))
    names = (line.partition(":")[2] for line in _lines(CPU_INFO) if line.startswith("model name"))
    return next(names, platform.machine()).strip()


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            words = " ".join(line for name in names for line in _lines(group / name)).split()
            if words and words[0].isdigit():
                counts.append(int(words[0]) // int(words[1]))
    return min(count or 1 for count in counts)


def free_memory(claimed_before: float = math.inf) -> int:
    """Bytes that this process can still take, once other runs have filled their buffers."""
    process, others = psutil.Process(), claims.still_to_take(claimed_before)
    used = process.memory_info()
    room = [psutil.virtual_memory().available - sum(left for left, _ in others)]
    for group in _cgroups("memory"):
        limits = _lines(group / "memory.max") + _lines(group / "memory.limit_in_bytes")
        if limits and limits[0].isdigit():
            stat = dict(line.split() for line in _lines(group / "memory.stat"))
            held = max(used.rss, *(sum(int(stat.get(n, 0)) for n in names) for names in HELD))
            promised = sum(left for left, groups in others if str(group) in groups)
            room.append(int(limits[0]) - held - promised)
    if hasattr(process, "rlimit"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        room += [address_space - used.vms] * (address_space != psutil.RLIM_INFINITY)
    return min(room)


def claim_memory(owner: object, nbytes: int) -> float:
    """Tell later runs of `nbytes` that `owner` will fill. Returns the bytes free for it."""
    made = claims.make(owner, nbytes, [*map(str, _cgroups("memory"))])
    return math.inf if claims.SETTLED in os.environ else free_memory(made)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folder of our control group and of each one above it, for cgroups v1 and v2."""
    for line in _lines(OWN_CGROUPS):
        _, controllers, group = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for folder in (relative, *relative.parents):
                yield CGROUP_ROOT / (controller if controllers else "") / folder


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.is_file() else []
