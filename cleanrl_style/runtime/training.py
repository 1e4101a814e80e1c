"""The parts of a run, built and checked before anything is written."""

import dataclasses
from collections.abc import Callable
from typing import Generic

import psutil
import torch

from cleanrl_style.agent import AgentT
from cleanrl_style.args import BaseArgs, RunArgs
from cleanrl_style.compute.bookings import Bookings
from cleanrl_style.compute.compiled import Compiled
from cleanrl_style.compute.device import compute_dtype, seed_everything, select_device
from cleanrl_style.compute.hardware import cores
from cleanrl_style.replay import Replay
from cleanrl_style.runtime import agents, launch, settings
from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.config import check_same_run
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.playback import RecordedEnvs, Transform
from cleanrl_style.runtime.state import State
from cleanrl_style.tracking.tracker import check_tracking
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import make_envs


@dataclasses.dataclass
class Counters:
    global_step: int = 0
    learning_steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    evaluated_step: int = 0
    """Of the last evaluation during training."""
    left_total: int = 0
    """The --total-timesteps under which the script left its loop early, if it did."""


class Training(Generic[AgentT]):
    def __init__(
        self,
        args: BaseArgs,
        code: Code,
        agent_class: type[AgentT],
        replay: Callable[..., Replay] | None,
        transform: Transform | None,
    ) -> None:
        settings.confirm(args)
        self.args, self.code, self.counters = args, code, Counters()
        args.exp_name = args.exp_name or code.script.stem
        if args.eval_frequency and not args.eval_episodes:
            raise UserError("--eval-frequency needs --eval-episodes of 1 or more")
        check_tracking(args)
        self.device = device = select_device(args)
        stored = RunFolder(args.run_dir).stored_config() if args.run_dir else None
        launch.fit_to_machine(args, stored, device)
        if stored:
            check_same_run(stored, args, code.script)

        seed_everything(args.seed)
        self.envs = RecordedEnvs(self._make_envs, device, transform)
        self._bookings = Bookings(torch.get_num_threads()) if self._spins() else None
        self.agent = agents.build(agent_class, args, self.envs.inner, device, self._before_update)
        update = getattr(self.agent.update, "__wrapped__", None)
        self.compiled = update if isinstance(update, Compiled) else None
        self.replay = None
        if replay:
            if not isinstance(args, RunArgs):
                raise UserError("replay needs Args that extend RunArgs. Or give Run replay=None")
            self.replay = launch.make_replay(args, self.envs.inner, self.agent, device, replay)
        self.state = State(self.agent, "agent.")
        if self.state.iterators:
            raise UserError(
                f"{self.state.iterators[0]} is an iterator, whose place no checkpoint can hold. "
                "Keep a counter instead"
            )
        self.state.save()  # so that what cannot be saved is refused now

    def restart_envs(self, restarts: int) -> None:
        """Go over to fresh environments, and empty whatever holds the old ones' steps."""
        self.envs.restart(restarts)
        for part in [self.replay, *agents.helpers(self.agent).values()]:
            if part is not None and getattr(part, "training_only", False):
                part.clear(self.envs.inner)

    def _make_envs(self, restarts: int) -> Envs:
        args = self.args
        # Seeds are hashed in words of 32 bits, and the second word tells evaluation's apart.
        seed, threads = args.seed + (restarts << 64), args.num_threads or cores()
        envs = make_envs(args.task, args.num_envs, seed, actions=args.actions, threads=threads)
        if args.light_host and self.device.type == "cuda":
            envs.finish_steps_in_background()
        return envs

    def _spins(self) -> bool:
        """Whether it makes bfloat16 convolutions on several of a Linux machine's cores."""
        is_shared = psutil.LINUX and self.device.type == "cpu" and torch.get_num_threads() > 1
        is_low = compute_dtype(self.args, self.device) == torch.bfloat16
        return is_shared and is_low and self.envs.inner.observations.is_image

    def _before_update(self) -> None:
        self.counters.updates += 1
        if self._bookings:
            self._bookings.wait_for_turn()
