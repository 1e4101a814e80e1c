"""Copy a run's log to Weights & Biases and TensorBoard."""

import _thread
import base64
import io
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cleanrl_style.args import BaseArgs, flag
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.metrics import Rows
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.tracking.journal import LOG, NAME_LENGTH, STOP, Journal
from cleanrl_style.wrappers.errors import UserError

RELAY = [sys.executable, "-P", "-m", "cleanrl_style.tracking.wandb_relay"]
FINISH_SECONDS = 180.0
STOP_SECONDS = 5.0  # `docker stop` allows 10, and the checkpoint comes first
NOT_IN_NAMES = "/\\#?%:"
HISTOGRAM_BINS = 64


def check_tracking(args: BaseArgs) -> None:
    """Refuse at the start what would fail later, in W&B's process or on its server."""
    if args.tensorboard and not find_spec("tensorboard"):
        raise UserError("--tensorboard needs an optional package: pip install tensorboard")
    if not args.track:
        return
    for name in ("wandb_project_name", "wandb_entity", "wandb_group"):
        value = getattr(args, name) or ""
        if len(value) > NAME_LENGTH:
            raise UserError(f"{flag(name)} has more than W&B's {NAME_LENGTH} characters")
        if name != "wandb_group" and {*value} & {*NOT_IN_NAMES}:
            raise UserError(
                f"{flag(name)} {value!r}: W&B allows none of {' '.join(NOT_IN_NAMES)} in it. "
                "For a team's project, give --wandb-entity TEAM --wandb-project-name PROJECT"
            )
    import wandb

    for name, value in os.environ.items():
        try:
            if name.startswith("WANDB_"):
                wandb.Settings().update_from_env_vars({name: value})
        except (wandb.Error, ValueError) as error:
            details = getattr(error, "errors", None)  # pydantic's text runs to several lines
            cause = details()[0]["msg"] if details else error
            raise UserError(f"W&B does not accept the variable {name}: {cause}") from None


class Tracker:
    """Made once metrics.jsonl holds a resumed run's rows, so that both can catch up with it."""

    def __init__(self, args: BaseArgs, folder: RunFolder, stop: StopRequest) -> None:
        self._board = self._journal = self._relay = None
        self._folder = folder
        lines = folder.metrics.read_bytes().splitlines() if args.track or args.tensorboard else []
        rows = [json.loads(line) for line in lines]
        if args.tensorboard:
            from cleanrl_style.tracking.tensorboard import Board

            self._board = Board(folder.path / "tensorboard")
        if args.track:
            self._journal = Journal(folder)
        self.log(rows)
        if self._journal:
            self._relay = Relay(folder, stop, self._journal.length)

    def log(self, rows: Rows) -> None:
        if self._board:
            self._board.write(rows)
        if self._journal:
            for row in rows:
                self._journal.add({"row": row})

    def log_video(self, step: int, path: Path) -> None:
        self._log_media(step, "videos", "video", os.path.relpath(path, self._folder.path))

    def log_image(self, step: int, name: str, image: NDArray[np.uint8]) -> None:
        if not (self._board or self._journal):
            return
        from PIL import Image

        Image.fromarray(image).save(png := io.BytesIO(), format="png")
        if self._board:
            self._board.write_image(step, name, png.getvalue(), image.shape)
        self._log_media(step, name, "image", base64.b64encode(png.getvalue()).decode())

    def log_histogram(self, step: int, name: str, values: NDArray[np.floating]) -> None:
        if not (self._board or self._journal):
            return
        finite = values[np.isfinite(values)].astype(np.float64)
        counts, edges = (part.tolist() for part in np.histogram(finite, HISTOGRAM_BINS))
        if self._board:
            self._board.write_histogram(step, name, counts, edges)
        self._log_media(step, name, "histogram", [counts, edges])

    def close(self) -> None:
        if self._board:
            self._board.close()
        if self._journal and self._relay:
            self._journal.close()
            self._relay.close()

    def _log_media(self, step: int, name: str, kind: str, content: object) -> None:
        if self._journal:
            self._journal.add({"row": {"global_step": step}, "media": [name, kind, content]})


class Relay:
    """W&B runs in a process of its own, which follows the journal.

    In this one it could raise, wait for ever, send signals and draw from the global generators.
    """

    def __init__(self, folder: RunFolder, stop: StopRequest, earlier: int) -> None:
        self._path, self._stop, self._closing = folder.path.absolute(), stop, False
        with (self._path / LOG).open("ab") as log:
            self._process = subprocess.Popen(
                [*RELAY, self._path, f"--trainer={os.getpid()}", f"--earlier={earlier}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is the run's to answer
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def close(self) -> None:
        self._closing = True
        assert self._process.stdin
        self._process.stdin.close()
        deadline = time.monotonic() + FINISH_SECONDS
        try:
            while self._process.poll() is None and time.monotonic() < deadline:
                if self._stop.signal:
                    deadline = min(deadline, time.monotonic() + STOP_SECONDS)
                time.sleep(0.02)
        finally:
            self._process.kill()  # W&B's own service ends with it
        status = self._process.wait()
        self._listener.join(0.5)
        if not status:
            return
        send = "python " + shlex.join([*RELAY[2:], str(self._path)])
        if self._stop.signal or sys.exception():
            say(f"W&B may lack the last rows. A resume sends them, and so does: {send}")
        else:
            raise UserError(
                f"the run is finished and saved, but W&B did not get all of its log: "
                f"see {self._path / LOG}. To send it: {send}"
            )

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if (message := line.decode(errors="replace").rstrip()) == STOP:
                    _thread.interrupt_main(signal.SIGTERM)  # a real one would kill on Windows
                else:
                    say(message)
        if not (self._closing or self._stop.signal):
            say("W&B has failed. The run goes on, and keeps its log to be sent later.")
