"""How long a run will take, told in its first seconds and long before its first update."""

import inspect
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cleanrl_style.args import RunArgs
from cleanrl_style.compute.device import own_randomness
from cleanrl_style.runtime import agents
from cleanrl_style.runtime.loop import Loop
from cleanrl_style.runtime.progress import Progress, duration, say
from cleanrl_style.runtime.training import Training

WARM_TURNS, TIMED_TURNS, TIMED_UPDATES, PATIENCE_SECONDS = 4, 32, 15, 3
TOLERATED = 1.5  # a forecast that proves wrong by more than this factor is put right


class Forecast:
    """Times a few updates of a throwaway agent, if it can, and later the real turns."""

    def __init__(self, training: Training[Any], loop: Loop) -> None:
        self._training, self._loop = training, loop
        self._turns, self._told = 0, 0.0
        self._updates = training.counters.updates
        self._marks: list[tuple[int, float]] | None = [] if not self._updates else None
        """The step and the time after each turn with updates, until the speed is known."""

    def after_turn(self, progress: Progress) -> None:
        if self._marks is None:
            return
        counters = self._training.counters
        self._turns += 1
        if counters.updates > self._updates:
            if not self._updates:  # the turns before were quicker, and this one may have compiled
                progress.forget_speed(counters.global_step)
            self._updates = counters.updates
            self._marks.append((counters.global_step, counters.seconds))
            self._measure(self._marks)
        elif self._turns == WARM_TURNS:
            self._started = time.monotonic()
        elif self._turns == WARM_TURNS + TIMED_TURNS and not counters.updates:
            self._predict(progress)

    def _predict(self, progress: Progress) -> None:
        args, replay = self._training.args, self._training.replay
        if not (
            replay and isinstance(args, RunArgs) and args.learning_starts < args.total_timesteps
        ):
            return
        if not (_takes_one(self._training.agent.update) and _takes_one(replay.sample)):
            return
        acting = (time.monotonic() - self._started) / (TIMED_TURNS * args.num_envs)
        updating = self._time_updates(lambda: replay.sample(args.batch_size)) / args.train_frequency
        progress.expect(args.learning_starts, updating)
        learning_steps = args.total_timesteps - args.learning_starts
        self._tell(acting * args.total_timesteps + updating * learning_steps)

    def _measure(self, marks: list[tuple[int, float]]) -> None:
        # The first updates are slow, and a graph is captured among them.
        (step_then, then), (step, now) = marks[len(marks) // 2], marks[-1]
        if now - then > PATIENCE_SECONDS / 2:
            left = self._training.args.total_timesteps - step
            seconds, self._marks = now + left * (now - then) / (step - step_then), None
            if not self._told / TOLERATED < seconds < self._told * TOLERATED:
                self._tell(seconds)

    def _tell(self, seconds: float) -> None:
        args, self._told = self._training.args, seconds
        hint = " --preset quick learns in minutes." * (args.preset == "paper" and seconds > 600)
        say(f"{args.total_timesteps:,} steps will take about {duration(seconds)} here.{hint}")

    def _time_updates(self, sample: Callable[[], object]) -> float:
        training, device = self._training, self._training.device
        with own_randomness(training.args.seed, device), self._loop.globals.preserved(device):
            double = agents.build(type(training.agent), training.args, training.envs.inner, device)
            marks = [time.monotonic()]
            while len(marks) <= TIMED_UPDATES and marks[-1] - marks[0] < PATIENCE_SECONDS:
                double.update(sample())
                if device.type == "cuda":
                    torch.cuda.synchronize()
                marks.append(time.monotonic())
        return float(np.median(np.diff(marks))) if len(marks) > 1 else 0.0


def _takes_one(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True
