"""Send W&B what it lacks of a run's journal. A tracked run starts this beside itself."""

import argparse
import base64
import io
import json
import math
import os
import shlex
import shutil
import signal
import statistics
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb
from filelock import FileLock
from PIL import Image

from cleanrl_style.runtime.folder import RunFolder, read_json
from cleanrl_style.runtime.signals import STOP_NAMES
from cleanrl_style.tracking import journal

# By default W&B waits 90 s for a network that is down, and for ever at the end.
TIMEOUTS = {"WANDB_INIT_TIMEOUT": "20", "WANDB_FINISH_TIMEOUT": "45"}
# All that W&B does when its server refuses rows for good is to print this.
GAVE_UP = b"Fatal error while uploading data"


class Upload:
    def __init__(self, folder: RunFolder, trainer: int | None, earlier: int) -> None:
        self._folder, self._trainer, self._config = folder, trainer, folder.read_config()
        self._journal = folder.path / journal.FILE
        self._may_have = earlier
        """W&B's steps beyond this many came from elsewhere than the journal."""
        self._end: float = math.inf if trainer else self._journal.stat().st_size
        if trainer:
            threading.Thread(target=self._await_end, daemon=True).start()

    def attempt(self, offline: bool) -> None:
        run = self._start(offline)
        held = 0  # offline, each start logs the whole journal, and `wandb sync` writes from line 0
        for number, line in enumerate(self._lines()):
            if number == 0:  # W&B drops it if it has it, and only then knows its next step
                run.log(self._values(json.loads(line)), step=0, commit=True)
                held = min(run.step, self._may_have) if run.resumed else 0
            elif number >= held:
                run.log(self._values(json.loads(line)))
            self._may_have = max(self._may_have, number + 1)
        latest = Path(run.dir).parent
        self._finish(run)
        for earlier in latest.parent.glob("offline-run-*"):
            if earlier != latest:
                shutil.rmtree(earlier, ignore_errors=True)

    def _await_end(self) -> None:
        os.read(sys.stdin.fileno(), 1)  # the run closes the pipe, however it ends
        self._end = self._journal.stat().st_size

    def _lines(self) -> Iterator[bytes]:
        with self._journal.open("rb") as file:
            while (at := file.tell()) < (end := self._end):
                if (line := file.readline()).endswith(b"\n"):
                    yield line
                elif end < math.inf:
                    return
                else:
                    file.seek(at)
                    time.sleep(0.1)

    def _start(self, offline: bool) -> wandb.Run:
        config, args, path = self._config, self._config["args"], self._folder.path
        run = wandb.init(
            project=args["wandb_project_name"],
            entity=args["wandb_entity"],
            group=args["wandb_group"],
            id=config["run_id"],
            mode="offline" if offline else None,
            resume=None if offline else "allow",
            name=_shorten(os.fsencode(path.name).decode(errors="replace")),
            config=args | {key: config[key] for key in ("versions", "git_commit", "hardware")},
            dir=path,
            settings={
                "program": config["script"],
                "x_stats_pid": self._trainer or os.getpid(),
                "stop_fn": lambda: tell(journal.STOP),  # for the Stop button on the run's page
                "console": "off",
                "quiet": True,
                "finish_timeout_raises": True,
            },
        )
        if offline:
            where = shlex.quote(str(path / "wandb"))
            tell(f"To upload the offline W&B log: wandb login && wandb sync {where}")
        elif not run.disabled:
            tell(f"W&B: {run.url}")
        # Rows share steps of training, and W&B's own step cannot be shared.
        run.define_metric("global_step")
        run.define_metric("*", step_metric="global_step")
        return run

    def _values(self, entry: journal.Entry) -> dict[str, Any]:
        values: dict[str, Any] = entry["row"]
        match entry.get("media"):
            case name, "image", png:
                values[name] = wandb.Image(Image.open(io.BytesIO(base64.b64decode(png))))
            case name, "histogram", histogram:
                values[name] = wandb.Histogram(np_histogram=histogram)
            case name, "video", path if (self._folder.path / path).exists():
                values[name] = wandb.Video(str(self._folder.path / path), format="mp4")
        return values

    def _finish(self, run: wandb.Run) -> None:
        folder = self._folder
        if finished := folder.result.exists():
            if scores := read_json(folder.result).get("eval_returns"):
                run.summary["eval/mean_return"] = statistics.fmean(scores)
            # All that `cleanrl-style evaluate` needs.
            script, modules = folder.path / self._config["script"], folder.path / "modules"
            for path in (folder.model, folder.config, folder.result, script, *modules.rglob("*")):
                if path.is_file() and path.suffix != ".pyc":
                    copy = run.dir / path.relative_to(folder.path)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    run.save(shutil.copy(path, copy), base_path=run.dir, policy="now", glob=False)
        run.finish(exit_code=0 if finished else 1)


def _shorten(name: str) -> str:
    """A sweep's long names differ at their ends."""
    return name if len(name) <= journal.NAME_LENGTH else f"{name[:90]}...{name[-35:]}"


def tell(message: str) -> None:
    with suppress(OSError):  # the run may have been killed
        os.write(sys.stdout.fileno(), os.fsencode(message) + b"\n")


def upload_somewhere(upload: Upload, log: Path) -> bool:
    """Online, then again if W&B's own service died, and at worst offline."""
    offline = wandb.setup().settings.mode in ("offline", "dryrun")
    for last in (False, False, True):
        logged = log.stat().st_size
        try:
            upload.attempt(offline or last)
            if GAVE_UP in log.read_bytes()[logged:]:
                raise wandb.errors.CommError("the server refused some rows")
            return True
        except Exception as error:
            traceback.print_exc()
            cause = str(error).partition("\n")[0] or type(error).__name__
            refused = wandb.errors.CommError | wandb.errors.UsageError | TimeoutError
            if last:
                tell(f"W&B says: {cause}")
            elif isinstance(error, refused) and not offline:
                tell(f"W&B is logging offline: {cause}")
                offline = True
            with suppress(Exception):
                wandb.teardown(exit_code=1)  # or the failed attempt still holds the id
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=lambda path: Path(path).absolute())
    parser.add_argument("--trainer", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--earlier", type=int, default=sys.maxsize, help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder = RunFolder(options.run_dir)
    if not (folder.path / journal.FILE).exists():
        parser.error(f"{folder.path} holds no run that was given --track")
    if options.trainer:  # a scheduler signals every process of a job, and this one must end last
        for number in signal.Signals:
            if number.name in STOP_NAMES:
                signal.signal(number, signal.SIG_IGN)
    os.environ.update(TIMEOUTS | os.environ)
    upload = Upload(folder, options.trainer, options.earlier)
    log = folder.path / journal.LOG
    # A killed run's relay may still be uploading.
    with FileLock(log.with_name(".lock")), log.open("ab") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
        sys.exit(not upload_somewhere(upload, log))


if __name__ == "__main__":
    main()
