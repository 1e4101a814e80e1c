"""What happens between the turns of a script's loop: resuming, logging, saving and evaluating."""

import dataclasses
import inspect
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Generic

import torch
from torch import Tensor

from cleanrl_style import agent as agents
from cleanrl_style.agent import AgentT
from cleanrl_style.args import RunArgs
from cleanrl_style.compute.device import (
    random_state,
    seed_everything,
    select_device,
    set_random_state,
)
from cleanrl_style.compute.hardware import cores
from cleanrl_style.optim import Target, scale_learning_rates
from cleanrl_style.replay import Replay
from cleanrl_style.runtime import launch
from cleanrl_style.runtime.config import check_same_run, describe_run
from cleanrl_style.runtime.evaluation import evaluate
from cleanrl_style.runtime.folder import FORMAT_VERSION, RunFolder, write_json, write_tensors
from cleanrl_style.runtime.forecast import Forecast
from cleanrl_style.runtime.metrics import Log
from cleanrl_style.runtime.playback import RecordedEnvs
from cleanrl_style.runtime.progress import Progress, say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.tracking.tracker import Tracker, check_tracking
from cleanrl_style.video.recording import TrainingVideos
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import make_envs

CHECKPOINT_SECONDS = 120


@dataclasses.dataclass
class Counters:
    global_step: int = 0
    learning_steps: int = 0
    updates: int = 0
    seconds: float = 0.0


class Run(Generic[AgentT]):
    """Builds the environments, the agent and the replay buffer. `steps()` does the rest."""

    def __init__(
        self, args: RunArgs, agent_class: type[AgentT], replay: Callable[..., Replay] = Replay
    ) -> None:
        # The script is the file with the loop, which may import its Agent from another.
        caller = sys._getframe(1).f_globals.get("__file__", inspect.getfile(agent_class))
        self.args, self.script = args, Path(caller).resolve()
        args.exp_name = args.exp_name or self.script.stem
        check_tracking(args)
        self.device = device = select_device(args)
        stored = launch.stored_config(RunFolder(args.run_dir)) if args.run_dir else None
        launch.fit_to_machine(args, stored, device)
        if stored:
            check_same_run(stored, args, self.script)

        seed_everything(args.seed)
        threads = args.num_threads or cores()
        envs = make_envs(args.task, args.num_envs, args.seed, actions=args.actions, threads=threads)
        self.envs = RecordedEnvs(envs, device)
        self.agent = agents.build(agent_class, args, envs, device)
        self._videos = TrainingVideos(args, self.agent, envs, device)
        self.replay = launch.make_replay(args, envs, self.agent, device, replay)
        self.counters = Counters()
        self._helpers = [*agents.helpers(self.agent).values()]
        self._saved_step: int | None = None
        self._forecast = Forecast(
            args, lambda: agents.build(agent_class, args, envs, device), self.replay, device
        )
        update = self.agent.update

        def counted_update(*inputs: Any, **named: Any) -> Mapping[str, Tensor]:
            self.counters.updates += 1
            return update(*inputs, **named)

        self.agent.update = counted_update

    @property
    def step(self) -> int:
        return self.counters.global_step

    def steps(self) -> Iterator[int]:
        """Yield the step at which each turn starts. A turn steps every environment once."""
        args = self.args
        args.run_dir = args.run_dir or str(launch.new_run_dir(args))
        self.folder = folder = RunFolder(args.run_dir)
        with ExitStack() as stack:
            stack.callback(self.envs.inner.close)
            stack.callback(folder.lock().release)
            self._stop = stack.enter_context(closing(StopRequest()))
            if stored := launch.stored_config(folder):  # again, now that it cannot change
                check_same_run(stored, args, self.script)
            if launch.is_finished(folder, args):
                say(f"{folder.path} is finished. A larger --total-timesteps extends it.")
                return
            log_state = self._restore(launch.stored_checkpoint(folder))

            # Nothing was written until here, so a refusal left the folder as it was.
            config = describe_run(args, self.script, self.device, stored)
            folder.result.unlink(missing_ok=True)
            write_json(folder.config, config)
            folder.keep_script(self.script, self.step)
            self._log = Log(folder.metrics, log_state, lambda rows: self._tracker.log(rows))
            stack.callback(self._log.close)
            self._tracker: Tracker = stack.enter_context(closing(Tracker(args, folder, self._stop)))
            launch.announce(args, config, stored)
            with closing(Progress("training", args.total_timesteps, self.step)) as progress:
                yield from self._turns(progress)
            self._finish()

    def turn_steps(self) -> Tensor:
        """The step that each environment is about to take, for schedules."""
        return torch.arange(self.step, self.step + self.args.num_envs, device=self.device)

    def learning_steps(self) -> range:
        """This turn's steps, numbered 1, 2, ... from `--learning-starts`.

        Each comes exactly once whatever `--num-envs` is, so `t % period == 0` keeps any period.
        """
        if self.envs.turns < self.args.n_step:
            return range(0)  # they wait for the first complete transition
        end = min(self.step + self.args.num_envs, self.args.total_timesteps)
        first = self.counters.learning_steps + 1
        self.counters.learning_steps = max(0, end - self.args.learning_starts)
        return range(first, self.counters.learning_steps + 1)

    def log(self, values: Mapping[str, Tensor | float]) -> None:
        """Each row of the log holds the means of these since the row before."""
        self._log.add(values)

    def _turns(self, progress: Progress) -> Iterator[int]:
        args, counters = self.args, self.counters
        self._saved_at = time.monotonic()
        started = self._saved_at - counters.seconds
        while (before := self.step) < args.total_timesteps:
            started += self._videos.record_if_due(before, self._stop, self._tracker)
            # A longer run would take a last, partial turn whole, so it must go on from before it.
            if before + args.num_envs > args.total_timesteps or self._stop.signal:
                self._save()
                self._exit_if_requested()
            if args.anneal_lr:
                scale_learning_rates(self._helpers, min(1, 2 * (1 - before / args.total_timesteps)))
            yield before
            if self.envs.turns != before // args.num_envs + 1:
                raise UserError("each turn of the loop must call envs.send and envs.recv once")
            counters.global_step = step = min(before + args.num_envs, args.total_timesteps)
            counters.seconds = time.monotonic() - started
            self._log_episodes(before, progress)
            if step // args.log_frequency > before // args.log_frequency:
                self._log_means()
            self._forecast.after_turn(step)
            progress.expect(args.learning_starts, self._forecast.update_seconds_per_step)
            progress.show(step, force=step == args.total_timesteps)
            due = step // args.checkpoint_frequency > before // args.checkpoint_frequency
            overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
            if (due or overdue or step == args.total_timesteps) and step % args.num_envs == 0:
                self._save()

    def _finish(self) -> None:
        args, model = self.args, agents.model_state(self.agent)
        if self._log.means_step != self.step:
            self._log_means()
        self._check_finite(model)
        if args.save_model:
            write_tensors(self.folder.model, model)
        self._videos.record_if_due(self.step, self._stop, self._tracker)
        scores = []
        if count := args.eval_episodes:
            played = evaluate(self.agent, args, count, self.device, self._exit_if_requested)
            scores = [episode.score for episode in played]
            self._log.write([{"global_step": self.step, "eval/episodic_return": s} for s in scores])
            say(f"evaluation: mean return {statistics.fmean(scores):.2f} over {count} episodes")
        result = {
            "global_step": self.step,
            "seconds": self.counters.seconds,
            "eval_returns": scores,
        }
        write_json(self.folder.result, result)

    def _exit_if_requested(self) -> None:
        if self._stop.signal:
            say(f"Stopped at step {self.step:,}. To resume, add --run-dir {self.folder.path}")
            raise SystemExit(128 + self._stop.signal)

    def _log_episodes(self, before: int, progress: Progress) -> None:
        for episode in self.envs.episodes:
            if (step := before + episode.env + 1) <= self.step:
                progress.scores.append(episode.score)
                row = {
                    "charts/episodic_return": episode.score,
                    "charts/episodic_length": episode.length,
                }
                self._log.write([{"global_step": step, **row}])

    def _log_means(self) -> None:
        self._check_finite({})
        syncs = [helper.syncs for helper in self._helpers if isinstance(helper, Target)]
        counters = {
            "charts/updates": self.counters.updates,
            "charts/target_syncs": max(syncs, default=0),
            "charts/SPS": float(f"{self.step / self.counters.seconds:.5g}"),
        }
        self._log.write_means(self.step, counters)

    def _check_finite(self, state: dict[str, Any]) -> None:
        means = self._log.means()
        causes = [f"{name} is {mean}" for name, mean in means.items() if not math.isfinite(mean)]
        causes += [f"{name} is not finite" for name in agents.non_finite(state)]
        if causes:
            kept = f" The checkpoint of step {self._saved_step} is kept." * bool(self._saved_step)
            raise UserError(
                f"training diverged by step {self.step}: {causes[0]}.{kept} "
                "Too high a learning rate, or very large rewards or observations, can do this"
            )

    def _save(self) -> None:
        if self.step == self._saved_step:
            return
        state = agents.training_state(self.agent)
        self._check_finite(state)
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "counters": dataclasses.asdict(self.counters),
            "agent": state,
            "envs": self.envs.state_dict(),
            "replay": self.replay.state_dict(),
            "random": random_state(self.device),
            "log": self._log.state_dict(),
        }
        write_tensors(self.folder.checkpoint, checkpoint)
        if self.args.save_model:
            write_tensors(self.folder.model, state["model"])
        else:
            self.folder.model.unlink(missing_ok=True)  # an earlier start's would be evaluated
        self._saved_at, self._saved_step = time.monotonic(), self.step

    def _restore(self, checkpoint: dict[str, Any] | None) -> dict[str, Any] | None:
        """Returns the log's state, as the log is not opened until this has succeeded."""
        if checkpoint is None:
            return None
        try:
            agents.load_training_state(self.agent, checkpoint["agent"])
        except (KeyError, RuntimeError, ValueError) as error:
            raise UserError(f"{self.folder.checkpoint} does not fit this script: {error}") from None
        self.counters = Counters(**checkpoint["counters"])
        self._saved_step = self.step
        if self.step > self.args.total_timesteps:
            raise UserError(f"--total-timesteps must be at least the run's {self.step} so far")
        if self.step < self.args.total_timesteps:  # otherwise only the evaluation is left
            say(f"Resuming from step {self.step:,}, by replaying its actions.")
            blank = torch.zeros(self.args.num_envs, *self.agent.extra_shape)
            with closing(Progress("resuming", self.step)) as progress:
                for step in self.envs.play_back(checkpoint["envs"]):
                    self.replay.add(step, blank)
                    progress.show(self.envs.turns * self.args.num_envs)
                    self._exit_if_requested()
            self.replay.load_state_dict(checkpoint["replay"])
        set_random_state(checkpoint["random"], self.device)
        log_state: dict[str, Any] = checkpoint["log"]
        return log_state
