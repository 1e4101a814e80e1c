"""Runs take turns on the cores only when they would not fit side by side."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import TINY, TINY_ATARI, train

from cleanrl_style.compute import bookings
from cleanrl_style.compute.bookings import LONGEST, Bookings
from cleanrl_style.runtime import training

UPDATE, LENGTH = 0.01, 40


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(bookings, "time", clock := Clock())
    return clock


@pytest.fixture
def start(monkeypatch):
    def start(threads, cores):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {*cores})
        return Bookings(threads)

    return start


def updates(runs, clock, seconds=UPDATE):
    """The times at which each run starts an update, as they all go on side by side."""
    ready, begun = [clock.now + 0.003 * i for i in range(len(runs))], [[] for _ in runs]
    end = clock.now + LENGTH
    while min(ready) < end:
        index = int(np.argmin(ready))
        clock.now = ready[index]
        runs[index].wait_for_turn()
        begun[index].append(clock.now)
        ready[index] = clock.now + seconds
    return begun


@pytest.mark.parametrize(
    ("runs", "shares"),
    [
        ([(2, [0, 1])], [1]),
        ([(2, [0, 1])] * 2, [1 / 2] * 2),
        ([(2, [0, 1])] * 5, [1 / 5] * 5),
        ([(2, range(4))] * 2, [1, 1]),
        ([(2, range(4))] * 3, [2 / 3] * 3),
        ([(2, range(6)), (4, range(6))], [1, 1]),
        ([(2, [0, 1]), (2, [70, 71]), (2, [70, 71])], [1, 1 / 2, 1 / 2]),
        ([(4, [0, 1])], [1]),
    ],
)
def test_each_run_gets_its_share(runs, shares, start, clock):
    begun = updates([start(*run) for run in runs], clock)
    assert [len(times) * UPDATE / LENGTH for times in begun] == pytest.approx(shares, rel=0.08)


@pytest.mark.parametrize("seconds", [0.003, 0.07, 0.6])
def test_updates_on_the_same_cores_never_overlap(seconds, start, clock):
    begun = updates([start(2, [0, 1]) for _ in range(3)], clock, seconds)
    assert np.diff(np.sort(np.concatenate(begun))).min() > 0.999 * seconds


def test_a_stopped_run_costs_another_one_turn(start, clock):
    start(2, [0, 1]).wait_for_turn()
    (begun,) = updates([start(2, [0, 1])], clock)
    assert begun[0] == 1000 + LONGEST and np.diff(begun).max() < 1.001 * UPDATE


@pytest.mark.parametrize("content", [b"cut", np.array([1e9, np.nan]).tobytes(), None])
def test_a_damaged_old_or_unusable_file_holds_up_nothing(content, start, clock):
    run = start(2, [0, 1])
    Path("mine").write_text("kept")
    run._path.write_bytes(content) if content else run._path.symlink_to("mine")
    run.wait_for_turn()
    assert clock.now == 1000 and Path("mine").read_text() == "kept"


@pytest.mark.parametrize(
    ("flags", "threads", "dtype", "waits"),
    [
        (TINY_ATARI, 2, torch.bfloat16, True),
        (TINY_ATARI, 2, torch.float32, False),
        (TINY_ATARI, 1, torch.bfloat16, False),
        (TINY, 2, torch.bfloat16, False),
    ],
)
def test_only_bfloat16_convolutions_on_several_threads_wait(
    flags, threads, dtype, waits, clock, monkeypatch
):
    monkeypatch.setattr(training, "compute_dtype", lambda *_: dtype)
    Bookings(os.cpu_count()).wait_for_turn()
    train("dqn_atari", **flags | {"num_threads": threads, "total_timesteps": 160})
    assert clock.now == 1000 + LONGEST * waits
