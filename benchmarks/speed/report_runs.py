"""Write made-up run folders, as large as real ones, to time `cleanrl-style report` on.

Runs share a few logs through hard links, so gigabytes of logs take little disk.
"""

import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cleanrl_style.args import Count
from cleanrl_style.flags import parse_flags
from cleanrl_style.report import human
from cleanrl_style.runtime.folder import FORMAT_VERSION, RunFolder
from cleanrl_style.runtime.scripts import find_script

DISTINCT_LOGS = 11


@dataclass
class Args:
    out: Path
    methods: Count = 4
    games: Count = 50
    seeds: Count = 5
    steps: Count = 10_000_000


def log_text(steps: int, rng: np.random.Generator) -> str:
    """A row of means every 1,000 steps, and an episode every 500."""
    lines, best = [], rng.uniform(500, 5000)
    for step in range(500, steps + 1, 500):
        score = round(best * (step / steps) ** 0.5 * rng.uniform(0.5, 1.5), 0)
        rows = [{"charts/episodic_return": score, "charts/episodic_length": 500}]
        if step % 1000 == 0:
            means = {key: rng.random() for key in ("charts/epsilon", "losses/loss", "losses/q")}
            counts = {"charts/updates": step // 4, "charts/target_syncs": step // 10_000}
            rows.append(means | counts | {"charts/SPS": 2000.0})
        lines += [json.dumps({"global_step": step} | row) + "\n" for row in rows]
    return "".join(lines)


def main(args: Args) -> None:
    rng, script = np.random.default_rng(0), find_script("c51_atari")
    table = Path(human.__file__).with_name("atari57.csv").read_text().splitlines()
    games = [line.split(",")[0] for line in table[1 : args.games + 1]]
    grid = itertools.product(games, range(args.methods), range(args.seeds))
    logs: list[Path] = []
    for game, method, seed in grid:
        folder = RunFolder(args.out / f"{game}__{method}__{seed}")
        folder.path.mkdir(parents=True)
        flags = {"env_id": game, "exp_name": script.stem, "seed": seed, "n_atoms": 4 + method}
        flags |= {"total_timesteps": args.steps, "num_envs": 16, "log_frequency": 1000}
        config = {
            "format_version": FORMAT_VERSION,
            "script": script.name,
            "protocol": "classic",
            "args": flags | {f"flag_{n}": n for n in range(30)},
            "operational_args": ["exp_name", "log_frequency"],
            "hardware": {"cpu": "no machine"},
        }
        scores = rng.uniform(500, 5000 + 500 * method, 10).tolist()
        result = {"global_step": args.steps, "seconds": args.steps / 2000, "eval_returns": scores}
        folder.config.write_text(json.dumps(config))
        folder.result.write_text(json.dumps(result))
        shutil.copy(script, folder.path)
        if len(logs) < DISTINCT_LOGS:
            folder.metrics.write_text(log_text(args.steps, rng))
            logs.append(folder.metrics)
        else:
            folder.metrics.hardlink_to(logs[rng.integers(DISTINCT_LOGS)])


if __name__ == "__main__":
    main(parse_flags(Args))
