"""Run folders with chosen numbers in them, and what a report makes of them."""

import csv
import json
from pathlib import Path

from cleanrl_style.report.reading import read_all
from cleanrl_style.report.study import make_study


def study(*paths, metrics=(), **options):
    return make_study(read_all([Path(path) for path in paths or ["runs"]], metrics), **options)


def read_csv(name):
    return list(csv.DictReader(Path("report", name).read_text().splitlines()))


def fake_run(
    path,
    score=1.0,
    *,
    env_id="CartPole-v1",
    seed=1,
    exp_name="agent",
    protocol=None,
    source="LOSS = 1\n",
    episodes=None,
    steps=1000,
    seconds=10.0,
    diverged_at=None,
    rows=(),
    config=None,
    **flags,
):
    """`episodes` are (step, return). By default the return climbs evenly to `score`.

    `rows` go into the log as well, and `config` into config.json.
    """
    folder = Path(path)
    folder.mkdir(parents=True)
    args = {"env_id": env_id, "seed": seed, "exp_name": exp_name, "total_timesteps": steps}
    args |= {"preset": "paper", "num_envs": 4, "log_frequency": 100, "run_dir": str(folder)}
    stored = {
        "format_version": 1,
        "script": "agent.py",
        "protocol": protocol,
        "args": args | {"protocol": protocol} | flags,
        "operational_args": ["exp_name", "run_dir", "log_frequency", "cuda"],
        "hardware": {"cpu": "a CPU", "gpu": None},
    }
    if episodes is None:
        episodes = [(step, (score or 1) * step / steps) for step in range(20, steps + 1, 20)]
    rows = [*rows, *({"global_step": t, "charts/episodic_return": x} for t, x in episodes)]
    rows += [{"global_step": t, "charts/SPS": steps / seconds} for t in range(100, steps + 1, 100)]
    rows.sort(key=lambda row: row["global_step"])
    result = {"global_step": steps, "seconds": seconds, "eval_returns": []}
    if score is not None:
        result["eval_returns"] = [score - 1, score + 1]
    if diverged_at is not None:
        rows = [row for row in rows if row["global_step"] <= diverged_at]
        time = seconds * diverged_at / steps
        result = {"global_step": diverged_at, "seconds": time, "cause": "losses/loss is nan"}
    (folder / "config.json").write_text(json.dumps(stored | (config or {})))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / ("diverged.json" if "cause" in result else "result.json")).write_text(
        json.dumps(result)
    )
    (folder / "agent.py").write_text(source)
    return folder
