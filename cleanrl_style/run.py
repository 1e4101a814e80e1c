"""What a script's loop sees of its run, and the order of all that happens between its turns."""

import atexit
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Generic, TypeVar, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cleanrl_style.agent import AgentT
from cleanrl_style.args import BaseArgs, RunArgs
from cleanrl_style.optim import scale_learning_rates
from cleanrl_style.replay import Replay
from cleanrl_style.runtime import agents, launch, results
from cleanrl_style.runtime.checkpoints import Checkpoints
from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.config import check_same_run, describe_run, new_run_id
from cleanrl_style.runtime.folder import RunFolder, write_json
from cleanrl_style.runtime.forecast import Forecast
from cleanrl_style.runtime.loading import start_from
from cleanrl_style.runtime.loop import Loop
from cleanrl_style.runtime.playback import Transform
from cleanrl_style.runtime.progress import Progress, say
from cleanrl_style.runtime.recorder import Recorder
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.runtime.training import Training
from cleanrl_style.video.recording import check_video
from cleanrl_style.wrappers.errors import Diverged, UserError

ReplayT = TypeVar("ReplayT", bound=Replay | None)


class Run(Generic[AgentT, ReplayT]):
    """Builds the environments, the agent and the replay buffer. `steps()` does the rest.

    `replay` is a buffer's class, or None. `transform` changes each step before the script gets it.
    """

    replay: ReplayT

    @overload
    def __init__(
        self: "Run[AgentT, Replay]",
        args: RunArgs,
        agent_class: type[AgentT],
        *,
        transform: Transform | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Run[AgentT, None]",
        args: BaseArgs,
        agent_class: type[AgentT],
        replay: None,
        transform: Transform | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        args: RunArgs,
        agent_class: type[AgentT],
        replay: Callable[..., ReplayT],
        transform: Transform | None = None,
    ) -> None: ...
    def __init__(
        self,
        args: BaseArgs,
        agent_class: type[AgentT],
        replay: Callable[..., Replay | None] | None = Replay,
        transform: Transform | None = None,
    ) -> None:
        launch.claim_process(self)
        self.args, self._caller = args, sys._getframe(1)
        code = Code.running(self._caller, args, agent_class)
        self._training = training = Training(args, code, agent_class, replay, transform)  # type: ignore[arg-type]
        self.device, self.envs, self.agent = training.device, training.envs, training.agent
        self.replay = training.replay  # type: ignore[assignment]
        self._is_refilling = False
        if args.capture_video:
            check_video(args, self.device)

    @property
    def step(self) -> int:
        return self._training.counters.global_step

    def steps(self) -> Iterator[int]:
        """Yield the step at which each turn starts. A turn steps every environment once."""
        left_early = False
        try:
            with ExitStack() as stack:
                if not self._open(stack):
                    return
                try:
                    try:
                        yield from self._turns()
                    except GeneratorExit:
                        if not (left_early := self._loop.was_left_by_break()):
                            if self.envs.divergence:
                                self._recorder.note_divergence(self.envs.divergence)
                            raise
                        self._training.counters.left_total = self.args.total_timesteps
                        self._recorder.save(again=True)
                    self._recorder.finish(self._result)
                except InterruptedError:
                    self._exit()
                except Diverged as error:
                    self._recorder.note_divergence(error)
                    raise
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if not left_early:
                raise
            _end_with(error, is_program=self._caller.f_globals["__name__"] == "__main__")

    def turn_steps(self) -> Tensor:
        """The step that each environment is about to take, for schedules."""
        return torch.arange(self.step, self.step + self.args.num_envs, device=self.device)

    def learning_steps(self) -> range:
        """This turn's steps, numbered 1, 2, ... from `--learning-starts`.

        Each comes exactly once whatever `--num-envs` is, so `t % period == 0` keeps any period.
        """
        args, counters = self.args, self._training.counters
        n_step, start = (args.n_step, args.learning_starts) if isinstance(args, RunArgs) else (0, 0)
        if self.envs.turns < n_step or self._is_refilling:
            return range(0)  # they wait for the first complete transition
        first = counters.learning_steps + 1
        end = min(self.step + args.num_envs, args.total_timesteps)
        counters.learning_steps = max(0, end - start)
        return range(first, counters.learning_steps + 1)

    def log(self, values: Mapping[str, Tensor | float]) -> None:
        """Each row of the log holds the means of these since the row before."""
        if not self._is_refilling:
            self._recorder.log.add(values)

    def log_image(self, name: str, image: Tensor | ArrayLike) -> None:
        """To W&B and TensorBoard: uint8, and [height, width] or [height, width, 3]."""
        pixels = image.numpy(force=True) if isinstance(image, Tensor) else np.asarray(image)
        self._recorder.tracker.log_image(self.step, name, pixels)

    def log_histogram(self, name: str, values: Tensor | ArrayLike) -> None:
        """To W&B and TensorBoard."""
        flat = torch.as_tensor(values).flatten().float().numpy(force=True)
        self._recorder.tracker.log_histogram(self.step, name, flat)

    def evaluate(self, episodes: int = 10) -> list[float]:
        """The returns of whole episodes, as the agent plays now. It changes nothing in training."""
        return self._recorder.evaluate(episodes, heed_stop=False)

    def _open(self, stack: ExitStack) -> bool:
        """Take the folder and restore what it holds. False if nothing is left to do."""
        args, training = self.args, self._training
        stack.callback(launch.release_process, self)
        stack.callback(lambda: self.envs.inner.close())
        self._stop = stack.enter_context(closing(StopRequest()))
        is_new = not (args.run_dir and RunFolder(args.run_dir).checkpoint.exists())
        origin = start_from(training) if args.init_from and is_new else None
        args.run_dir = args.run_dir or str(launch.new_run_dir(args))
        self.folder = folder = RunFolder(args.run_dir)
        stack.callback(folder.lock().release)
        if stored := folder.stored_config():  # again, now that it cannot change
            check_same_run(stored, args, training.code.script)
            launch.check_finished_code(folder, stored, args, training.code)
        if results.is_finished(folder, args):
            say(f"{folder.path} is finished. A larger --total-timesteps extends it.")
            return False
        self._result = results.stored_result(folder, args)
        parts = self, args, self.agent, self.envs, self.replay
        self._loop = loop = Loop(training.code, self._caller, parts)
        run_id = stored["run_id"] if stored else new_run_id()
        self._checkpoints = checkpoints = Checkpoints(training, loop, folder, run_id)
        log_state = checkpoints.restore(self._stop)

        # Nothing was written until here, so a refusal left the folder as it was.
        config = describe_run(args, training.code, self.device, stored, run_id)
        config["initial_weights"] = origin or config["initial_weights"]
        resumes = [{"step": self.step, "cause": cause} for cause in checkpoints.inexact]
        config["inexact_resumes"] += [r for r in resumes if r not in config["inexact_resumes"]]
        results.set_aside(folder, self._result)
        training.code.keep(folder, self.step)
        write_json(folder.config, config)
        self._recorder = Recorder(training, loop, checkpoints, log_state, self._stop, stack)
        launch.announce(args, self.agent, self.envs.inner, config, stored)
        for cause in checkpoints.inexact:
            say(f"The run goes on, but not to an unbroken run's bits: {cause}.")
        return True

    def _turns(self) -> Iterator[int]:
        args, counters, recorder = self.args, self._training.counters, self._recorder
        if counters.left_total == args.total_timesteps:
            return
        yield from self._refill()
        helpers = [*agents.helpers(self.agent).values()]
        forecast = Forecast(self._training, self._loop)
        with closing(Progress("training", args.total_timesteps, self.step)) as progress:
            while (before := self.step) < args.total_timesteps:
                recorder.before_turn()
                # A longer run would take a last, partial turn whole, so it goes on from before it.
                if before + args.num_envs > args.total_timesteps or self._stop.signal:
                    recorder.save()
                    if self._stop.signal:
                        self._exit()
                if args.anneal_lr:
                    scale_learning_rates(helpers, min(1, 2 * (1 - before / args.total_timesteps)))
                started, turns = time.monotonic(), self.envs.turns
                try:
                    yield before
                except GeneratorExit:
                    if self.envs.turns > turns and self._loop.was_left_by_break():
                        self._end_turn(started, progress)
                    raise
                if self.envs.turns != turns + 1:
                    raise UserError("each turn of the loop must call envs.send and envs.recv once")
                self._end_turn(started, progress)
                forecast.after_turn(progress)
                progress.show(self.step, force=self.step == args.total_timesteps)
                if self._checkpoints.is_due(before, self.step):
                    saving = time.monotonic()
                    recorder.save()
                    counters.seconds += time.monotonic() - saving

    def _end_turn(self, started: float, progress: Progress) -> None:
        counters, before = self._training.counters, self.step
        counters.global_step = min(before + self.args.num_envs, self.args.total_timesteps)
        counters.seconds += time.monotonic() - started
        self._recorder.after_turn(before, progress)

    def _refill(self) -> Iterator[int]:
        """Turns that only fill the buffer again. They are not counted, logged or learned in."""
        if not (steps := self._checkpoints.refill):
            return
        self._is_refilling = True
        with closing(Progress("refilling", steps)) as progress:
            for played in range(0, steps, self.args.num_envs):
                if self._stop.signal:
                    self._exit()
                yield self.step
                progress.show(played)
        self._is_refilling = False

    def _exit(self) -> None:
        command = f"cleanrl-style resume {shlex.quote(str(self.folder.path))}"
        say(f"Stopped at step {self.step:,}. To go on: {command}")
        self._stop.exit()


def _end_with(error: BaseException, is_program: bool) -> None:
    """After a `break`, Python would swallow it, and the program would end with status 0."""
    if isinstance(error, Exception):
        sys.excepthook(type(error), error, error.__traceback__)
    status = getattr(error, "code", 130 if isinstance(error, KeyboardInterrupt) else 1)
    if is_program:
        atexit.register(os._exit, status)
        atexit.register(sys.stdout.flush)
