"""One HTML file that needs no other: no script, no link, and its figures inside it."""

import base64
import re
from html import escape

from cleanrl_style.report import games, tables
from cleanrl_style.report.curves import View
from cleanrl_style.report.figures import metric_figures
from cleanrl_style.report.results import BINS
from cleanrl_style.report.study import MOST_DRAWN, Study
from cleanrl_style.report.suites import Suite

CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 62rem; margin: 2.5rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { margin: 0; font-size: 1.8rem }
h2 { margin: 2.5rem 0 .4rem; font-size: 1.25rem; border-bottom: 1px solid #d8dde3 }
h3 { margin: 1.8rem 0 .2rem; font-size: 1rem }
p { margin: .3rem 0 .8rem; color: #4a535e }
img { display: block; max-width: 100%; margin: .8rem auto; break-inside: avoid }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 14px;
        font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #1c2128 }
tr.first td { border-top: 1px solid #e6e9ed }
.number { text-align: right }
td.number { white-space: nowrap }
.number span { color: #66707c; font-size: 12.5px }
.notice { background: #fff6df; border-left: 3px solid #e69f00; padding: .5rem .8rem }
summary { cursor: pointer; padding: .2rem 0 }
"""


def render(
    study: Study, suites: list[Suite], view: View, title: str, files: dict[str, bytes]
) -> str:
    def figure(name: str) -> str:
        if f"{name}.svg" not in files:
            return ""
        data = base64.b64encode(files[f"{name}.svg"]).decode()
        return f'<img alt="{name}" src="data:image/svg+xml;base64,{data}">'

    parts = [_tag("h1", title), _tag("p", tables.overview(study))]
    if study.problems:
        named = tables.count(len({problem.name for problem in study.problems}), "run")
        parts += [f'<p class="notice">{named} left out or flagged: <a href="#notes">why</a>.</p>']
    hardware = sorted({run.hardware for run in study.runs})
    caption = (
        f"The mean return of training episodes, exploration included, in {BINS} spans a run. "
        f"Bands are 95% bootstrap intervals over seeds. Timed on {', '.join(hardware)}"
    )
    caption += ": these machines differ, so compare times with care." if hardware[1:] else "."
    if len(study.methods) > MOST_DRAWN:
        caption += f" Figures show the best {MOST_DRAWN} methods, and tables all of them."
    if view.smooth > 1:
        caption += f" Each seed's curves are moving averages of {view.smooth} points."
    if view.published.baselines:
        caption += " Dashed lines are published means, as their sources give them."
    parts += [
        _tag("h2", "Learning curves"),
        _tag("p", caption),
        figure("curves") or figure("curves-by-step") + figure("curves-by-time"),
    ]
    if evaluations := figure("curves-evaluation"):
        caption = "The mean return of each evaluation, for the seeds that had several."
        parts += [_tag("h3", "Evaluation during training"), _tag("p", caption), evaluations]
    for metric, name in metric_figures(view).items():
        parts += [_tag("h3", metric), figure(name)]
    by_game = games.make_games(study, suites, view.published)
    parts += [
        _tag("h2", "Final scores"),
        _tag("p", by_game.caption),
        _table(games.as_table(by_game), 1),
        *(_tag("p", note) for note in view.published.notes),
        _tag("h3", "Seeds, steps and time"),
        _tag("p", "The mean over seeds, with Student's t interval. A single seed has none."),
        _table(tables.score_table(study), 2),
    ]
    for suite in suites:
        parts += [
            _tag("h2", f"{suite.title}: {suite.scale}"),
            _tag("p", suite.description),
            _tag("h3", "Aggregates"),
            _tag(
                "p",
                "The IQM is the mean of the middle half of all runs. The median and the mean are "
                "of the tasks' means. Intervals are 95% stratified bootstraps (Agarwal et al., "
                "2021). They need two seeds a task, and are too narrow with few.",
            ),
            figure(f"{suite.key}-aggregates"),
            _table(tables.aggregate_table(suite), 1),
        ]
        if suite.atari_5:
            parts += [
                _tag("h3", "Atari-5"),
                _tag(
                    "p",
                    "The median of the 57 games, estimated from five (Aitchison et al., 2023). "
                    "Early in training it can be far from the true median.",
                ),
                _table(tables.atari_5_table(suite), 1),
            ]
        parts += [
            _tag("h3", "Performance profiles"),
            _tag("p", "The share of runs that score above each threshold. Higher is better."),
            figure(f"{suite.key}-profiles"),
        ]
        if suite.improvements:
            parts += [
                _tag("h3", "Probability of improvement"),
                _tag(
                    "p",
                    "The chance that a run of one method beats a run of another on a random task, "
                    "by any margin. An interval that holds 0.5 leaves their order open.",
                ),
                figure(f"{suite.key}-improvement"),
                _table(tables.improvement_table(suite), 2),
            ]
    if study.problems:
        rows = [["Run", "Note"], *([p.name, p.text] for p in study.problems)]
        parts += ['<h2 id="notes">Runs left out or flagged</h2>', _table(rows, 2)]
    parts.append(_tag("h2", "Settings"))
    for method in study.methods:
        settings = _table(tables.settings_table(study, method), 2)
        parts.append(f"<details>{_tag('summary', method)}{settings}</details>")
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"{_tag('title', title)}<style>{CSS}</style>"
    return "\n".join(['<!doctype html><html lang="en">', f"<head>{head}</head><body>", *parts, ""])


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(tables.printable(text))}</{name}>"


def _table(table: tables.Table, labels: int) -> str:
    """The first `labels` columns are text, and the rest numbers."""
    lines, above = [], None
    for index, (first, *rest) in enumerate(table):
        tag = "td" if index else "th"
        cells = [_tag(tag, text) for text in [first * (first != above), *rest[: labels - 1]]]
        for text in rest[labels - 1 :]:
            value = re.sub(r" ([\[±].*)", r" <span>\1</span>", escape(tables.printable(text)))
            cells.append(f'<{tag} class="number">{value}</{tag}>')
        lines.append(('<tr class="first">' if first != above else "<tr>") + "".join(cells))
        above = first
    return "\n".join(['<div class="scroll"><table>', *lines, "</table></div>"])
