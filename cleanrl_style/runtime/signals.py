"""Turn SIGINT and SIGTERM into a request that the run answers between turns."""

import signal
from types import FrameType


class StopRequest:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        stops = (signal.SIGINT, signal.SIGTERM)
        self._earlier = {number: signal.signal(number, self._note) for number in stops}

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = signal.Signals(number)

    def close(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
