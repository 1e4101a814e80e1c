"""Copy a run's log to Weights & Biases and TensorBoard."""

import base64
import io
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleanrl_style.args import BaseArgs, flag
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.metrics import Rows
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.wrappers.errors import UserError

RELAY = [sys.executable, "-P", "-m", "cleanrl_style.tracking.wandb_relay"]
FINISH_SECONDS = 90.0
STOP_SECONDS = 5.0  # `docker stop` allows 10, and the checkpoint comes first
NAME_LENGTH, NOT_IN_NAMES = 128, "/\\#?%:"
HISTOGRAM_BINS = 64


def check_tracking(args: BaseArgs) -> None:
    """Refuse at the start what W&B would refuse in its own process, or on its server."""
    for name in ("wandb_project_name", "wandb_entity", "wandb_group") if args.track else ():
        value = getattr(args, name) or ""
        if len(value) > NAME_LENGTH:
            raise UserError(f"{flag(name)} has more than W&B's {NAME_LENGTH} characters")
        if name != "wandb_group" and {*value} & {*NOT_IN_NAMES}:
            raise UserError(
                f"{flag(name)} {value!r}: W&B allows none of {' '.join(NOT_IN_NAMES)} in it. "
                "For a team's project, give --wandb-entity TEAM --wandb-project-name PROJECT"
            )
    if args.tensorboard and not find_spec("tensorboard"):
        raise UserError("--tensorboard needs an optional package: pip install tensorboard")


class Tracker:
    """Made once metrics.jsonl holds a resumed run's rows, so that both can catch up with it."""

    def __init__(self, args: BaseArgs, folder: RunFolder, stop: StopRequest) -> None:
        self._board = self._relay = None
        lines = folder.metrics.read_bytes().splitlines() if args.track or args.tensorboard else []
        if args.tensorboard:
            from cleanrl_style.tracking.tensorboard import Board

            self._board = Board(folder.path / "tensorboard")
        if args.track:
            self._relay = Relay(folder, stop)
        self.log([json.loads(line) for line in lines], earlier=True)

    def log(self, rows: Rows, earlier: bool = False) -> None:
        if self._board:
            self._board.write(rows)
        if self._relay:
            self._relay.send({"earlier" if earlier else "rows": rows})

    def log_video(self, step: int, path: Path) -> None:
        if self._relay:
            self._relay.send({"video": str(path.absolute()), "global_step": step})

    def log_image(self, step: int, name: str, image: NDArray[np.uint8]) -> None:
        if not (self._board or self._relay):
            return
        from PIL import Image

        Image.fromarray(image).save(png := io.BytesIO(), format="png")
        if self._board:
            self._board.write_image(step, name, png.getvalue(), image.shape)
        if self._relay:
            text = base64.b64encode(png.getvalue()).decode()
            self._relay.send({"image": text, "name": name, "global_step": step})

    def log_histogram(self, step: int, name: str, values: NDArray[np.floating]) -> None:
        if not (self._board or self._relay):
            return
        finite = values[np.isfinite(values)].astype(np.float64)
        counts, edges = (part.tolist() for part in np.histogram(finite, HISTOGRAM_BINS))
        if self._board:
            self._board.write_histogram(step, name, counts, edges)
        if self._relay:
            self._relay.send({"histogram": [counts, edges], "name": name, "global_step": step})

    def close(self) -> None:
        if self._relay:
            self._relay.close()
        if self._board:
            self._board.close()


class Relay:
    """W&B runs in a process of its own, behind a pipe that never blocks.

    In this one it could raise, wait for ever, send signals and draw from the global generators.
    """

    def __init__(self, folder: RunFolder, stop: StopRequest) -> None:
        self._folder, self._stop, self._backlog = folder, stop, bytearray()
        self._process = subprocess.Popen(
            [*RELAY, folder.path.absolute()],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the run's to answer
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)

    def send(self, message: dict[str, Any]) -> None:
        if not self._pipe.closed:
            self._backlog += json.dumps(message).encode() + b"\n"
            self._flush()

    def close(self) -> None:
        deadline = time.monotonic() + FINISH_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._stop.signal:
                deadline = min(deadline, time.monotonic() + STOP_SECONDS)
            if self._backlog:
                self._flush()
            else:
                self._pipe.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.02)
        if self._process.poll() is None:
            self._process.kill()  # W&B's own service ends with it
            self._process.wait()
            say(f"W&B did not finish in time. {self._folder.metrics} has every row.")
        self._pipe.close()

    def _flush(self) -> None:
        try:
            del self._backlog[: os.write(self._pipe.fileno(), self._backlog)]
        except BlockingIOError:
            pass  # the pipe is full, and the next message tries again
        except BrokenPipeError:
            self._backlog.clear()
            self._pipe.close()
            say(f"W&B has failed. The run goes on, and {self._folder.metrics} has every row.")
