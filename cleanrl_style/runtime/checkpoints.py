"""Save a run between two turns, and bring it back."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import torch

from cleanrl_style.compute.device import random_state, set_random_state
from cleanrl_style.digests import DIGEST_TURNS
from cleanrl_style.priorities import PrioritizedReplay
from cleanrl_style.replay import Replay
from cleanrl_style.runtime import agents
from cleanrl_style.runtime.folder import FORMAT_VERSION, RunFolder, write_tensors
from cleanrl_style.runtime.loop import Loop
from cleanrl_style.runtime.metrics import Log
from cleanrl_style.runtime.playback import OtherSteps
from cleanrl_style.runtime.progress import Progress, say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.runtime.training import Counters, Training
from cleanrl_style.wrappers.errors import UserError

CHECKPOINT_SECONDS = 120


class Checkpoints:
    def __init__(self, training: Training[Any], loop: Loop, folder: RunFolder, run_id: str) -> None:
        self._training, self._loop, self._folder, self._run_id = training, loop, folder, run_id
        self.saved_step: int | None = None
        self._saved_at = time.monotonic()
        self.inexact: list[str] = []
        """Why the resumed run will differ from an unbroken one."""
        self.refill = 0
        """Steps to play before learning goes on."""

    def is_due(self, before: int, step: int) -> bool:
        args = self._training.args
        crossed = step // args.checkpoint_frequency > before // args.checkpoint_frequency
        overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        return (crossed or overdue or step == args.total_timesteps) and step % args.num_envs == 0

    def save(self, log: Log) -> None:
        training, replay = self._training, self._training.replay
        state = training.state.save()
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "run_id": self._run_id,
            "counters": dataclasses.asdict(training.counters),
            "agent": {"model": agents.weights(training.agent), "helpers": state["helpers"]},
            "agent_values": state["values"],
            "globals": self._loop.globals.save(),
            "locals": self._loop.locals.save(),
            "envs": training.envs.state_dict(),
            "replay": {} if replay is None else replay.state_dict(),
            "replay_size": 0 if replay is None else len(replay),
            "random": random_state(training.device),
            "log": log.state_dict(),
            "compiled": training.compiled and training.compiled.state_dict(),
        }
        write_tensors(self._folder.checkpoint, checkpoint)
        self.save_model()
        self._saved_at, self.saved_step = time.monotonic(), training.counters.global_step

    def save_model(self) -> None:
        if self._training.args.save_model:
            write_tensors(self._folder.model, self.model())
        else:
            self._folder.model.unlink(missing_ok=True)  # an earlier start's would be evaluated

    def model(self) -> dict[str, Any]:
        training = self._training
        weights, attributes = agents.weights(training.agent), training.state.save(playing=True)
        return agents.model(weights, attributes, training.counters.global_step, self._run_id)

    def restore(self, stop: StopRequest) -> dict[str, Any] | None:
        """Returns the log's state, as the log is not opened until this has succeeded."""
        training, folder = self._training, self._folder
        if not folder.checkpoint.exists():
            if folder.model.exists() or folder.result.exists():
                raise UserError(f"{folder.path} has results, but no checkpoint.pt to go on from")
            return None
        checkpoint = folder.read_checkpoint()
        if checkpoint.get("run_id", self._run_id) != self._run_id:
            raise self._foreign()
        if name := agents.misfit(training.agent, checkpoint["agent"]["model"]):
            raise self._misfit(f"they differ in {name}")
        training.counters = counters = Counters(**checkpoint["counters"])
        self.saved_step, total = counters.global_step, training.args.total_timesteps
        if self.saved_step > total:
            raise UserError(
                f"--total-timesteps must be at least the run's {self.saved_step} so far"
            )
        goes_on = total not in (counters.global_step, counters.left_total)
        # First, as a transform may keep state on the agent, and must start as it once did.
        # Format 1 has no id, so only playback can tell that a checkpoint is the run's own.
        is_intact = (
            self._play_back(checkpoint, stop) if goes_on or "run_id" not in checkpoint else True
        )
        self._load_state(checkpoint)
        if not is_intact:
            training.restart_envs(training.envs.restarts + 1)
        set_random_state(checkpoint["random"], training.device)
        self._saved_at = time.monotonic()
        log_state: dict[str, Any] = checkpoint["log"]
        return log_state

    def _load_state(self, checkpoint: dict[str, Any]) -> None:
        training, device = self._training, self._training.device
        own = {**checkpoint["agent"], "values": checkpoint.get("agent_values", {})}
        try:
            training.agent.load_state_dict(own["model"])
            lost = training.state.load(own, device)
            for name in ("globals", "locals"):
                lost += getattr(self._loop, name).load(
                    checkpoint.get(name, {"helpers": {}}), device
                )
        except (KeyError, RuntimeError, ValueError) as error:
            raise self._misfit(error) from None
        if training.compiled and checkpoint.get("compiled"):
            training.compiled.load_state_dict(checkpoint["compiled"])
        helpers = agents.helpers(training.agent).items()
        stateful = {name for name, helper in helpers if not isinstance(helper, torch.Tensor)}
        lost += [f"agent.{name}" for name in sorted(stateful - own["helpers"].keys())]
        # What a turn makes for itself, the next turn makes again.
        if lost := [name for name in lost if not name.startswith("loop.")]:
            self.inexact.append(f"{', '.join(lost[:3])} could not be restored")

    def _play_back(self, checkpoint: dict[str, Any], stop: StopRequest) -> bool:
        training, replay, history = self._training, self._training.replay, checkpoint["envs"]
        args, step = training.args, training.counters.global_step
        say(f"Resuming from step {step:,}, by replaying its actions.")
        if restarts := history.get("restarts"):
            training.restart_envs(restarts)
        needed = self._first_needed_turn(checkpoint)
        first = training.envs.earliest_turn(history, needed)
        steps = (len(history["actions"]) - first) * args.num_envs
        try:
            with closing(Progress("resuming", steps)) as progress:
                for turns, _ in enumerate(self._turns(checkpoint, needed if first else 0), 1):
                    progress.show(turns * args.num_envs)
                    if stop.signal:
                        say(f"Stopped. {self._folder.path} is as it was.")
                        stop.exit()
        except OtherSteps as error:
            if error.is_repeatable and "run_id" not in checkpoint:
                raise self._foreign() from None
            cause = str(error)
        else:
            try:
                if replay is not None:
                    replay.load_state_dict(checkpoint["replay"])
                return True
            except UserError:
                cause = "the script changes steps before replay.add, and not in Run's transform"
        self.inexact.append(cause)
        if replay is not None:
            self.refill = checkpoint.get("replay_size", min(step, replay.capacity))
        return False

    def _first_needed_turn(self, checkpoint: dict[str, Any]) -> int:
        envs, replay = self._training.envs, self._training.replay
        turn: int = len(checkpoint["envs"]["actions"]) - 1
        if replay is not None:
            is_ours = type(replay).add in (Replay.add, PrioritizedReplay.add)
            turn = checkpoint["replay"].get("first_turn", 0) if is_ours else 0
        # A fork's transform or `add` may keep count of every step since the first.
        return 0 if envs.transform else max(0, turn - turn % DIGEST_TURNS)

    def _turns(self, checkpoint: dict[str, Any], first: int) -> Iterator[None]:
        envs, replay = self._training.envs, self._training.replay
        if first:
            yield from envs.skip_to(checkpoint["envs"], first)
            if replay is not None:
                replay.skip_to(checkpoint["replay"], first)
        blank = torch.zeros(envs.inner.num_envs, *self._training.agent.extra_shape)
        for step in envs.play_back(checkpoint["envs"]):
            if replay is not None:
                replay.add(step, blank)
            yield

    def _foreign(self) -> UserError:
        return UserError(f"{self._folder.checkpoint} is another run's: put this run's own back")

    def _misfit(self, cause: object) -> UserError:
        return UserError(f"{self._folder.checkpoint} does not fit this script: {cause}")
