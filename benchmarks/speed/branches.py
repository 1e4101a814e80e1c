"""The GPU's time for one update: in branches, in one line, and compiled by Inductor.

`compute/branches.py` is worth keeping only while it beats the compiled update by a fifth.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, _inductor
from torch.fx.experimental.proxy_tensor import make_fx

from benchmarks import markdown
from cleanrl_style.args import RunArgs
from cleanrl_style.compute import inductor
from cleanrl_style.compute.branches import Branches
from cleanrl_style.compute.cuda_graphs import REHEARSALS
from cleanrl_style.compute.device import select_device
from cleanrl_style.compute.tracing import Trace, aten, run_lines
from cleanrl_style.flags import parse, parse_flags
from cleanrl_style.replay import Batch, Layout, Replay
from cleanrl_style.runtime import agents
from cleanrl_style.runtime.scripts import find_script
from cleanrl_style.sweep.plan import script_module
from cleanrl_style.wrappers.make import make_envs

WORK = ("os_c51_atari --env-id Breakout-v5", "sac_ddm --env-id Swimmer-v5")
STEPS, REPLAYS = 100, 1000

Update = Callable[[], Any]


@dataclass
class Options:
    work: tuple[str, ...] = WORK
    """each a script with uniform replay, and its flags, in quotes"""


def eager_update(work: str) -> tuple[Update, Batch]:
    name, *flags = work.split()
    script = script_module(find_script(name))
    args: RunArgs = parse(script.Args, [*flags, "--no-cuda-graphs"])
    device, envs = select_device(args), make_envs(args.task, 1, args.seed, actions=args.actions)
    agent = agents.build(script.Agent, args, envs, device)
    replay = Replay(envs, Layout(envs, STEPS, args.n_step, agent.extra_shape), args.gamma, device)
    generator = np.random.default_rng(args.seed)
    for _ in range(STEPS):
        policy = torch.rand(1, *agent.extra_shape).softmax(-1)
        replay.add(envs.step(envs.actions.random(generator, 1)), policy)
    batch = Batch(*map(Tensor.clone, replay.sample(args.batch_size)))
    return partial(agent.update, batch), batch


@torch.no_grad()
def compiled(trace: Trace) -> Update:
    inputs: list[Any] = [x.detach() for x in trace.inputs.values()]
    plain_adam: dict[Any, Any] = {aten._fused_adam_.tensor_lr: inductor._adam}
    graph = make_fx(lambda *x: run_lines(trace, x, plain_adam), tracing_mode="fake")(*inputs)
    return partial(_inductor.compile(graph, inputs, options={"fallback_random": True}), *inputs)


def microseconds(update: Update, order: Callable[[], AbstractContextManager[Any]]) -> float:
    for _ in range(REHEARSALS):
        update()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(priority=-1)), order():
        update()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(REPLAYS):
        graph.replay()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - started) / REPLAYS


def row(work: str) -> list[str]:
    update, batch = eager_update(work)
    with torch.autograd.set_multithreading_enabled(False):
        times = [microseconds(update, Branches), microseconds(update, nullcontext)]
        trace = Trace(update, batch)
    if trace.obstacle:
        raise SystemExit(f"{work} cannot be compiled: {trace.obstacle}")
    times.append(microseconds(compiled(trace), nullcontext))
    return [f"`{work}`", *(f"{each:,.0f}" for each in times)]


if __name__ == "__main__":
    options = parse_flags(Options, description=__doc__)
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU here")
    print(markdown.table(["Microseconds", "Branches", "Line", "Compiled"], map(row, options.work)))
