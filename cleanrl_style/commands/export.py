"""`cleanrl-style export`: write a run's model as a file that needs PyTorch alone."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from torch import Tensor

from cleanrl_style.args import BaseArgs, Count
from cleanrl_style.export.nature import export_nature_cnn
from cleanrl_style.export.program import export_program
from cleanrl_style.flags import parse_flags
from cleanrl_style.runtime.evaluation import evaluation_envs
from cleanrl_style.runtime.folder import RunFolder, write_bytes
from cleanrl_style.runtime.loading import Policy, Saved
from cleanrl_style.runtime.progress import say
from cleanrl_style.wrappers.errors import UserError

SUFFIXES = {"policy": ".pt2", "nature-cnn": ".pth"}
CHECKED_BATCHES = [1, 2, 125] + [16] * 24  # 512 observations


@dataclasses.dataclass
class Options:
    """Write a file that needs PyTorch alone. This runs the script's copy in the run's folder."""

    run_dir: tyro.conf.Positional[str]
    """a run's folder: finished, stopped or still running"""
    step: Count | None = None
    """export the snapshot of this step; if left out, the latest model"""
    format: Literal["policy", "nature-cnn"] = "policy"
    """a program from observations to actions, or weights for an ordinary Nature CNN"""
    out: str = ""
    """a file or a folder; if left out, the run's folder"""


def main(argv: Sequence[str]) -> None:
    options = parse_flags(Options, argv, prog="cleanrl-style export")
    saved = Saved(options.run_dir, options.step)
    path = _destination(options, saved.folder)
    code, agent_class, args = saved.script()
    args.mixed_precision = False  # where bfloat16 is not native, it is up to 100 times slower
    policy = Policy(code, args, agent_class, saved.model, torch.device("cpu"))
    with code.active():
        batches = _observations(args).split(CHECKED_BATCHES)
        if options.format == "policy":
            about = {
                "exp_name": args.exp_name,
                "env_id": args.env_id,
                "protocol": args.protocol,
                "env_options": args.env_options,
                "step": getattr(saved.model, "step", None),
                "observation_shape": policy.observations.shape,
                "observation_dtype": policy.observations.dtype.name,
            }
            content = export_program(policy.agent, policy.actions, batches, about)
            use = f"torch.export.load(...).module() maps {policy.observations} to actions."
        else:
            content, network = export_nature_cnn(policy.agent, torch.cat(batches))
            use = f"These layers load it, and take pixels / 255:\n{network}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, content)
    except (OSError, UserError) as error:
        raise UserError(f"cannot write {path}: {error.__cause__ or error}") from None
    say(f"Wrote {path}, which agrees with the agent on {sum(CHECKED_BATCHES)} observations.\n{use}")


def _destination(options: Options, folder: RunFolder) -> Path:
    suffix = SUFFIXES[options.format]
    path = RunFolder(options.out).path if options.out else folder.path
    try:
        if path.is_dir() or not path.suffix:
            return path / f"{options.format}{f'-step-{options.step}' * bool(options.step)}{suffix}"
        if path.suffix != suffix and path.exists():
            raise UserError(f"{path} exists, and export replaces only {suffix} files")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    if options.format == "policy" and path.suffix != suffix:
        raise UserError(f"--out must end in {suffix}, as torch.export.load expects")
    return path


def _observations(args: BaseArgs) -> Tensor:
    """Of random play, which leaves the agent as it was loaded."""
    generator, count = np.random.default_rng(args.seed), 4
    with closing(evaluation_envs(args, count)) as envs:
        turns = range(sum(CHECKED_BATCHES) // count)
        seen = [envs.step(envs.actions.random(generator, count)).obs.copy() for _ in turns]
    return torch.from_numpy(np.concatenate(seen))
