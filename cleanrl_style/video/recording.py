"""Videos. Each is an episode of its own, so that making one changes no result."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cleanrl_style.agent import BaseAgent, build
from cleanrl_style.args import RunArgs
from cleanrl_style.compute.device import random_state, seed_everything, set_random_state
from cleanrl_style.runtime.evaluation import evaluation_envs
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.signals import StopRequest
from cleanrl_style.tracking.tracker import Tracker
from cleanrl_style.video.mp4 import write_mp4
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

VIDEOS_PER_RUN = 4


def check_video(args: RunArgs, device: torch.device) -> None:
    """Make a video of one frame now, to refuse at the start what would fail hours later."""
    try:
        with _studio(args, device) as envs, tempfile.TemporaryDirectory() as folder:
            write_mp4(Path(folder, "trial.mp4"), iter([envs.render()]))
    except Exception as error:  # a user's own environment fails in many ways
        raise UserError(f"--capture-video cannot film {args.env_id}: {error}") from error


def record(
    agent: BaseAgent,
    args: RunArgs,
    device: torch.device,
    path: Path,
    each_turn: Callable[[], None] = lambda: None,
    ale: bool = False,
) -> None:
    """One episode under the evaluation's rules, cut at `--video-steps`."""
    with _studio(args, device, ale) as envs, torch.no_grad():
        write_mp4(path, _frames(agent.eval(), envs, args.video_steps, device, each_turn))


class TrainingVideos:
    """Played by a second agent with the same weights, as a fork's `play` may keep state."""

    def __init__(self, args: RunArgs, agent: BaseAgent, envs: Envs, device: torch.device) -> None:
        self._args, self._agent, self._device = args, agent, device
        self._period = args.video_frequency or -(-args.total_timesteps // VIDEOS_PER_RUN)
        if args.capture_video:
            check_video(args, device)
            with _own_randomness(args, device):
                self._double = build(type(agent), args, envs, device)

    def record_if_due(self, step: int, stop: StopRequest, tracker: Tracker) -> float:
        """Returns the seconds taken. A stop drops the video, and the resumed run makes it."""
        args, started = self._args, time.monotonic()
        crossed = step > 0 and step // self._period > (step - args.num_envs) // self._period
        if not (args.capture_video and (crossed or step == args.total_timesteps)):
            return 0.0
        path = RunFolder(args.run_dir).videos / f"step-{step:09}.mp4"
        if path.exists():
            return 0.0

        def heed_stop() -> None:
            if stop.signal:
                raise InterruptedError("the run is stopping")

        try:
            self._double.load_state_dict(self._agent.state_dict())
            record(self._double, args, self._device, path, heed_stop)
            tracker.log_video(step, path)
        except Exception as error:  # no video is worth a run
            say(f"No video of step {step:,}: {error}")
        return time.monotonic() - started


def _frames(
    agent: BaseAgent, envs: Envs, steps: int, device: torch.device, each_turn: Callable[[], None]
) -> Iterator[NDArray[np.uint8]]:
    # OpenCV and the ALE take a while to import, which a run without video should not pay.
    from cleanrl_style.video.drawing import ReturnPanel, enlarged
    from cleanrl_style.wrappers.ale import action_names

    panel = None
    for _ in range(steps):
        each_turn()
        obs = torch.from_numpy(envs.obs).to(device)
        action, picture = agent.play(obs).numpy(force=True), enlarged(envs.render())
        if distributions := agent.return_distributions(obs):
            atoms, (probabilities,) = (part.float().numpy(force=True) for part in distributions)
            if panel is None:
                numbers = [f"action {index}" for index in range(len(probabilities))]
                names = action_names(envs.task) if envs.task.protocol else numbers
                panel = ReturnPanel(len(picture), atoms, names)
            picture = np.hstack([picture, panel.draw(probabilities, action.item())])
        yield picture
        if envs.step(action).episodes:
            return


@contextmanager
def _studio(args: RunArgs, device: torch.device, ale: bool = False) -> Iterator[Envs]:
    with _own_randomness(args, device), closing(evaluation_envs(args, 1, True, ale)) as envs:
        yield envs


@contextmanager
def _own_randomness(args: RunArgs, device: torch.device) -> Iterator[None]:
    state = random_state(device)
    seed_everything(args.seed)
    try:
        yield
    finally:
        set_random_state(state, device)
