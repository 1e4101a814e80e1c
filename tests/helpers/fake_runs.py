"""Run folders with chosen numbers in them, for reports."""

import json
from pathlib import Path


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
    **flags,
):
    """`episodes` are (step, return). By default the return climbs evenly to `score`."""
    folder = Path(path)
    folder.mkdir(parents=True)
    args = {"env_id": env_id, "seed": seed, "exp_name": exp_name, "total_timesteps": steps}
    args |= {"preset": "paper", "num_envs": 4, "log_frequency": 100, "run_dir": str(folder)}
    config = {
        "format_version": 1,
        "script": "agent.py",
        "protocol": protocol,
        "args": args | {"protocol": protocol} | flags,
        "operational_args": ["exp_name", "run_dir", "log_frequency", "cuda"],
        "hardware": {"cpu": "a CPU", "gpu": None},
    }
    if episodes is None:
        episodes = [(step, (score or 1) * step / steps) for step in range(20, steps + 1, 20)]
    rows = [{"global_step": step, "charts/episodic_return": value} for step, value in episodes]
    rows += [{"global_step": t, "charts/SPS": steps / seconds} for t in range(100, steps + 1, 100)]
    rows.sort(key=lambda row: row["global_step"])
    result = {"global_step": steps, "seconds": seconds, "eval_returns": []}
    if score is not None:
        result["eval_returns"] = [score - 1, score + 1]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "result.json").write_text(json.dumps(result))
    (folder / "agent.py").write_text(source)
    return folder
