"""The process that talks to Weights & Biases. A run writes it one JSON message a line."""

import base64
import io
import json
import os
import shlex
import shutil
import signal
import statistics
import sys
from collections.abc import Iterable
from typing import Any

import wandb
from PIL import Image

from cleanrl_style.runtime.folder import RunFolder, read_json

# By default W&B waits 90 s for a network that is down, and for ever at the end.
TIMEOUTS = {"WANDB_INIT_TIMEOUT": "20", "WANDB_FINISH_TIMEOUT": "45"}


def start(folder: RunFolder, config: dict[str, Any]) -> wandb.Run:
    args, trainer = config["args"], os.getppid()

    def stop_training() -> None:
        if os.getppid() == trainer:
            os.kill(trainer, signal.SIGTERM)

    options: dict[str, Any] = {
        "project": args["wandb_project_name"],
        "entity": args["wandb_entity"],
        "group": args["wandb_group"],
        "id": config["run_id"],
        "resume": "allow",
        "name": folder.path.name,
        "config": args | {key: config[key] for key in ("versions", "git_commit", "hardware")},
        "dir": folder.path,
        "settings": {
            "program": config["script"],
            "x_stats_pid": trainer,
            "stop_fn": stop_training,  # for the Stop button on the run's page
            "console": "off",
            "quiet": True,
        },
    }
    try:
        return wandb.init(**options)
    except wandb.Error as error:
        print(f"W&B is logging offline: {error}", flush=True)
        wandb.teardown()  # or the failed attempt still holds the id
        return wandb.init(mode="offline", **options)


def relay(run: wandb.Run, folder: RunFolder, messages: Iterable[dict[str, Any]]) -> None:
    # W&B drops a row whose `step=` goes backwards, as it does after a kill. A plain key may.
    run.define_metric("global_step")
    run.define_metric("*", step_metric="global_step")
    # Its size is the count of metrics.jsonl's rows that W&B has been given, and cannot be torn.
    (folder.path / "wandb").mkdir(exist_ok=True)
    with (folder.path / "wandb" / "rows-sent").open("ab", buffering=0) as tally:
        for message in messages:
            rows = message.get("rows", [])
            if "earlier" in message:
                tally.seek(tally.truncate(min(tally.tell(), len(message["earlier"]))))
                rows = message["earlier"][tally.tell() :]
            for row in rows:
                run.log(row)
                tally.write(b".")
            if "video" in message:
                video = wandb.Video(message["video"], format="mp4")
                run.log({"global_step": message["global_step"], "videos": video})
            if "image" in message:
                image = wandb.Image(Image.open(io.BytesIO(base64.b64decode(message["image"]))))
                run.log({"global_step": message["global_step"], message["name"]: image})
            if "histogram" in message:
                histogram = wandb.Histogram(np_histogram=message["histogram"])
                run.log({"global_step": message["global_step"], message["name"]: histogram})


def finish(run: wandb.Run, folder: RunFolder, config: dict[str, Any]) -> None:
    if finished := folder.result.exists():
        if scores := read_json(folder.result)["eval_returns"]:
            run.summary["eval/mean_return"] = statistics.fmean(scores)
        # All that `cleanrl-style evaluate` needs.
        for path in (folder.model, folder.config, folder.result, folder.path / config["script"]):
            if path.exists():
                run.save(shutil.copy(path, run.dir), base_path=run.dir, policy="now", glob=False)
    run.finish(exit_code=0 if finished else 1)


def main(path: str) -> None:
    # A scheduler signals every process of a job. This one ends when the run closes the pipe.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.environ.update(TIMEOUTS | os.environ)
    folder = RunFolder(path)
    config = folder.read_config()
    run = start(folder, config)
    if run.offline:
        where = shlex.quote(str(folder.path / "wandb"))
        print(f"To upload the offline W&B log: wandb login && wandb sync {where}", flush=True)
    # A killed run may leave half a line.
    relay(run, folder, (json.loads(line) for line in sys.stdin if line.endswith("\n")))
    finish(run, folder, config)


if __name__ == "__main__":
    main(sys.argv[1])
