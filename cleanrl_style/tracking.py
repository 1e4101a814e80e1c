"""Send a run's rows to Weights & Biases."""

from typing import Any

from cleanrl_style.args import RunArgs
from cleanrl_style.folder import RunFolder


class Tracker:
    def __init__(self, args: RunArgs, config: dict[str, Any], folder: RunFolder) -> None:
        self._run = None
        if args.track:
            import wandb

            self._run = wandb.init(
                project=args.wandb_project_name,
                entity=args.wandb_entity,
                id=config["run_id"],
                resume="allow",
                name=folder.path.name,
                config=config["args"],
                dir=folder.path,
            )
            self._run.define_metric("*", step_metric="global_step")

    def log(self, rows: list[dict[str, float]]) -> None:
        if self._run:
            for row in rows:
                self._run.log(row)

    def close(self) -> None:
        if self._run:
            self._run.finish()
