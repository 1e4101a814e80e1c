"""One look for every figure, and the files that it is saved as."""

import io
from contextlib import AbstractContextManager
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cleanrl_style.report.results import write_file
from cleanrl_style.report.statistics import Array, Estimate

FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": None}

# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#7f3c8d", "#8c564b", "#808080", "#a6b800", "#e0115f"),
)

STYLE = {
    "text.parse_math": False,  # labels are users' text, in which $ is only a dollar
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.08,
    "savefig.dpi": 170,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "cleanrl-style",
}


def style() -> AbstractContextManager[None]:
    """Draw and save within this, so that a user's matplotlibrc changes nothing."""
    return matplotlib.style.context(["default", STYLE])


def band(axes: Axes, x: Array, estimate: Estimate, color: str, label: str = "") -> None:
    axes.fill_between(x, estimate.low, estimate.high, color=color, alpha=0.18, linewidth=0)
    axes.plot(x, estimate.value, color=color, linewidth=1.6, label=label)


def render(figure: Figure, name: str) -> dict[str, bytes]:
    """A file in each format. Without dates, so that the same data gives the same bytes."""
    files = {}
    for suffix, metadata in FORMATS.items():
        content = io.BytesIO()
        figure.savefig(content, format=suffix, metadata=metadata)
        figure.set_layout_engine("none")  # it is the slow part, and once is enough
        files[f"{name}.{suffix}"] = content.getvalue()
    return files


def save(figure: Figure, folder: Path, name: str) -> None:
    for file, content in render(figure, name).items():
        write_file(folder / file, content)
