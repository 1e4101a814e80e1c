"""Videos. Each is an episode of its own, so that making one changes no result."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.device import own_randomness
from cleanrl_style.runtime.evaluation import evaluation_envs, playing
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.loop import Loop
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.training import Training
from cleanrl_style.tracking.tracker import Tracker
from cleanrl_style.video.mp4 import write_mp4
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

VIDEOS_PER_RUN = 4


def check_video(args: BaseArgs, device: torch.device) -> None:
    """Make a video of one frame now, to refuse at the start what would fail hours later."""
    try:
        with _studio(args, device) as envs, tempfile.TemporaryDirectory() as folder:
            write_mp4(Path(folder, "trial.mp4"), iter([envs.render()]))
    except Exception as error:  # a user's own environment fails in many ways
        raise UserError(f"--capture-video cannot film {args.env_id}: {error}") from error


def record(
    agent: BaseAgent,
    args: BaseArgs,
    device: torch.device,
    path: Path,
    each_turn: Callable[[], None] = lambda: None,
    ale: bool = False,
) -> None:
    """One episode under the evaluation's rules, cut at `--video-steps`."""
    with playing(agent, args, device), _studio(args, device, ale) as envs, torch.no_grad():
        write_mp4(path, _frames(agent, envs, args.video_steps, device, each_turn))


def record_if_due(
    training: Training[Any],
    loop: Loop,
    has_passed: Callable[[int], bool],
    each_turn: Callable[[], None],
    tracker: Tracker,
) -> None:
    args, counters = training.args, training.counters
    step, period = (
        counters.global_step,
        args.video_frequency or -(-args.total_timesteps // VIDEOS_PER_RUN),
    )
    is_last = args.total_timesteps in (step, counters.left_total)
    if not (has_passed(period) or is_last):
        return
    if (path := RunFolder(args.run_dir).videos / f"step-{step:09}.mp4").exists():
        return
    try:
        with loop.globals.preserved(training.device):
            record(training.agent, args, training.device, path, each_turn)
        tracker.log_video(step, path)
    except Exception as error:  # no video is worth a run
        say(f"No video of step {step:,}: {error}")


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
def _studio(args: BaseArgs, device: torch.device, ale: bool = False) -> Iterator[Envs]:
    with own_randomness(args.seed, device), closing(evaluation_envs(args, 1, True, ale)) as envs:
        yield envs
