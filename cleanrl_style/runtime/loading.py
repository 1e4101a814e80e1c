"""Bring a run's agent back from its folder, which is only read. This runs the script's copy."""

from contextlib import closing
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from cleanrl_style.agent import BaseAgent, build
from cleanrl_style.args import RunArgs
from cleanrl_style.runtime.folder import RunFolder, read_tensors
from cleanrl_style.runtime.scripts import load_script
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import make_envs


def import_script(folder: RunFolder, config: dict[str, Any]) -> ModuleType:
    return load_script(folder.path / Path(config["script"]).name, config["import_paths"])


def read_weights(folder: RunFolder) -> dict[str, Any]:
    if folder.model.exists():
        return read_tensors(folder.model)
    if not folder.checkpoint.exists():
        raise UserError(f"{folder.path} has no model yet: its first checkpoint writes one")
    weights: dict[str, Any] = folder.read_checkpoint()["agent"]["model"]  # with --no-save-model
    return weights


def load_agent(
    agent_class: type[BaseAgent], args: RunArgs, weights: dict[str, Any], device: torch.device
) -> BaseAgent:
    with closing(make_envs(args.task, 1, args.seed, actions=args.actions)) as envs:
        agent = build(agent_class, args, envs, device)
    try:
        agent.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(f"the model in {args.run_dir} does not fit its script: {error}") from None
    return agent
