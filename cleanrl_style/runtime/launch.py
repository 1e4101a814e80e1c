"""The choices and checks that come before a run's first step."""

import math
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import BaseArgs, RunArgs
from cleanrl_style.compute.cuda_graphs import Graphed
from cleanrl_style.compute.device import suitable_threads
from cleanrl_style.compute.hardware import claim_memory, cores, free_memory
from cleanrl_style.replay import Layout, Replay
from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.settings import given_names
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import has_images

WORKING_MEMORY = 400_000_000  # activations, checkpoints and evaluation, beside the replay buffer
GPU_WORKING_MEMORY = 2_000_000_000
FEWEST_COMPILED_UPDATES = 20_000  # each saves a millisecond or more
STEPS_PER_UPDATE_WITHOUT_REPLAY = 64  # a guess
BATCH_COPIES = 8  # the least that an update holds of its observations, as activations and the like


_runs: WeakKeyDictionary[object, threading.Thread] = WeakKeyDictionary()


def new_run_dir(args: BaseArgs) -> Path:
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


def claim_process(run: object) -> None:
    """Two runs at once would draw from the same generators, and neither would repeat."""
    for other, thread in [*_runs.items()]:
        if other is not run and thread.is_alive() and thread is not threading.current_thread():
            raise UserError(
                "another thread is training. Use cleanrl_style.train, whose calls take turns, "
                "or a sweep, whose runs have processes of their own"
            )
    _runs[run] = threading.current_thread()


def release_process(run: object) -> None:
    _runs.pop(run, None)


def fit_to_machine(args: BaseArgs, stored: dict[str, Any] | None, device: torch.device) -> None:
    """Settle what was left to the machine. A resumed run keeps its choices, for the same bits."""
    settle_num_envs(args, stored)
    if "compile" not in given_names(args):
        chosen = stored["args"].get("compile", False) if stored else repays_compiling(args)
        args.compile = args.left_out["compile"] = args.compile and chosen
    torch.set_num_threads(args.num_threads or threads_for(args, stored, device))


def repays_compiling(args: BaseArgs) -> bool:
    """By the flags alone, so that the same command always gives the same bits."""
    steps, period = args.total_timesteps, STEPS_PER_UPDATE_WITHOUT_REPLAY
    if isinstance(args, RunArgs):
        steps, period = steps - args.learning_starts, args.train_frequency
    return steps // period >= FEWEST_COMPILED_UPDATES


def settle_num_envs(args: BaseArgs, stored: dict[str, Any] | None) -> None:
    if not args.num_envs:
        suitable = 64 if cores() >= 16 else 32 if cores() >= 8 else 16
        args.num_envs = stored["args"]["num_envs"] if stored else suitable
    if isinstance(args, RunArgs) and args.buffer_size < args.num_envs:
        raise UserError(
            f"--buffer-size {args.buffer_size} cannot hold one step of --num-envs {args.num_envs}"
        )


def threads_for(args: BaseArgs, stored: dict[str, Any] | None, device: torch.device) -> int:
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
        replay.uploads.together = args.light_host
        for name in vars(type(replay)).get("graphed", ()) if args.cuda_graphs else ():
            setattr(replay, name, Graphed(getattr(replay, name), device))
        return replay
    check_memory(layout, args.total_timesteps)
    if device.type == "cpu":
        check_batch(args, envs)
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


def check_batch(args: RunArgs, envs: Envs) -> None:
    """The kernel would kill the process at its first update."""
    seen = envs.observations
    needed = args.batch_size * math.prod(seen.shape) * seen.dtype.itemsize * BATCH_COPIES
    if needed > (free := free_memory()):
        raise UserError(
            f"--batch-size {args.batch_size} needs over {needed / 1e9:.1f} GB for an update, "
            f"and {free / 1e9:.1f} GB is free"
        )


def check_finished_code(
    folder: RunFolder, stored: dict[str, Any], args: BaseArgs, code: Code
) -> None:
    """A result is never passed off as that of code which did not make it."""
    same_total = stored["args"]["total_timesteps"] == args.total_timesteps
    if folder.result.exists() and same_total and not code.is_latest(folder):
        raise UserError(
            f"{folder.path} was finished by another version of {code.script.name} or of a module "
            "that it imports. To train this version, choose another --run-dir"
        )


def announce(
    args: BaseArgs,
    agent: BaseAgent,
    envs: Envs,
    config: dict[str, Any],
    stored: dict[str, Any] | None,
) -> None:
    hardware = config["hardware"]
    where = hardware["gpu"] or f"{hardware['threads']} CPU thread(s)"
    has_cnn = any(isinstance(module, torch.nn.Conv2d) for module in agent.modules())
    size = sum(parameter.numel() for parameter in agent.parameters())
    network = f"{'a CNN' if has_cnn else 'an MLP'} of {size:,} weights"
    say(
        f"{args.exp_name} on {args.env_id} ({envs.observations}, {network}), {where}, "
        f"{hardware['precision']}, in {args.run_dir}"
    )
    if stored and (hardware, args.compile) != (
        stored["hardware"],
        stored["args"].get("compile", False),
    ):
        say("The hardware or its settings changed, so bits may differ from an unbroken run's.")
    if isinstance(args, RunArgs):
        needs = {
            "--learning-starts and --train-frequency": args.learning_starts + args.train_frequency,
            "--n-step times --num-envs": args.n_step * args.num_envs + 1,
        }
        if needs[cause := max(needs, key=needs.__getitem__)] > args.total_timesteps:
            say(f"No update will be made: by {cause}, the first needs {needs[cause]:,} steps.")
