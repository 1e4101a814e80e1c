"""The cores and memory that this process may really use, inside a container or a Slurm job too."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def cpu_name() -> str:
    if not psutil.LINUX:
        return str(torch.cpu.get_capabilities()["cpu_name"])
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def cores() -> int:
    allowed = len(os.sched_getaffinity(0))
    quotas = [(quota, period) for quota, period in _cgroup_values("cpu", "cpu.max")]
    quotas += zip(
        (quota for (quota,) in _cgroup_values("cpu", "cpu.cfs_quota_us")),
        (period for (period,) in _cgroup_values("cpu", "cpu.cfs_period_us")),
        strict=True,
    )
    shares = (int(quota) // int(period) for quota, period in quotas if quota.isdigit())
    return max(1, min([allowed, *shares]))


def free_memory() -> int:
    """Bytes that this process can still take."""
    limits = [*_cgroup_values("memory", "memory.max")]
    limits += _cgroup_values("memory", "memory.limit_in_bytes")
    limit = min((int(limit) for (limit,) in limits if limit.isdigit()), default=math.inf)
    process = psutil.Process()
    used = process.memory_info()
    address_space = process.rlimit(psutil.RLIMIT_AS)[0]
    unmapped = math.inf if address_space == psutil.RLIM_INFINITY else address_space - used.vms
    return int(min(psutil.virtual_memory().available, limit - used.rss, unmapped))


def _cgroup_values(controller: str, name: str) -> Iterator[list[str]]:
    """One file's words in our control group and each one above it, for cgroups v1 and v2."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for folder in (relative, *relative.parents):
                path = CGROUP_ROOT / (controller if controllers else "") / folder / name
                if path.is_file():
                    yield path.read_text().split()
