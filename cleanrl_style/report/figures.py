"""Learning curves, aggregates, performance profiles and probabilities of improvement."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from cleanrl_style.report import curves
from cleanrl_style.report.curves import Quantity, View
from cleanrl_style.report.published import Published
from cleanrl_style.report.statistics import Estimate, mean_band
from cleanrl_style.report.study import MOST_DRAWN, Study
from cleanrl_style.report.style import COLORS, band
from cleanrl_style.report.suites import Suite
from cleanrl_style.report.tables import credits, printable

Colors = dict[str, str]
Lines = dict[str, dict[str, Any]]
"""A legend's labels, and how each one's line is drawn."""

COLUMNS = 4
FRAMES_A_STEP = 4
NAMES = re.compile(
    r"curves(-by-step|-by-time|-evaluation|-of-[\w-]*)?"
    r"|(atari|tasks)-(aggregates|profiles|improvement)"
)


def draw(study: Study, suites: list[Suite], view: View) -> Iterator[tuple[str, Figure]]:
    colors = dict(zip(study.drawn(), COLORS, strict=False))
    by_step, by_time = ([(env, timed) for env in study.cells] for timed in (False, True))
    columns = math.ceil(len(by_step) / math.ceil(len(by_step) / COLUMNS))

    def grid(quantity: Quantity, panels: list[tuple[str, bool]], columns: int = columns) -> Figure:
        return _curves(study, view, quantity, panels, columns, colors)

    if len(by_step) <= COLUMNS:
        yield "curves", grid(curves.training(study), by_step + by_time, max(2, columns))
    yield "curves-by-step", grid(curves.training(study), by_step)
    yield "curves-by-time", grid(curves.training(study), by_time)
    if any(run.evaluations for run in study.runs):
        yield "curves-evaluation", grid(curves.evaluation(study), by_step)
    for metric, name in metric_figures(view).items():
        yield name, grid(curves.metric(metric), by_step)
    for suite in suites:
        yield f"{suite.key}-aggregates", _aggregates(suite, colors)
        yield f"{suite.key}-profiles", _profiles(suite, colors)
        if suite.improvements:
            yield f"{suite.key}-improvement", _improvement(suite, colors)


def metric_figures(view: View) -> dict[str, str]:
    names: dict[str, str] = {}
    for metric in view.metrics:
        name = "curves-of-" + re.sub(r"\W", "-", metric.lower())[:50]
        names[metric] = name + f"-{len(names)}" * (name in names.values())
    return names


def _curves(
    study: Study,
    view: View,
    quantity: Quantity,
    panels: list[tuple[str, bool]],
    columns: int,
    colors: Colors,
) -> Figure:
    compares = quantity.is_return and not all(timed for _, timed in panels)
    published = view.published if compares else Published()
    dashed: Lines = {
        baseline.label: {
            "color": COLORS[(len(colors) + index) % len(COLORS)],
            "linestyle": (0, (4, 1.5)),
            "linewidth": 1.2,
            "markersize": 4,
        }
        for index, baseline in enumerate(published.baselines)
    }
    rows = math.ceil(len(panels) / columns)
    width = max(4.5, 3 * columns, 8 * (columns > 1))
    figure = _with_legend(width, 2.6 * rows, _solid(colors) | dashed, credits(published))
    grid = figure.add_gridspec(rows, columns)
    for index, (env, timed) in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        cell = study.cells[env]
        scale, end, label = _x_axis(study, env, view, timed)
        for method in filter(colors.__contains__, cell):
            x, values = curves.seed_curves(cell[method], quantity, timed)
            if len(x):
                estimate = mean_band(curves.smoothed(values, view.smooth))
                band(axes, x * scale, estimate, colors[method])
        for baseline in published.baselines:
            if not timed and (points := baseline.curves.get(env)):
                axes.plot(points.steps * scale, points.mean, zorder=1.5, **dashed[baseline.label])
        for line in axes.lines:
            if np.size(line.get_xdata()) == 1:  # a line of one point would not show
                line.set_marker("o")
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        if not axes.lines:
            text = "No episode ended" if quantity.is_return else "Not logged"
            axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", color="grey")
            axes.set(xlim=(0, end * scale or 1), yticks=[])
        axes.set_title(_label(env, 34), y=1)  # a given y spares a search for one
        axes.set(xlabel=label, ylabel="" if index % columns else _label(quantity.label))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=not timed))
        if not timed:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _x_axis(study: Study, env: str, view: View, timed: bool) -> tuple[float, float, str]:
    """The factor from steps or seconds to the axis's unit, the most of them, and its label."""
    runs = [run for some in study.cells[env].values() for run in some]
    if timed:
        longest = max(run.seconds[-1] for run in runs)
        units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
        unit, size = units[(longest < 7200) + (longest < 180)]
        return 1 / size, longest, f"Wall clock ({unit})"
    if view.x_axis == "frames" and runs[0].protocol:
        return FRAMES_A_STEP, study.steps(env), "Frames"
    return 1, study.steps(env), "Agent steps"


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
    figure = _with_legend(5, 3, _solid({method: colors[method] for method in suite.profiles}))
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


def _solid(colors: Colors) -> Lines:
    return {method: {"color": color, "linewidth": 2.5} for method, color in colors.items()}


def _with_legend(width: float, height: float, entries: Lines, notes: Sequence[str] = ()) -> Figure:
    """Sizes are in inches, of which a character takes up to 0.075 and a line 0.2."""
    labels = [_label(method, int(width * 11)) for method in entries]
    widths = sorted(0.6 + 0.075 * max(map(len, label.split("\n"))) for label in labels)
    columns = max(1, int((np.cumsum(widths[::-1]) <= width).sum()))
    rows = math.ceil(len(labels) / columns)
    columns, lines = math.ceil(len(labels) / (rows or 1)), rows * _lines(labels)
    footer = [line for note in notes for line in textwrap.wrap(note, int(width * 19))]
    figure = Figure((width, height + 0.15 + 0.2 * lines + 0.13 * len(footer)))
    if footer:
        figure.supxlabel("\n".join(footer), fontsize=6.5, color="#555555")
    handles = [Line2D([], [], **line) for line in entries.values()]
    if handles:
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def _height(labels: list[str], rows: int = 0) -> float:
    return 0.9 + (rows or len(labels)) * (0.14 + 0.16 * _lines(labels))


def _lines(labels: list[str]) -> int:
    return 1 + max((label.count("\n") for label in labels), default=0)


def _label(text: str, width: int = 36) -> str:
    return textwrap.fill(printable(text), width, max_lines=5, placeholder=" …")
