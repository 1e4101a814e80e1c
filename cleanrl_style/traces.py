"""Follow tabular methods as they learn, then print, save and draw what they did."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from cleanrl_style.mdp import MDP
from cleanrl_style.report import style as plots
from cleanrl_style.report.statistics import Array, Estimate, mean_interval
from cleanrl_style.wrappers.errors import UserError

MOST_POINTS = 200
MEASURES = {
    "change": "W1 between successive iterates",
    "distance": "W1 to the fixed point",
    "q_error": "Largest error in Q",
}


class Trace(NamedTuple):
    iterations: list[int]
    shown: Array
    """[seed, iteration, atom] probabilities at one state and action."""
    measures: dict[str, Array]
    """[seed, iteration], each the largest over states and actions."""


def w1(p: Tensor, q: Tensor, atoms: Tensor) -> Tensor:
    """The largest Wasserstein-1 distance over the states and actions of each seed."""
    return ((p - q).cumsum(-1)[..., :-1].abs() @ atoms.diff()).amax((-2, -1))


def follow(iterates: Iterator[Tensor], count: int, mdp: MDP, limit: Tensor) -> Trace:
    """`iterates` yields η_0, η_1, ..., and may change one table in place."""
    kept = {*np.linspace(1, count, MOST_POINTS).round().astype(int).tolist()}
    kept |= {10**n for n in range(len(str(count)))}
    z, shown, rows = mdp.atoms, [], []
    before = next(iterates).clone()
    for t, eta in zip(range(1, count + 1), iterates, strict=False):
        if t in kept:
            shown.append(eta[:, mdp.shown[0], mdp.shown[1]].clone())
            q_error = ((eta - limit) @ z).abs().amax((1, 2))
            rows.append(torch.stack([w1(eta, before, z), w1(eta, limit, z), q_error]))
        if t + 1 in kept:
            before = eta.clone()
    measures = dict(zip(MEASURES, torch.stack(rows, -1).numpy(), strict=True))
    return Trace(sorted(kept), torch.stack(shown, 1).numpy(), measures)


def make_folder(run_dir: str) -> Path:
    folder = Path(run_dir).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot use --run-dir {folder}: {error.strerror}") from None
    return folder


def publish(
    traces: dict[str, Trace], mdp: MDP, limit: Tensor, folder: Path, flags: dict[str, Any]
) -> None:
    """`flags` are those of agents/tabular.py."""
    lines = ["method,measure,iteration,mean,low,high"]
    summary = [f"Means over {flags['seeds']} seeds, with 95% intervals"]
    for measure, meaning in MEASURES.items():
        summary.append(f"\n{meaning}")
        for name, trace in traces.items():
            if measure not in trace.measures:
                continue
            estimates = zip(trace.iterations, *mean_interval(trace.measures[measure]), strict=True)
            for t, mean, low, high in estimates:
                lines.append(f"{name},{measure},{t},{mean:.6g},{low:.6g},{high:.6g}")
                if t == trace.iterations[-1] or (t > 1 and str(t).rstrip("0") == "1"):
                    interval = "" if np.isnan(low) else f" [{low:.3g}, {high:.3g}]"
                    summary.append(f"  {name:9} iteration {t:<9,} {mean:.3g}{interval}")
    (folder / "tabular.csv").write_text("\n".join(lines) + "\n")
    (folder / "tabular.json").write_text(json.dumps(flags, indent=2) + "\n")
    with plots.style():
        figure = _draw(traces, mdp, limit, sampled=flags["mode"] == "sampled")
        ties = " (CDRL breaks ties within {tie_tolerance:g} at random)" * (
            flags["task"] == "control"
        )
        figure.suptitle(("{env_id}: {mode} {task}" + ties).format(**flags))
        plots.save(figure, folder, "tabular")
    print("\n".join(summary))
    print(f"\nWrote {folder / 'tabular.png'}, and beside it the PDF, the SVG and a CSV")


def _draw(traces: dict[str, Trace], mdp: MDP, limit: Tensor, sampled: bool) -> Figure:
    figure = Figure((9, 6))
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    z, where = mdp.atoms.numpy(), "at state {}, action {}".format(*mdp.shown)
    shades = colormaps["viridis"](np.linspace(0, 0.9, len(z)))
    panels = top.subplots(1, len(traces), sharey=True, squeeze=False)[0]
    q_axes, w1_axes = bottom.subplots(1, 2)
    measure = "distance" if sampled else "change"
    for index, (axes, (name, trace)) in enumerate(zip(panels, traces.items(), strict=True)):
        t, color = trace.iterations, plots.COLORS[index]
        for k, atom in enumerate(z):
            named = k % -(-len(z) // 6) == 0
            label = f"z = {atom:.3g}" if named else None
            axes.plot(t, trace.shown[0, :, k], color=shades[k], label=label, linewidth=1.3)
        axes.set(title=f"{name} {where} (first seed)", xlabel="Iteration")
        q_axes.plot(t, trace.shown[0] @ z, "--" if index else "-", color=color, label=name)
        if measure in trace.measures:
            values = trace.measures[measure].clip(min=1e-16)  # an exact 0 has no logarithm
            spread = Estimate(values.mean(0), values.min(0), values.max(0))
            plots.band(w1_axes, np.array(t), spread, color, name)
    panels[0].set_ylabel("Probability of each atom")
    top.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    q_axes.axhline(float(limit[mdp.shown] @ mdp.atoms), color="grey", lw=0.8, label="limit")
    q_axes.set(title=f"Q {where} (first seed)", xlabel="Iteration")
    w1_axes.set(title=MEASURES[measure], xlabel="Iteration", ylabel="Mean and range of seeds")
    w1_axes.set(xscale="log" if sampled else "linear", yscale="log")
    for axis in (w1_axes.xaxis, w1_axes.yaxis):  # the default labels need mathtext, which is off
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    q_axes.legend()
    w1_axes.legend()
    return figure
