"""What `--preset quick` learns: each task's median evaluation return over seeds, beside its target.

It trains the runs that are not yet recorded, one a core. Stop it at any time, and start it again.
"""

from dataclasses import dataclass

import numpy as np

from benchmarks import markdown
from benchmarks.experiments.papers import fresh_seeds
from benchmarks.experiments.recorded import Cell, RecordOptions, each_seed, obtain
from benchmarks.experiments.verdicts import final_scores
from cleanrl_style.flags import parse_flags
from cleanrl_style.wrappers.errors import UserError

VALUE = {"os_c51_atari": "OS-C51", "c51_atari": "C51", "dqn_atari": "DQN"}
BASELINES = {
    "rainbow_atari": "Rainbow",
    "qrdqn_atari": "QR-DQN",
    "iqn_atari": "IQN",
    "pqn_atari": "PQN",
}
DDM, GUMBEL = {"sac_ddm": "DDM"}, {"sac_gumbel": "Gumbel"}
DISCRETE = DDM | GUMBEL | {"sac_discrete": "Discrete SAC"}
SAC = {"sac_continuous": "Continuous SAC"}
# A task, the return to reach, and the scripts that should reach it.
TARGETS = [
    ("Pong-v5", 18, VALUE | BASELINES),
    ("Breakout-v5", 30.5, {"os_c51_atari": "OS-C51"}),
    ("Pong-v5", 15, DISCRETE),
    ("CartPole-v1", 475, VALUE | BASELINES | DISCRETE),
    ("Acrobot-v1", -100, VALUE),
    ("LunarLander-v3", 200, DISCRETE),
    ("Reacher-v5", -6, DDM | GUMBEL | SAC),
    ("BipedalWalker-v3", 280, DDM | SAC),
    ("Swimmer-v5", 250, DDM | SAC),
]


@dataclass(kw_only=True)
class Selection(RecordOptions):
    scripts: tuple[str, ...] = ()
    """only these scripts"""
    env_ids: tuple[str, ...] = ()
    """only these tasks"""
    seeds: tuple[int, ...] = ()
    """default: three that tuning did not use"""


def table(options: Selection) -> str:
    targets = {}
    for env_id, target, scripts in TARGETS:
        for script, name in scripts.items():
            if script in (options.scripts or scripts) and env_id in (options.env_ids or [env_id]):
                seeds = options.seeds or fresh_seeds(script, env_id)
                flags = f"--preset quick --env-id {env_id}"
                targets[Cell(name, env_id, script, flags, seeds)] = target
    known = {cell.script for cell in targets} | {cell.task for cell in targets}
    if unknown := {*options.scripts, *options.env_ids} - known:
        raise UserError(f"no row of this selection has {', '.join(sorted(unknown))}")
    results, rows = obtain(targets, options), []
    for cell, target in targets.items():
        figures = ["", "", "not yet run", "", str(target)]
        if runs := results.get(cell):
            median = np.median(final_scores(runs))
            figures = [
                f"{runs[0].steps:,}",
                f"{max(run.seconds[-1] for run in runs) / 60:.1f}",
                each_seed(cell, runs),
                f"{median:.1f}",
                f"{target}{'' if median >= target else ', **missed**'}",
            ]
        rows.append([cell.method, cell.task, *figures])
    return markdown.table(
        ["Agent", "Task", "Steps", "Minutes", "Each seed", "Median", "Target"], rows
    )


if __name__ == "__main__":
    print(table(parse_flags(Selection, description=__doc__)))
