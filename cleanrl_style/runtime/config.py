"""config.json: what made a run, and whether a command may continue it."""

import os
import platform
import shutil
import subprocess
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cleanrl_style.args import BaseArgs, flag
from cleanrl_style.compute.device import compute_dtype
from cleanrl_style.compute.hardware import cores, cpu_name
from cleanrl_style.runtime import settings
from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.folder import FORMAT_VERSION
from cleanrl_style.wrappers.errors import UserError

PACKAGES = ("cleanrl-style", "torch", "envpool", "gymnasium", "numpy")


def describe_run(
    args: BaseArgs, code: Code, device: torch.device, stored: dict[str, Any] | None, run_id: str
) -> dict[str, Any]:
    """A resumed run keeps its id, and lists each earlier set-up that differs from this one."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    setup = {
        "versions": versions | {"torch": str(torch.__version__)},  # which names its CUDA build
        "git_commit": _git_commit(code.script.parent),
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
    typed = {*settings.given_names(args)} - {*settings.operational_names(type(args))}
    given = sorted(typed - {"num_envs"} if args.left_out.get("num_envs") == 0 else typed)
    return {
        "format_version": FORMAT_VERSION,
        "run_id": run_id,
        "script": code.script.name,
        "modules": {name: str(module.origin) for name, module in sorted(code.modules.items())},
        "protocol": args.protocol,
        "args": settings.as_json(args),
        "operational_args": settings.operational_names(type(args)),
        "given": stored.get("given") if stored else given,
        "import_paths": code.import_paths,
        **setup,
        "earlier_setups": earlier,
        "earlier_totals": totals,
        "initial_weights": stored.get("initial_weights") if stored else None,
        "inexact_resumes": [*stored.get("inexact_resumes", ())] if stored else [],
    }


def check_same_run(stored: dict[str, Any], args: BaseArgs, script: Path) -> None:
    changes = []
    if stored["script"] != script.name:
        changes.append(f"the script was {stored['script']} and is now {script.name}")
    # A flag that the run did not have yet was, in effect, at its default.
    earlier = {
        **settings.stored_form(settings.plain_defaults(type(args))),
        **settings.stored_args(stored),
    }
    free = settings.operational_names(type(args))
    for name, value in settings.as_json(args).items():
        before = earlier.get(name, value)
        # Against the first total, so that a mistyped extension can be put right.
        extends = name == "total_timesteps" and value >= [*stored["earlier_totals"], before][0]
        is_new = name not in stored["args"] and name in args.left_out
        if value != before and name not in free and not (extends or is_new):
            changes.append(f"{flag(name)} was {before} and is now {value}")
    if changes:
        raise UserError(
            f"{args.run_dir} holds another run: {'; '.join(changes)}. "
            "Leave those out to resume it, or choose another --run-dir"
        )


def new_run_id() -> str:
    """A W&B sweep names its runs itself, and a later resume must go on under that name."""
    given = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
    return given or uuid.uuid4().hex[:12]


def _git_commit(folder: Path) -> str | None:
    if not (shutil.which("git") and folder.is_dir()):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return (
        subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip() or None
    )
