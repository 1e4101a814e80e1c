import os
import re
from types import SimpleNamespace

import psutil
import pytest
from support import TINY_ATARI, refused, train

from cleanrl_style.compute import hardware

GB = 10**9
V2, V1 = "0::/job/step\n", "5:cpu,cpuacct:/job/step\n4:memory:/job/step\n1:name=systemd:/\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine with 64 cores and 100 GB, of which this process holds 0.5."""
    monkeypatch.setattr(hardware, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    used = SimpleNamespace(rss=GB // 2, vms=GB)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: used)

    def write(own, files):
        hardware.OWN_CGROUPS.write_text(own)
        for name, content in files.items():
            path = hardware.CGROUP_ROOT / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        (V2, {}, 100),
        (V2, {"job/step/memory.max": "max"}, 100),
        (V2, {"job/step/memory.max": 4 * GB}, 3.5),
        (V2, {"job/step/memory.max": "max", "job/memory.max": 4 * GB}, 3.5),
        ("0::/\n", {"memory.max": 4 * GB}, 3.5),
        (V1, {"memory/job/step/memory.limit_in_bytes": 4 * GB}, 3.5),
        (V1, {"memory/memory.limit_in_bytes": 4 * GB}, 3.5),
        (V1, {"memory/memory.limit_in_bytes": 9223372036854771712}, 100),
    ],
)
def test_free_memory(cgroups, own, files, free):
    cgroups(own, files)
    assert hardware.free_memory() == free * GB


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        (V2, {"job/step/cpu.max": "max 100000"}, 64),
        (V2, {"job/cpu.max": "250000 100000"}, 2),
        (V2, {"job/cpu.max": "50000 100000"}, 1),
        (V1, {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cores(cgroups, own, files, cores):
    cgroups(own, files)
    assert hardware.cores() == cores


def test_a_kernel_without_control_groups(cgroups):
    assert (hardware.cores(), hardware.free_memory()) == (64, 100 * GB)


def test_a_buffer_too_large_for_the_container_is_refused_with_a_size_that_fits(cgroups, tmp_path):
    cgroups(V2, {"job/memory.max": 4 * GB})
    flags = TINY_ATARI | {"total_timesteps": 4}
    with refused(r"--buffer-size 1000000 needs 7\.\d GB") as error:
        train("dqn_atari", **flags | {"buffer_size": 1_000_000})
    assert not (tmp_path / "run").exists()
    fits = int(re.search(r"--buffer-size (\d+) fits", str(error.value))[1])
    assert 300_000 < fits < 500_000
    assert train("dqn_atari", **flags | {"buffer_size": fits}).step == 4
