"""A running checksum of a run's turns, which tells whether playback repeats them."""

import zlib
from typing import Any

from numpy.typing import NDArray

DIGEST_TURNS = 256  # playback is checked, and can begin, once in this many turns


class Digest:
    def __init__(self, value: int = 0) -> None:
        self._value = value
        self.marks: list[int] = []
        """Its value at each multiple of DIGEST_TURNS."""
        self._waiting: list[bytes] = []

    def add(self, turns: int, *parts: NDArray[Any]) -> None:
        """Of the turn that makes `turns` so far. They are copied now, and summed by `settle`."""
        self.settle()
        self._waiting = [part.tobytes() for part in parts]
        if turns % DIGEST_TURNS == 0:
            self.marks.append(self.value)

    def settle(self) -> None:
        """For a moment when nothing waits on this thread."""
        for content in self._waiting:
            self._value = zlib.crc32(content, self._value)
        self._waiting = []

    @property
    def value(self) -> int:
        self.settle()
        return self._value

    def skip_to(self, marks: list[int], turn: int) -> None:
        self.marks, self._waiting = marks[: turn // DIGEST_TURNS], []
        self._value = self.marks[-1]
