"""Where the main thread spends a turn, and how fast the environments alone take its actions."""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks import markdown
from benchmarks.speed.timing import script_command
from cleanrl_style.compute.hardware import cores
from cleanrl_style.flags import parse_flags
from cleanrl_style.run import Run
from cleanrl_style.runtime.code import Code
from cleanrl_style.wrappers.make import make_envs

SECONDS, WARM_UPDATES, COUNTED_TURNS = 3, 200, 8
PARTS = {
    "agent": ("act", "update"),
    "envs": ("send", "recv"),
    "replay": ("sample", "set_priorities", "add"),
}
LAUNCHES = ("cudaLaunchKernel", "cuLaunchKernel", "cudaGraphLaunch", "cudaMemcpy", "cudaMemset")

AnyRun = Run[Any, Any]


@dataclass
class Options:
    script: str = "os_c51_atari"
    flags: str = ""
    """for the script, such as --flags=--light-host"""


class Finished(Exception):
    """Leaves the script's loop."""


class Clock:
    graph_state = ()  # so that it keeps no method from its graph

    def __init__(self, method: Callable[..., Any], name: str, spent: dict[str, float]) -> None:
        self.__wrapped__, self.__part, self.__spent = method, name, spent

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        started = time.perf_counter()
        result = self.__wrapped__(*inputs, **named)
        self.__spent[self.__part] += time.perf_counter() - started
        return result


def warm_up(run: AnyRun, turns: Iterator[int]) -> Iterator[int]:
    while run._training.counters.updates < WARM_UPDATES:
        yield next(turns)


def timed_turns(run: AnyRun, turns: Iterator[int], figures: dict[str, str]) -> Iterator[int]:
    spent: dict[str, float] = defaultdict(float)
    parts = [(getattr(run, holder), name) for holder in PARTS for name in PARTS[holder]]
    for holder, name in [*parts, (run, "log")]:
        if hasattr(holder, name):
            setattr(holder, name, Clock(getattr(holder, name), name, spent))
    yield from warm_up(run, turns)
    spent.clear()
    first, started = run.envs.turns, time.perf_counter()
    while (seconds := time.perf_counter() - started) < SECONDS:
        yield next(turns)
    count, spent["the rest"] = run.envs.turns - first, seconds - sum(spent.values())
    figures["Steps/s"] = f"{count * run.args.num_envs / seconds:,.0f}"
    figures["Bare emulation"] = f"{bare_speed(run, first):,.0f}"
    figures["Ms a turn"] = ", ".join(f"{name} {1e3 * s / count:.2f}" for name, s in spent.items())
    if run.device.type == "cuda":
        with torch.profiler.profile() as profile:
            for _ in range(COUNTED_TURNS):
                yield next(turns)
        launches = sum(event.name.startswith(LAUNCHES) for event in profile.events())
        figures["Launches a turn"] = f"{launches / COUNTED_TURNS:.0f}"


def bare_speed(run: AnyRun, first_turn: int) -> float:
    """With the run's own actions, and so with the same resets, which are slow."""
    actions = run.envs.state_dict()["actions"].numpy()
    args = run.args
    made = make_envs(args.task, args.num_envs, args.seed, actions=args.actions, threads=cores())
    with closing(made) as envs:
        for turn, action in enumerate(actions):
            if turn == first_turn:
                started = time.perf_counter()
            envs.step(action)
        return (len(actions) - first_turn) * envs.num_envs / (time.perf_counter() - started)


def measure(script: str, flags: list[str]) -> dict[str, str]:
    steps, figures = Run.steps, dict[str, str]()

    def timed_steps(run: AnyRun) -> Iterator[int]:
        with closing(steps(run)) as turns:  # type: ignore[type-var]
            yield from timed_turns(run, turns, figures)
        raise Finished

    with tempfile.TemporaryDirectory() as folder, suppress(Finished):
        _, *sys.argv = script_command(script, ["--log-frequency=1000", *flags, "--run-dir", folder])
        with mock.patch.object(Run, "steps", timed_steps):
            Code.read(Path(sys.argv[0])).load("__main__")
    return figures


if __name__ == "__main__":
    options = parse_flags(Options, description=__doc__)
    found = measure(options.script, options.flags.split())
    print(markdown.table([*found], [[*found.values()]]))
