"""config.json: what made a run, and whether a command may continue it."""

import dataclasses
import json
import os
import platform
import shutil
import subprocess
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cleanrl_style.args import RunArgs, flag
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.compute.hardware import cores, cpu_name
from cleanrl_style.runtime.folder import FORMAT_VERSION
from cleanrl_style.wrappers.errors import UserError

PACKAGES = ("cleanrl-style", "torch", "envpool", "gymnasium", "numpy")


def describe_run(
    args: RunArgs, script: Path, device: torch.device, stored: dict[str, Any] | None
) -> dict[str, Any]:
    """A resumed run keeps its id, and lists each earlier set-up that differs from this one."""
    setup = {
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
        "git_commit": _git_commit(script.parent),
        "hardware": {
            "cpu": cpu_name(),
            "cores": cores(),
            "gpu": torch.cuda.get_device_name() if device.type == "cuda" else None,
            "threads": torch.get_num_threads(),
            "precision": str(compute_dtype(args, device)).removeprefix("torch."),
        },
    }
    earlier = list(stored["earlier_setups"]) if stored else []
    if stored and (before := {key: stored[key] for key in setup}) != setup:
        earlier.append(before)
    totals = list(stored["earlier_totals"]) if stored else []
    if stored and stored["args"]["total_timesteps"] != args.total_timesteps:
        totals.append(stored["args"]["total_timesteps"])
    return {
        "format_version": FORMAT_VERSION,
        "run_id": stored["run_id"] if stored else _new_run_id(),
        "script": script.name,
        "protocol": args.protocol,
        "args": _as_json(args),
        "operational_args": operational_args(args),
        "import_paths": [str(script.parent), str(Path.cwd())],
        **setup,
        "earlier_setups": earlier,
        "earlier_totals": totals,
    }


def check_same_run(stored: dict[str, Any], args: RunArgs, script: Path) -> None:
    changes = []
    if stored["script"] != script.name:
        changes.append(f"the script was {stored['script']} and is now {script.name}")
    free = operational_args(args)
    for name, value in _as_json(args).items():
        before = stored["args"].get(name, value)
        # Against the first total, so that a mistyped extension can be put right.
        extends = name == "total_timesteps" and value >= [*stored["earlier_totals"], before][0]
        if value != before and name not in free and not extends:
            changes.append(f"{flag(name)} was {before} and is now {value}")
    if changes:
        raise UserError(
            f"{args.run_dir} holds another run: {'; '.join(changes)}. "
            "Repeat its flags to resume it, or choose another --run-dir"
        )


def _new_run_id() -> str:
    """A W&B sweep names its runs itself, and a later resume must go on under that name."""
    given = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
    return given or uuid.uuid4().hex[:12]


def _as_json(args: RunArgs) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(json.dumps(dataclasses.asdict(args), default=str))
    return values


def operational_args(args: RunArgs) -> list[str]:
    # Through the bases, so that a script may give such a flag another default.
    classes = filter(dataclasses.is_dataclass, type(args).__mro__)
    fields = (field for cls in classes for field in dataclasses.fields(cls))
    return sorted({field.name for field in fields if "operational" in field.metadata})


def _git_commit(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return (
        subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip() or None
    )
