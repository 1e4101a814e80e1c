"""The choices and checks that come before a run's first step."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import RunArgs
from cleanrl_style.compute.cuda_graphs import Graphed
from cleanrl_style.compute.device import suitable_threads
from cleanrl_style.compute.hardware import claim_memory, cores
from cleanrl_style.replay import Layout, Replay
from cleanrl_style.runtime.folder import RunFolder, read_json
from cleanrl_style.runtime.progress import say
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import has_images

WORKING_MEMORY = 400_000_000  # activations, checkpoints and evaluation, beside the replay buffer
GPU_WORKING_MEMORY = 2_000_000_000


def new_run_dir(args: RunArgs) -> Path:
    name = "__".join([args.env_id, args.exp_name, str(args.seed)])
    stem, second = re.sub(r"[^\w.-]", "-", name)[:200], int(time.time())
    while True:  # the same command may start twice within a second
        path = Path("runs", f"{stem}__{second}")
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            second += 1
        except OSError as error:
            raise UserError(f"cannot make {path}: {error.strerror}. Choose a --run-dir") from None


def stored_config(folder: RunFolder) -> dict[str, Any] | None:
    if folder.config.exists():
        return folder.read_config()
    for path in (folder.metrics, folder.model, folder.checkpoint, folder.result):
        if path.exists():
            raise UserError(f"{folder.path} has a {path.name} but no config.json: choose another")
    return None


def fit_to_machine(args: RunArgs, stored: dict[str, Any] | None, device: torch.device) -> None:
    """Settle what was left to the machine. A resumed run keeps its choices, for the same bits."""
    settle_num_envs(args, stored)
    torch.set_num_threads(args.num_threads or threads_for(args, stored, device))


def settle_num_envs(args: RunArgs, stored: dict[str, Any] | None) -> None:
    if not args.num_envs:
        suitable = 64 if cores() >= 16 else 32 if cores() >= 8 else 16
        args.num_envs = stored["args"]["num_envs"] if stored else suitable
    if args.buffer_size < args.num_envs:
        raise UserError(
            f"--buffer-size {args.buffer_size} cannot hold one step of --num-envs {args.num_envs}"
        )


def threads_for(args: RunArgs, stored: dict[str, Any] | None, device: torch.device) -> int:
    threads = suitable_threads(args, has_images(args.task), device)
    if stored and not stored["hardware"]["gpu"] and stored["hardware"]["threads"] <= cores():
        threads = stored["hardware"]["threads"]
    return threads


def fits_on_gpu(replay_bytes: int, free: int) -> bool:
    """A buffer that does not fit stays on the host."""
    return replay_bytes + GPU_WORKING_MEMORY <= free


def make_replay(
    args: RunArgs,
    envs: Envs,
    agent: BaseAgent,
    device: torch.device,
    kind: Callable[..., Replay] = Replay,
) -> Replay:
    layout = Layout(envs, args.buffer_size, args.n_step, agent.extra_shape)
    if device.type == "cuda" and fits_on_gpu(layout.nbytes, torch.cuda.mem_get_info()[0]):
        replay = kind(envs, layout, args.gamma, device)
        for name in vars(type(replay)).get("graphed", ()) if args.cuda_graphs else ():
            setattr(replay, name, Graphed(getattr(replay, name), device))
        return replay
    check_memory(layout, args.total_timesteps)
    replay = kind(envs, layout, args.gamma, torch.device("cpu"))
    if device.type == "cuda":
        replay.deliver_to(device)
    return replay


def check_memory(layout: Layout, steps: int) -> None:
    filled = layout.nbytes * min(steps, layout.capacity) // layout.capacity
    free = claim_memory(layout, filled) - WORKING_MEMORY
    if layout.nbytes > free:
        fits = max(0, int(0.95 * layout.capacity * free / layout.nbytes) - 20_000) // 1000 * 1000
        raise UserError(
            f"--buffer-size {layout.capacity} needs {layout.nbytes / 1e9:.1f} GB, and "
            f"{max(0, free) / 1e9:.1f} GB is free for it (limits and other runs count). "
            + (f"--buffer-size {fits} fits" if fits else "Free some memory")
        )


def is_finished(folder: RunFolder, args: RunArgs) -> bool:
    if not folder.result.exists():
        return False
    result = read_json(folder.result)
    evaluated = args.eval_episodes in (0, len(result.get("eval_returns", ())))
    return evaluated and result.get("global_step") == args.total_timesteps


def stored_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    if folder.checkpoint.exists():
        return folder.read_checkpoint()
    if folder.model.exists() or folder.result.exists():
        raise UserError(f"{folder.path} has results, but no checkpoint.pt to go on from")
    return None


def announce(args: RunArgs, config: dict[str, Any], stored: dict[str, Any] | None) -> None:
    hardware = config["hardware"]
    where = hardware["gpu"] or f"{hardware['threads']} CPU thread(s)"
    say(f"{args.exp_name} on {args.env_id}, {where}, {hardware['precision']}, in {args.run_dir}")
    if stored and hardware != stored["hardware"]:
        say("The hardware or its settings changed, so bits may differ from an unbroken run's.")
    if args.learning_starts >= args.total_timesteps:
        say(f"No update will be made: --learning-starts is {args.learning_starts:,}.")
