"""How long a run will take, told in its first seconds and long before its first update."""

import inspect
import time
from collections.abc import Callable

import torch

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import RunArgs
from cleanrl_style.device import random_state, set_random_state
from cleanrl_style.progress import duration, say
from cleanrl_style.replay import Replay

WARM_TURNS, TIMED_TURNS, TIMED_SECONDS = 4, 32, 0.25


class Forecast:
    """Times the first turns, then a few updates of a throwaway agent."""

    def __init__(self, args: RunArgs, new_agent: Callable[[], BaseAgent], replay: Replay) -> None:
        self._args, self._new_agent, self._replay = args, new_agent, replay
        self.update_seconds_per_step = 0.0

    def after_turn(self, turn: int) -> None:
        args = self._args
        if turn == WARM_TURNS:
            self._started = time.monotonic()
        step = turn * args.num_envs
        if (
            turn != WARM_TURNS + TIMED_TURNS
            or not step <= args.learning_starts < args.total_timesteps
        ):
            return
        acting = (time.monotonic() - self._started) / (TIMED_TURNS * args.num_envs)
        self.update_seconds_per_step = self._time_an_update() / args.train_frequency
        updating = self.update_seconds_per_step * (args.total_timesteps - args.learning_starts)
        seconds = acting * args.total_timesteps + updating
        hint = " --preset quick learns in minutes." * (args.preset == "paper" and seconds > 600)
        say(f"{args.total_timesteps:,} steps will take about {duration(seconds)} here.{hint}")

    def _time_an_update(self) -> float:
        device = self._replay.device
        state = random_state(device)
        update = getattr(self._new_agent(), "update", None)
        marks = [time.monotonic()]
        # A fork's update may want more than a batch. It then gets no estimate.
        if update and len(inspect.signature(update).parameters) == 1 and len(self._replay):
            while len(marks) < 3 or marks[-1] - marks[1] < TIMED_SECONDS:
                update(self._replay.sample(self._args.batch_size))
                if device.type == "cuda":
                    torch.cuda.synchronize()
                marks.append(time.monotonic())
        set_random_state(state, device)
        return (marks[-1] - marks[1]) / (len(marks) - 2) if len(marks) > 2 else 0.0
