"""Learning curves, aggregates, performance profiles and probabilities of improvement."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from cleanrl_style.report.results import BINS, Result
from cleanrl_style.report.statistics import Array, Estimate, mean_band
from cleanrl_style.report.study import MOST_DRAWN, Study
from cleanrl_style.report.style import COLORS, band
from cleanrl_style.report.suites import Suite
from cleanrl_style.report.tables import printable

Colors = dict[str, str]

COLUMNS = 4
NAMES = (
    *("curves", "curves-by-step", "curves-by-time"),
    *(f"{a}-{b}" for a in ("atari", "tasks") for b in ("aggregates", "profiles", "improvement")),
)


def draw(study: Study, suites: list[Suite]) -> Iterator[tuple[str, Figure]]:
    colors = dict(zip(study.drawn(), COLORS, strict=False))
    by_step, by_time = ([(env, timed) for env in study.cells] for timed in (False, True))
    columns = math.ceil(len(by_step) / math.ceil(len(by_step) / COLUMNS))
    if len(by_step) <= COLUMNS:
        yield "curves", _curves(study, by_step + by_time, max(2, columns), colors)
    yield "curves-by-step", _curves(study, by_step, columns, colors)
    yield "curves-by-time", _curves(study, by_time, columns, colors)
    for suite in suites:
        yield f"{suite.key}-aggregates", _aggregates(suite, colors)
        yield f"{suite.key}-profiles", _profiles(suite, colors)
        if suite.improvements:
            yield f"{suite.key}-improvement", _improvement(suite, colors)


def seed_curves(runs: list[Result], timed: bool) -> tuple[Array, Array]:
    """Common x, and [seed, x] returns. A run that has ended keeps its last value."""
    ends = np.arange(1, BINS + 1) / BINS
    xs = [np.array(run.seconds) if timed else ends * run.steps for run in runs]
    longest = max(xs, key=lambda x: x[-1])
    ys = [np.array(run.returns, float) for run in runs]
    return longest, np.array([np.interp(longest, x, y) for x, y in zip(xs, ys, strict=True)])


def _curves(study: Study, panels: list[tuple[str, bool]], columns: int, colors: Colors) -> Figure:
    rows = math.ceil(len(panels) / columns)
    figure = _with_legend(max(4.5, 3 * columns, 8 * (columns > 1)), 2.6 * rows, colors)
    grid = figure.add_gridspec(rows, columns)
    for index, (env, timed) in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        cell = study.cells[env]
        longest = max(run.seconds[-1] for runs in cell.values() for run in runs)
        units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
        unit, size = units[(longest < 7200) + (longest < 180)]
        for method in filter(colors.__contains__, cell):
            x, curves = seed_curves(cell[method], timed)
            band(axes, x / size if timed else x, mean_band(curves), colors[method])
        axes.set_title(_label(env, 34), y=1)  # a given y spares a search for one
        axes.set_xlabel(f"Wall clock ({unit})" if timed else "Agent steps")
        axes.set_ylabel("" if index % columns else "Training return")
        axes.set_xlim(left=0)
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        if not timed:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _aggregates(suite: Suite, colors: Colors) -> Figure:
    methods = list(suite.aggregates)[:MOST_DRAWN]
    labels = [_label(method) for method in methods]
    figure = Figure((9, _height(labels)))
    names = suite.aggregates[methods[0]]
    for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
        estimates = [suite.aggregates[method][name] for method in methods]
        _intervals(axes, labels, estimates, [colors.get(method, "grey") for method in methods])
        axes.set(title=name, xlabel=suite.scale.capitalize())
    return figure


def _profiles(suite: Suite, colors: Colors) -> Figure:
    figure = _with_legend(5, 3, {method: colors[method] for method in suite.profiles})
    axes = figure.subplots()
    for method, profile in suite.profiles.items():
        band(axes, suite.thresholds, profile, colors[method])
    axes.set(xlabel=f"{suite.scale.capitalize()} τ", ylabel="Share of runs above τ")
    axes.margins(x=0)
    return figure


def _improvement(suite: Suite, colors: Colors) -> Figure:
    pairs = list(suite.improvements)[:MOST_DRAWN]
    left, right = ([_label(pair[side]) for pair in pairs] for side in (0, 1))
    figure = Figure((9, _height(left + right, len(pairs))))
    axes = figure.subplots()
    estimates = [suite.improvements[pair] for pair in pairs]
    _intervals(axes, left, estimates, [colors.get(x, "grey") for x, _ in pairs])
    axes.axvline(0.5, color="grey", linestyle="--", linewidth=1)
    axes.set(xlim=(-0.02, 1.02), xticks=np.linspace(0, 1, 5), xlabel="P(left beats right)")
    other = axes.secondary_yaxis("right")
    other.set_yticks(range(len(pairs)), right)
    other.tick_params(length=0)
    other.spines[:].set_visible(False)
    return figure


def _intervals(axes: Axes, labels: list[str], estimates: list[Estimate], colors: list[str]) -> None:
    value, low, high = np.array(estimates).T
    rows = np.arange(len(labels))
    axes.hlines(rows, low, high, colors, linewidth=9, alpha=0.4)
    axes.scatter(value, rows, 28, colors, zorder=3)
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _with_legend(width: float, height: float, colors: Colors) -> Figure:
    """Sizes are in inches, of which a character takes up to 0.075 and a line 0.2."""
    labels = [_label(method, int(width * 11)) for method in colors]
    widths = sorted(0.6 + 0.075 * max(map(len, label.split("\n"))) for label in labels)
    columns = max(1, int((np.cumsum(widths[::-1]) <= width).sum()))
    lines = math.ceil(len(labels) / columns) * _lines(labels)
    figure = Figure((width, height + 0.15 + 0.2 * lines))
    handles = [Line2D([], [], color=color, linewidth=2.5) for color in colors.values()]
    if handles:
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def _height(labels: list[str], rows: int = 0) -> float:
    return 0.9 + (rows or len(labels)) * (0.14 + 0.16 * _lines(labels))


def _lines(labels: list[str]) -> int:
    return 1 + max((label.count("\n") for label in labels), default=0)


def _label(text: str, width: int = 36) -> str:
    return textwrap.fill(printable(text), width, max_lines=5, placeholder=" …")
