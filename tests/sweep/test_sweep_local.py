"""How a sweep shares out a machine. The machines are made up, and the runs are stand-ins."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import refused, started

from cleanrl_style.compute import device
from cleanrl_style.runtime import launch
from cleanrl_style.sweep import local, processes
from cleanrl_style.sweep.local import Machine
from cleanrl_style.sweep.plan import plan

GB = 10**9


def pong(count, *flags):
    words = ["--env-id=Pong-v5", *flags]
    return plan([("dqn_atari", [*words, f"--seed={n}"]) for n in range(count)], Path("out"))


@pytest.fixture
def first_wave(monkeypatch):
    """The threads and GPU of each run that starts before any has ended."""

    def sweep(machine, runs, jobs=0):
        waves = [[]]

        class Ended:
            returncode = 0

            def __init__(self, command, log, variables):
                assert command[-1] == f"--num-threads={variables['OMP_NUM_THREADS']}"
                gpu = variables.get("CUDA_VISIBLE_DEVICES")
                waves[-1].append((int(variables["OMP_NUM_THREADS"]), gpu))

            def poll(self):
                waves.append([])
                return 0

        monkeypatch.setattr(local, "start", Ended)
        monkeypatch.setattr(local, "this_machine", lambda cuda: machine)
        monkeypatch.setattr(device, "DEFAULT_THREADS", machine.cores)
        for module in (device, launch):
            monkeypatch.setattr(module, "cores", lambda: machine.cores)
        local.run_here(runs, jobs)
        assert sum(map(len, waves)) == len(runs)
        return waves[0]

    return sweep


def test_a_million_atari_steps_count_as_7_gb():
    assert pong(1)[0].replay_bytes == pytest.approx(7.2 * GB, rel=0.02)


@pytest.mark.parametrize(
    ("machine", "flags", "jobs", "expected"),
    [
        (Machine(4, 500 * GB, {}), [], 0, [(1, None)] * 4),
        (Machine(8, 20 * GB, {}), [], 0, [(4, None)] * 2),
        (Machine(8, 500 * GB, {}), [], 3, [(2, None)] * 3),
        (Machine(8, 500 * GB, {}), ["--num-threads=3"], 0, [(3, None)] * 2),
        (Machine(2, 500 * GB, {}), ["--num-threads=3"], 0, [(3, None)]),
        (Machine(8, 20 * GB, {"2": 20 * GB, "5": 10 * GB}), [], 0, [(2, "2"), (2, "5"), (2, "2")]),
        (Machine(2, 500 * GB, {"0": 80 * GB, "1": 80 * GB}), [], 0, [(1, "0"), (1, "1")]),
        (Machine(2, 500 * GB, {"0": 80 * GB}), ["--no-cuda"], 0, [(1, None)] * 2),
    ],
)
def test_fills_the_machine_and_no_more(first_wave, machine, flags, jobs, expected):
    assert first_wave(machine, pong(5, *flags), jobs) == expected


def test_a_resumed_run_keeps_its_threads(first_wave):
    runs = pong(1)
    runs[0].stored = {"hardware": {"gpu": None, "threads": 2}}
    assert first_wave(Machine(8, 500 * GB, {}), runs) == [(2, None)]


def test_a_buffer_larger_than_every_gpu_counts_on_the_host(first_wave):
    assert first_wave(Machine(8, 20 * GB, {"0": 8 * GB}), pong(3)) == [(4, "0")] * 2
    with refused(r"takes 7\.2 GB"):
        first_wave(Machine(8, 8 * GB, {"0": 8 * GB}), pong(1))


def test_gpus_keep_the_names_that_the_user_gave(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    answer = SimpleNamespace(returncode=0, stdout=b"[5, 6]")
    monkeypatch.setattr("subprocess.run", lambda *_, **__: answer)
    assert local.this_machine(cuda=True).gpus == {"3": 5, "GPU-ab": 6}
    assert local.this_machine(cuda=False).gpus == {}


def test_a_run_that_will_not_stop_is_killed(monkeypatch):
    monkeypatch.setattr(processes, "STOP_SECONDS", 0.1)
    deaf = "import signal as s; s.signal(s.SIGTERM, s.SIG_IGN); print(flush=True); s.pause()"
    with started([sys.executable, "-c", deaf]) as child:
        child.stdout.readline()
        processes.stop([child])
        assert child.returncode == -9
