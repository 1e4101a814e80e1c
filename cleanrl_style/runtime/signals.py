"""Turn signals, and output that nobody reads any more, into a request to stop between turns."""

import errno
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, TextIO

# Each of these would end the process. A platform has only some of them.
STOP_NAMES = {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK"}
SIGPIPE = 13
# Wrappers such as `uv run` and `timeout` may deliver one Ctrl-C twice.
ONE_PRESS_SECONDS = 0.25


class StopRequest:
    """Only the main thread can hear signals. In another, the last periodic checkpoint counts."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._earlier: dict[int, Any] = {}
        self._streams = sys.stdout, sys.stderr
        if threading.current_thread() is not threading.main_thread():
            return
        sys.stdout, sys.stderr = (_Output(stream, self._note) for stream in self._streams)
        for number in signal.Signals:
            # What nohup ignores, or a fork handles itself, is left so.
            is_free = number.name in STOP_NAMES and signal.getsignal(number) == signal.SIG_DFL
            if is_free or number in (signal.SIGINT, signal.SIGTERM):
                self._earlier[number] = signal.signal(number, self._note)

    def exit(self) -> NoReturn:
        """End as the signal would have. A notebook survives Ctrl-C."""
        assert self.signal
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt("stopped")
        raise SystemExit(128 + self.signal)

    def close(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self._earlier:
            sys.stdout, sys.stderr = self._streams

    def _note(self, number: int, _: FrameType | None = None) -> None:
        if not self.signal:
            self.signal, self._noted_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._noted_at > ONE_PRESS_SECONDS:
            raise KeyboardInterrupt


class _Output:
    """A stream whose loss does not break a turn off half-way, even in a fork's own `print`."""

    def __init__(self, stream: TextIO, note: Callable[[int], None]) -> None:
        self._stream, self._note = stream, note

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._survive(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._survive(self._stream.flush)

    def _survive(self, call: Callable[..., object], *text: str) -> None:
        try:
            call(*text)
        except OSError as error:
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if error.errno == errno.EPIPE:  # a closed terminal sends its own signal
                self._note(SIGPIPE)
