"""One figure of every claim's intervals."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.experiments.findings import Finding
from benchmarks.experiments.verdicts import FAILS, HOLDS, MARGIN, OPEN
from cleanrl_style.report.style import COLORS, save, style

OUTCOMES = {HOLDS: ("Holds", COLORS[0]), FAILS: ("Fails", COLORS[1]), OPEN: ("Open", COLORS[9])}
LIMIT = 1.5


def draw(claims: dict[str, list[Finding]], folder: Path) -> None:
    """Two columns of claims. Under each one's text is a row for each of its tasks."""
    heights = np.cumsum([len(findings) + 1.5 for findings in claims.values()])
    split = int(np.searchsorted(heights, heights[-1] / 2)) + 1
    height = max(heights[split - 1], heights[-1] - heights[split - 1])
    with style():
        figure = Figure(figsize=(13, 1.2 + 0.19 * height))
        columns = [*claims.items()][:split], [*claims.items()][split:]
        for axes, column in zip(figure.subplots(1, 2), columns, strict=True):
            y, ticks = 0.0, {}
            for text, findings in column:
                white = {"color": "white", "pad": 0.5}
                axes.text(-LIMIT, y, text, weight="bold", size=8, va="center", bbox=white)
                for task, (outcome, *numbers, learned), *_, is_current in findings:
                    ticks[y := y + 1] = task
                    middle, low, high = np.array(numbers) / (learned or 1)
                    color = OUTCOMES[outcome][1]
                    axes.plot([low, high], [y, y], color=color, lw=2 if is_current else 0.7)
                    axes.plot(middle, y, "o", ms=4, color=color, mfc=color if is_current else "w")
                y += 1.5
            axes.axvspan(-MARGIN, MARGIN, color="#eeeeee", zorder=0)
            axes.axvline(0, color="black", linewidth=0.6, zorder=1)
            axes.set_yticks([*ticks], [*ticks.values()], size=8)
            axes.set(xlim=(-LIMIT, LIMIT), ylim=(height - 1, -1))
            axes.set_xlabel("First method minus second, as a share of what was learned")
            axes.grid(False)
        keys = [Line2D([], [], color=color, label=label) for label, color in OUTCOMES.values()]
        keys.append(
            Line2D([], [], marker="o", color="k", mfc="w", ls="", label="Pilot, or earlier code")
        )
        figure.legend(handles=keys, loc="outside upper center", ncols=len(keys))
        folder.mkdir(parents=True, exist_ok=True)
        save(figure, folder, "claims")
