import gc
import json
import os
import re
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import torch
from support import (
    TINY,
    TINY_ATARI,
    argv,
    parse_args,
    read_config,
    refused,
    run_process,
    started,
    train,
)

from cleanrl_style.compute import claims, device, hardware

GB = 10**9
V2, V1 = "0::/job/step\n", "5:cpu,cpuacct:/job/step\n4:memory:/job/step\n1:name=systemd:/\n"
# Other processes hold 3 GB, and the page cache has the rest.
V2_STAT = f"anon {2 * GB}\nfile {2 * GB}\nshmem {GB}"
V1_STAT = f"rss 0\ntotal_cache {2 * GB}\ntotal_rss {2 * GB}\ntotal_shmem {GB}"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine with 64 cores and 100 GB, of which this process holds 0.5."""
    monkeypatch.setattr(hardware, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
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
        (V2, {"job/memory.max": 4 * GB, "job/memory.stat": V2_STAT}, 1),
        (V1, {"memory/memory.limit_in_bytes": 4 * GB, "memory/memory.stat": V1_STAT}, 1),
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


def test_a_second_run_counts_what_the_first_has_yet_to_fill(cgroups, tmp_path, monkeypatch):
    cgroups(V2, {"job/memory.max": 10 * GB})
    first = (
        "import sys; from cleanrl_style.compute import claims; "
        f"claims.make(sys, {7 * GB}, sys.argv[1:]); print(flush=True); input()"
    )
    second = TINY_ATARI | {"total_timesteps": 4, "buffer_size": 1_000_000}

    def another_run(group):
        return started([sys.executable, "-c", first, hardware.CGROUP_ROOT / group], stdin=-1)

    with another_run("job") as process:
        process.stdout.readline()
        with refused("other runs count"):
            train("dqn_atari", **second)
        with monkeypatch.context() as in_sweep:
            in_sweep.setenv(claims.SETTLED, "1")
            assert train("dqn_atari", "planned", **second).step == 4
    with another_run("another-job") as process:  # and the first was killed
        process.stdout.readline()
        assert hardware.free_memory() == 9.5 * GB


def test_a_run_claims_what_it_will_fill_while_its_buffer_lives(cgroups, tmp_path):
    run = train("dqn_atari", **TINY_ATARI | {"total_timesteps": 100, "buffer_size": 1_000_000})
    (path,) = tmp_path.glob(f"{claims.PREFIX}*")
    claimed = claims.Claim(*json.loads(path.read_text())).peak - GB // 2
    assert claimed == pytest.approx(100 * 84 * 84, rel=0.1)
    del run
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (
            "The NVIDIA driver on your system is too old (found version 12040). Please update",
            r"12040\)\. Update the driver, or install .*cu126.*--no-cuda",
        ),
        (
            "CUDA error: no kernel image is available for execution on the device\nCUDA kernel",
            r"device\. Install a build .*--no-cuda",
        ),
        ("CUDA error: out of memory", r"out of memory\. To use the CPU"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_the_run(error, advice, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", mock.Mock(side_effect=RuntimeError(error)))
    with refused(advice):
        device.select_device(parse_args("dqn_atari"))
    assert device.select_device(parse_args("dqn_atari", cuda=False)).type == "cpu"


@pytest.mark.parametrize(("visible", "installed"), [("", 2), ("-1", 2), ("0", 0), ("0", -1)])
def test_no_visible_gpu_means_the_cpu(visible, installed, monkeypatch):
    """By torch's own count in a CUDA build whose driver is too old or missing."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch.cuda, "_raw_device_count_nvml", lambda: installed)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 0, raising=False)
    assert device.select_device(parse_args("dqn_atari")).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert device.visible_gpus() == (installed > 0)


NOT_LINUX = """
import os, pathlib, signal, ctypes, psutil, subprocess
del os.sched_getaffinity, os.waitid, os.set_blocking, psutil.Process.rlimit
del signal.SIGUSR2, signal.SIGHUP, signal.SIGPIPE
ctypes.CDLL.mallopt = property()
stat, opened = os.stat, pathlib.Path.open
def hide(call):
    def hidden(path, *rest, **named):
        is_linux = str(path).startswith(("/proc/cpuinfo", "/proc/self/cgroup", "/sys/fs/cgroup"))
        return call("/no/such/file" if is_linux else path, *rest, **named)
    return hidden
os.stat = hide(stat)
pathlib.Path.open = hide(lambda path, *rest, **named: opened(pathlib.Path(path), *rest, **named))
"""


def test_a_tracked_sweep_runs_without_the_calls_that_only_linux_has(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(NOT_LINUX)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]]))
    words = ["sweep", "dqn_atari", *argv(**TINY | {"num_threads": 0, "eval_episodes": 1})]
    done = run_process([sys.executable, "-m", "cleanrl_style", *words, "--track"])
    assert done.returncode == 0 and "sitecustomize" not in done.stdout, done.stdout
    (folder,) = tmp_path.glob("runs/sweep/*")
    assert read_config(folder)["hardware"]["cpu"] == torch.cpu.get_capabilities()["cpu_name"]
    assert "wandb sync" in (folder / "output.log").read_text()
