"""What a run records: episodes, losses, evaluations, snapshots, videos and its result."""

import math
import statistics
from contextlib import ExitStack, closing
from typing import Any

from cleanrl_style.optim import Target
from cleanrl_style.runtime import agents
from cleanrl_style.runtime.checkpoints import Checkpoints
from cleanrl_style.runtime.evaluation import evaluate
from cleanrl_style.runtime.folder import RunFolder, write_json, write_tensors
from cleanrl_style.runtime.loop import Loop
from cleanrl_style.runtime.metrics import Log
from cleanrl_style.runtime.progress import Progress, say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.runtime.training import Training
from cleanrl_style.tracking.tracker import Tracker
from cleanrl_style.video.recording import record_if_due
from cleanrl_style.wrappers.errors import Diverged

MUCH_CLAMPED = 0.2


class Recorder:
    def __init__(
        self,
        training: Training[Any],
        loop: Loop,
        checkpoints: Checkpoints,
        log_state: dict[str, Any] | None,
        stop: StopRequest,
        stack: ExitStack,
    ) -> None:
        self._training, self._loop, self._checkpoints, self._stop = (
            training,
            loop,
            checkpoints,
            stop,
        )
        self._args, self._counters = training.args, training.counters
        self._folder = folder = RunFolder(training.args.run_dir)
        self._targets = [
            h for h in agents.helpers(training.agent).values() if isinstance(h, Target)
        ]
        self._told_of_clamping = False
        self.log = Log(folder.metrics, log_state, lambda rows: self.tracker.log(rows))
        stack.callback(self.log.close)
        self.tracker: Tracker = stack.enter_context(closing(Tracker(self._args, folder, stop)))

    def before_turn(self) -> None:
        """A stop drops an evaluation or a video, and the resumed run makes it."""
        args, step = self._args, self._counters.global_step
        self._keep_and_film()
        if self._has_passed(args.eval_frequency) and self._counters.evaluated_step != step:
            try:
                self._log_scores(self.evaluate(args.eval_episodes))
            except InterruptedError:
                return
            self._counters.evaluated_step = step

    def after_turn(self, before: int, progress: Progress) -> None:
        step = self._counters.global_step
        for episode in self._training.envs.episodes:
            if (end := before + episode.env + 1) <= step:
                progress.scores.append(episode.score)
                row = {
                    "charts/episodic_return": episode.score,
                    "charts/episodic_length": episode.length,
                }
                self.log.write([{"global_step": end, **row}])
        if step // self._args.log_frequency > before // self._args.log_frequency:
            self._log_means()

    def save(self, again: bool = False) -> None:
        if again or self._counters.global_step != self._checkpoints.saved_step:
            self._check_finite(weights_too=True)
            self._checkpoints.save(self.log)

    def finish(self, earlier: dict[str, Any] | None) -> None:
        """`earlier` is the result of a run that is only having its files restored."""
        args, counters = self._args, self._counters
        if self.log.means_step != counters.global_step or not counters.global_step:
            self._log_means()
        self._check_finite(weights_too=True)
        self._checkpoints.save_model()
        self._keep_and_film()
        scores = earlier["eval_returns"] if earlier else self.evaluate(args.eval_episodes)
        self._log_scores(scores)
        result = {
            "global_step": counters.global_step,
            "total_timesteps": args.total_timesteps,
            "seconds": counters.seconds,
            "eval_returns": scores,
        }
        write_json(self._folder.result, earlier or result)

    def note_divergence(self, error: Diverged) -> None:
        step, seconds = self._counters.global_step, self._counters.seconds
        note = {"global_step": step, "seconds": seconds, "cause": str(error)}
        write_json(self._folder.diverged, note)

    def evaluate(self, count: int, heed_stop: bool = True) -> list[float]:
        training = self._training
        if not count:
            return []
        with self._loop.globals.preserved(training.device):
            each_turn = self._heed_stop if heed_stop else lambda: None
            played = evaluate(training.agent, self._args, count, training.device, each_turn)
        return [episode.score for episode in played]

    def _heed_stop(self) -> None:
        if self._stop.signal:
            raise InterruptedError("the run is stopping")

    def _has_passed(self, period: int) -> bool:
        """Whether the last turn passed a multiple of the period."""
        step, num_envs = self._counters.global_step, self._args.num_envs
        before = (step - 1) // num_envs * num_envs
        return bool(period and step) and step // period > before // period

    def _keep_and_film(self) -> None:
        training, step = self._training, self._counters.global_step
        if self._has_passed(self._args.snapshot_frequency):
            self._folder.snapshots.mkdir(exist_ok=True)
            if not (path := self._folder.snapshot(step)).with_suffix(".json").exists():
                write_tensors(path, self._checkpoints.model())
        if self._args.capture_video:
            record_if_due(training, self._loop, self._has_passed, self._heed_stop, self.tracker)

    def _log_scores(self, scores: list[float]) -> None:
        if scores:
            step, mean = self._counters.global_step, statistics.fmean(scores)
            self.log.write([{"global_step": step, "eval/episodic_return": s} for s in scores])
            say(f"evaluation at step {step:,}: mean return {mean:.2f} over {len(scores)} episodes")

    def _log_means(self) -> None:
        means, counters = self._check_finite(), self._counters
        share = means.get("losses/clamped_share", 0)
        if share > MUCH_CLAMPED and not self._told_of_clamping:
            self._told_of_clamping = True
            say(
                f"{share:.0%} of the targets lie beyond --v-min and --v-max, and are clamped. "
                "The agent cannot tell such returns apart, so widen them."
            )
        totals = {
            "charts/updates": counters.updates,
            "charts/target_syncs": max((target.syncs for target in self._targets), default=0),
            "charts/SPS": float(f"{max(counters.global_step, 1) / (counters.seconds or 1):.5g}"),
        }
        self.log.write_means(counters.global_step, totals)

    def _check_finite(self, weights_too: bool = False) -> dict[str, float]:
        means = self.log.means()
        causes = [f"{name} is {mean}" for name, mean in means.items() if not math.isfinite(mean)]
        if weights_too:
            causes += [f"{name} is not finite" for name in agents.non_finite(self._training.agent)]
        if causes:
            saved = self._checkpoints.saved_step
            kept = f" The checkpoint of step {saved} is kept." * bool(saved)
            raise Diverged(
                f"training diverged by step {self._counters.global_step}: {causes[0]}.{kept} "
                "Too high a learning rate, or very large rewards or observations, can do this"
            )
        return means
