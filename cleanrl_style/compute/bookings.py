"""Runs that together have more threads than there are cores take turns on them.

In oneDNN's bfloat16 convolutions, threads wait for each other many times an update, and spin as
they wait. If another run has the core of one of them, each wait lasts as long as its time slice.
"""

import os
import platform
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

UPDATES, SHORTEST, LONGEST = 8, 0.25, 1.0  # a turn holds that many, within these seconds
LONGEST_WAIT = 10.0  # a booking further off than this was made before the machine restarted


class Bookings:
    """A file says until when each core is booked. Bookings lapse, so a stopped run holds up none.

    It needs no lock: two that write at once only overlap for one turn.
    """

    def __init__(self, threads: int) -> None:
        self._threads, self._cores = threads, np.array([*os.sched_getaffinity(0)])
        name = f"cleanrl-style-cores-{os.getuid()}-{platform.node()}"  # nodes may share the folder
        self._path = Path(tempfile.gettempdir(), name)
        self._end = self._last_call = 0.0

    def wait_for_turn(self) -> None:
        """Call before each update."""
        now = time.monotonic()
        update = now - self._last_call
        if now + update > self._end:
            with suppress(OSError):  # a full or read-only /tmp need not stop a run
                start = self._book(now, min(max(SHORTEST, UPDATES * update), LONGEST))
                time.sleep(start - now)
        self._last_call = time.monotonic()

    def _book(self, now: float, seconds: float) -> float:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with os.fdopen(descriptor, "r+b") as file:
            ends = np.zeros(self._cores.max() + 1)
            file.readinto(ends.data)
            ends[(ends == self._end) | ~(ends < now + LONGEST_WAIT)] = 0
            soonest = self._cores[ends[self._cores].argsort()[: self._threads]]
            start = max(now, float(ends[soonest].max()))
            ends[soonest] = self._end = start + seconds
            file.seek(0)
            file.write(ends.data)
        return start
