"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque

from tqdm import tqdm

BAR_SECONDS, LINE_SECONDS = 0.5, 15.0


class Progress:
    def __init__(self, label: str, total: int, start: int = 0) -> None:
        self._label, self._total = label, total
        self.scores: deque[float] = deque(maxlen=20)
        self.expect(0, 0.0)
        self._marks = deque([(time.monotonic(), start)], maxlen=20)
        self._bar = tqdm(
            desc=label,
            total=total,
            initial=start,
            disable=None,
            dynamic_ncols=True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}",
        )
        self._period = LINE_SECONDS if self._bar.disable else BAR_SECONDS

    def expect(self, learning_starts: int, update_seconds_per_step: float) -> None:
        """Until updates begin, the speed so far says little of the time left."""
        self._learning_starts, self._update_seconds = learning_starts, update_seconds_per_step

    def forget_speed(self, step: int) -> None:
        self._marks.clear()
        self._marks.append((time.monotonic(), step))

    def show(self, step: int, force: bool = False) -> None:
        now = time.monotonic()
        if now - self._marks[-1][0] < self._period and not force:
            return
        since, steps_then = self._marks[0]
        speed = (step - steps_then) / (now - since or 1e-9)
        self._marks.append((now, step))
        status = f"{speed:,.0f} steps/s"
        if speed > 0:
            left = (self._total - step) / speed
            if step <= self._learning_starts:
                left += max(0, self._total - self._learning_starts) * self._update_seconds
            status += f", {duration(left)} left"
        if self.scores:
            status = f"return {sum(self.scores) / len(self.scores):.1f}, {status}"
        if self._bar.disable:
            say(f"{self._label} {step:,}/{self._total:,}, {status}")
        else:
            self._bar.n = step
            self._bar.set_postfix_str(status)

    def close(self) -> None:
        self._bar.close()


class Heartbeat:
    """When to print a line about work whose length is not known."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def is_due(self) -> bool:
        if is_due := time.monotonic() - self._last > LINE_SECONDS:
            self._last = time.monotonic()
        return is_due


def say(message: str) -> None:
    """Print a line, above the bar if there is one."""
    tqdm.write(message)
    sys.stdout.flush()


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
