"""How long a run will take, told in its first seconds and long before its first update."""

import inspect
import time
from collections.abc import Callable

import numpy as np
import torch

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import RunArgs
from cleanrl_style.compute.device import random_state, set_random_state
from cleanrl_style.replay import Replay
from cleanrl_style.runtime.progress import duration, say

WARM_TURNS, TIMED_TURNS, TIMED_UPDATES, PATIENCE_SECONDS = 4, 32, 15, 3


class Forecast:
    """Times the first turns, then a few updates of a throwaway agent."""

    def __init__(
        self,
        args: RunArgs,
        new_agent: Callable[[], BaseAgent],
        replay: Replay,
        device: torch.device,
    ) -> None:
        self._args, self._new_agent, self._replay = args, new_agent, replay
        self._device, self._turns = device, 0
        self.update_seconds_per_step = 0.0

    def after_turn(self, step: int) -> None:
        args = self._args
        self._turns += 1
        if self._turns == WARM_TURNS:
            self._started = time.monotonic()
        before_learning = step <= args.learning_starts < args.total_timesteps
        if self._turns != WARM_TURNS + TIMED_TURNS or not before_learning:
            return
        acting = (time.monotonic() - self._started) / (TIMED_TURNS * args.num_envs)
        self.update_seconds_per_step = self._time_an_update() / args.train_frequency
        updating = self.update_seconds_per_step * (args.total_timesteps - args.learning_starts)
        seconds = acting * args.total_timesteps + updating
        hint = " --preset quick learns in minutes." * (args.preset == "paper" and seconds > 600)
        say(f"{args.total_timesteps:,} steps will take about {duration(seconds)} here.{hint}")

    def _time_an_update(self) -> float:
        device = self._device
        state = random_state(device)
        update = getattr(self._new_agent(), "update", None)
        marks = [time.monotonic()]
        # A fork's update may want more than a batch. It then gets no estimate.
        if update and len(inspect.signature(update).parameters) == 1 and len(self._replay):
            while len(marks) <= TIMED_UPDATES and marks[-1] - marks[0] < PATIENCE_SECONDS:
                update(self._replay.sample(self._args.batch_size))
                if device.type == "cuda":
                    torch.cuda.synchronize()
                marks.append(time.monotonic())
        set_random_state(state, device)
        return float(np.median(np.diff(marks))) if len(marks) > 1 else 0.0
