"""`cleanrl-style evaluate`: play a run's model, and print its score."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import tyro

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import SEED_RULE, BaseArgs, Count, Threads, between
from cleanrl_style.compute.device import select_device
from cleanrl_style.flags import parse_flags
from cleanrl_style.report.human import human_normalized
from cleanrl_style.report.statistics import mean_interval
from cleanrl_style.runtime import launch
from cleanrl_style.runtime.evaluation import evaluate
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.loading import Policy, Saved
from cleanrl_style.runtime.progress import say
from cleanrl_style.video import recording
from cleanrl_style.wrappers.envs import Episode
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.tasks import Protocol


@dataclasses.dataclass
class Options:
    """Play whole episodes with a run's model. This runs the script's copy in the run's folder."""

    run_dir: tyro.conf.Positional[str]
    """a run's folder: finished, stopped or still running"""
    step: Count | None = None
    """play the snapshot of this step; if left out, the latest model"""
    episodes: Annotated[int, between(1, 100_000)] = 10
    """whole episodes to play"""
    protocol: Protocol | None = None
    """Atari only; if left out, the one it trained under"""
    seed: Annotated[int | None, SEED_RULE] = None
    """seeds the environments and the policy; if left out, the run's"""
    ale: bool = False
    """Atari only: play in Gymnasium's own ALE and preprocessing, as a check on EnvPool's"""
    capture_video: bool = False
    """also film one more episode"""
    video_steps: Count = BaseArgs.video_steps
    """the most steps in the video, at 30 a second"""
    video_dir: str = ""
    """where the video goes; if left out, videos/ in the run's folder"""
    cuda: bool = True
    """use a GPU when there is one"""
    num_threads: Threads = 0
    """CPU threads; 0 repeats the run's if they fit"""


def main(argv: Sequence[str]) -> None:
    options = parse_flags(Options, argv, prog="cleanrl-style evaluate")
    saved = Saved(options.run_dir, options.step)
    code, agent_class, trained = saved.script()
    with code.active():
        args = _apply(options, trained)
        device = select_device(args)
        launch.fit_to_machine(args, saved.config, device)
        if options.capture_video:
            recording.check_video(args, device)
        agent = Policy(code, trained, agent_class, saved.model, device).agent
        _play(agent, args, device, options, saved.folder)


def _play(
    agent: BaseAgent, args: BaseArgs, device: torch.device, options: Options, folder: RunFolder
) -> None:
    finished = folder.result.exists() or options.step
    setting = [args.env_id, args.protocol, "ale" if options.ale else None, f"seed-{args.seed}"]
    words = [word for word in (*setting, options.step and f"step-{options.step}") if word]
    say(f"{args.exp_name} on {', '.join(words)}{'' if finished else ' (an unfinished run)'}")
    episodes = evaluate(agent, args, options.episodes, device, ale=options.ale)
    say(summary(args.env_id, episodes))
    if options.capture_video:
        place = Path(options.video_dir).expanduser() if options.video_dir else folder.videos
        path = place / f"{'-'.join(['evaluation', *words[1:]])}.mp4"
        try:
            recording.record(agent, args, device, path, ale=options.ale)
        except OSError as error:
            raise UserError(f"cannot write {path}: {error}. Choose a --video-dir") from None
        say(f"video: {path}")


def summary(env_id: str, episodes: list[Episode]) -> str:
    scores = np.array([episode.score for episode in episodes])
    figures = [float(figure) for figure in mean_interval(scores) if not np.isnan(figure)]
    rows = {
        "returns": " ".join(f"{score:g}" for score in scores),
        "mean length": f"{np.mean([episode.length for episode in episodes]):.0f} steps",
        "mean return": _with_interval([f"{figure:.2f}" for figure in figures]),
    }
    if human_normalized(env_id, 0) is not None:
        shares = [f"{human_normalized(env_id, figure):.1%}" for figure in figures]
        rows["human-normalized"] = _with_interval(shares)
    return "\n".join(f"{name:18}{text}" for name, text in rows.items())


def _with_interval(figures: list[str]) -> str:
    mean, *bounds = figures
    return f"{mean} (95% interval {' to '.join(bounds)})" if bounds else mean


def _apply(options: Options, args: BaseArgs) -> BaseArgs:
    if options.ale and not args.protocol:
        raise UserError(f"--ale is for Atari games, and {args.env_id} is not one")
    return dataclasses.replace(
        args,
        protocol=options.protocol or args.protocol,
        seed=args.seed if options.seed is None else options.seed,
        video_steps=options.video_steps,
        cuda=options.cuda,
        num_threads=options.num_threads,
    )
