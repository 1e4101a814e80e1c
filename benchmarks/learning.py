"""What `--preset quick` learns: each task's median evaluation return over seeds, beside its target.

It runs through the sweep, one run a core, so the same command finishes what is missing.
"""

import statistics
from dataclasses import dataclass

from cleanrl_style.flags import parse_flags
from cleanrl_style.folder import RunFolder, read_json
from cleanrl_style.sweep import Options, run_sweep

VALUE = ("os_c51_atari", "c51_atari", "dqn_atari")
DISCRETE = ("sac_ddm", "sac_gumbel", "sac_discrete")
# A task, the return to reach, and the scripts that should reach it.
TARGETS = [
    ("Pong-v5", 18, VALUE),
    ("Breakout-v5", 30.5, ("os_c51_atari",)),
    ("CartPole-v1", 475, VALUE + DISCRETE),
    ("LunarLander-v3", 200, DISCRETE),
    ("Reacher-v5", -6, ("sac_ddm", "sac_gumbel", "sac_continuous")),
    ("BipedalWalker-v3", 280, ("sac_ddm", "sac_continuous")),
    ("Swimmer-v5", 250, ("sac_ddm", "sac_continuous")),
    ("Pong-v5", 15, DISCRETE),
]


@dataclass(kw_only=True)
class Selection(Options):
    sweep_dir: str = "runs/quick"
    scripts: tuple[str, ...] = ()
    """only these scripts"""
    env_ids: tuple[str, ...] = ()
    """only these tasks"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the presets were tuned on seeds above 100"""


def main(options: Selection) -> None:
    cells = [
        (script, env_id, target)
        for env_id, target, scripts in TARGETS
        for script in scripts
        if script in (options.scripts or scripts) and env_id in (options.env_ids or [env_id])
    ]
    requests = [
        (script, f"--preset quick --env-id {env_id} --seed {seed}".split())
        for script, env_id, _ in cells
        for seed in options.seeds
    ]
    folders = iter(run_sweep(requests, options))
    if options.dry_run or not options.wait:
        return
    print(
        "| Script | Task | Steps | Minutes | Each seed | Median | Target |\n" + "| --- " * 7 + "|"
    )
    for script, env_id, target in cells:
        results = [read_json(RunFolder(next(folders)).result) for _ in options.seeds]
        scores = [statistics.fmean(result["eval_returns"]) for result in results]
        minutes = statistics.median(result["seconds"] for result in results) / 60
        median = statistics.median(scores)
        print(
            f"| {script} | {env_id} | {results[0]['global_step']:,} | {minutes:.1f} "
            f"| {', '.join(f'{score:.1f}' for score in scores)} | {median:.1f} "
            f"| {target}{'' if median >= target else ', missed'} |"
        )


if __name__ == "__main__":
    main(parse_flags(Selection, description=__doc__))
