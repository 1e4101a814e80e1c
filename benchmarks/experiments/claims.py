"""The papers' claims about trained agents, each with its figure and verdict.

It trains the runs that are not yet recorded, one a core. Stop it at any time, and start it again.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from benchmarks import markdown
from benchmarks.experiments import papers as ex
from benchmarks.experiments.findings import Claim, conclusion, findings
from benchmarks.experiments.intervals import draw
from benchmarks.experiments.recorded import Cell, RecordOptions, obtain
from cleanrl_style.args import one_of
from cleanrl_style.flags import parse_flags
from cleanrl_style.report.results import Result
from cleanrl_style.wrappers.errors import UserError

BETAS = ADVISED, UNIFORM, _ = ("Beta(0.1, 1)", "Beta(1, 1)", "Beta(0.1, 0.1)")
NOT_WALKER = tuple(task for task in ex.SIX_TASKS if task != ex.WALKER)
# fmt: off
CLAIMS = {
    "c51-dqn": Claim(
        "C51 ends above DQN on most games",
        "final", ("C51",), "above", "DQN", ex.GAMES, 2),
    "os-start": Claim(
        "OS-C51 starts faster than C51 on most games",
        "start", ("OS-C51",), "above", "C51", ex.GAMES, 2),
    "os-pong": Claim(
        "OS-C51 starts faster than C51 on Pong",
        "start", ("OS-C51",), "above", "C51", (ex.PONG,)),
    "os-rainbow": Claim(
        "Not in the paper: Rainbow too starts faster on Pong with the one-step target",
        "start", ("One-step Rainbow",), "above", "Rainbow", (ex.PONG,)),
    "os-end": Claim(
        "C51 ends above OS-C51 on two games",
        "final", ("C51",), "above", "OS-C51", (ex.BEAM_RIDER, ex.BREAKOUT)),
    "os-4-atoms": Claim(
        "With 4 atoms, OS-C51 ends level with C51",
        "final", ("OS-C51, 4 atoms",), "level", "C51, 4 atoms", ex.GAMES),
    "mixing-walker": Claim(
        "Fig. 3: DDM ends above no mixing on BipedalWalker",
        "final", BETAS, "above", "No mixing", (ex.WALKER,)),
    "mixing-end": Claim(
        "Fig. 3: on most other tasks, DDM and no mixing end level",
        "final", BETAS, "level", "No mixing", NOT_WALKER, 3),
    "mixing-speed": Claim(
        "Fig. 3: DDM learns faster than no mixing on half the tasks or more",
        "curve", BETAS, "above", "No mixing", ex.SIX_TASKS, 3),
    "gumbel-end": Claim(
        "Fig. 4: DDM and Gumbel end level",
        "final", BETAS, "level", "Gumbel", ex.DISCRETE_TASKS),
    "gumbel-speed": Claim(
        "Fig. 4: with some Beta, DDM learns faster than Gumbel on most tasks",
        "curve", BETAS, "above", "Gumbel", ex.DISCRETE_TASKS, 2),
    "gumbel-uniform": Claim(
        "Fig. 4: with Beta(1, 1), DDM learns as fast as Gumbel",
        "curve", (UNIFORM,), "level", "Gumbel", ex.DISCRETE_TASKS),
    "reinforce-ddm": Claim(
        "Fig. 4: DDM learns faster than REINFORCE",
        "curve", BETAS, "above", "REINFORCE", ex.DISCRETE_TASKS),
    "reinforce-gumbel": Claim(
        "Fig. 4: Gumbel learns faster than REINFORCE",
        "curve", ("Gumbel",), "above", "REINFORCE", ex.DISCRETE_TASKS),
    "sac-level": Claim(
        "Fig. 5: DDM ends level with SAC",
        "final", BETAS, "level", "SAC", (ex.WALKER, ex.REACHER)),
    "swimmer": Claim(
        "Fig. 5: DDM ends above SAC on Swimmer",
        "final", BETAS, "above", "SAC", (ex.SWIMMER,)),
    "swimmer-0.999": Claim(
        "Fig. 5: DDM ends above SAC on Swimmer, with a longer horizon",
        "final", BETAS, "above", "SAC", (ex.PATIENT_SWIMMER,)),
    "beta-speed": Claim(
        "Another Beta than (0.1, 1) changes the speed on half the tasks or more",
        "curve", BETAS[1:], "differs", ADVISED, ex.SIX_TASKS, 3),
    "beta-advice": Claim(
        "Beta(0.1, 1) is a prudent choice: it ends level with Beta(1, 1)",
        "final", (ADVISED,), "level", UNIFORM, ex.SIX_TASKS),
    "exact-sum": Claim(
        "Not in the paper: DDM learns faster than exact-sum SAC on most tasks",
        "curve", BETAS, "above", "Exact sum", ex.DISCRETE_TASKS, 2),
    "atari-ddm": Claim(
        "Not in the paper: on Atari, DDM ends level with exact-sum SAC",
        "final", (UNIFORM,), "level", "Exact sum", (ex.PONG,)),
    "atari-gumbel": Claim(
        "Not in the paper: so does Gumbel",
        "final", ("Gumbel",), "level", "Exact sum", (ex.PONG,)),
}
# fmt: on


@dataclass(kw_only=True)
class Selection(RecordOptions):
    only: Annotated[tuple[str, ...], one_of(CLAIMS)] = tuple(CLAIMS)
    """the claims to test"""
    env_ids: tuple[str, ...] = ()
    """only these tasks"""
    scale: ex.Scale = "cpu"
    """short runs, the few that planned them, or the papers' settings, which want a GPU"""


def table(options: Selection) -> str:
    claims = {name: CLAIMS[name] for name in options.only}
    env_ids = {task: task.split(",")[0] for claim in claims.values() for task in claim.tasks}
    if unknown := {*options.env_ids} - {*env_ids.values()}:
        tasks = ", ".join(sorted({*env_ids.values()}))
        raise UserError(f"--env-ids {min(unknown)}: these claims are about {tasks}")
    chosen = dict.fromkeys(
        (method, task)
        for claim in claims.values()
        for task in claim.tasks
        for method in (*claim.methods, claim.other)
        if env_ids[task] in (options.env_ids or [env_ids[task]])
    )
    runs = _obtain(chosen, options)
    stand_ins = {}
    if options.scale == "cpu":
        stand_ins = _obtain(chosen, replace(options, scale="pilot", dry_run=True, out=""))
    rows, drawn = [], {}
    for name, claim in claims.items():
        # The papers' own settings are part of their claims. The quick presets are ours.
        counted = findings(claim, runs, needs_equal_settings=options.scale != "paper")
        pilot = findings(claim, stand_ins, needs_equal_settings=True)
        shown = {task: found.as_pilot() for task, found in pilot.items()} | counted
        drawn[claim.text] = [shown[task] for task in claim.tasks if task in shown]
        figures = "<br>".join(map(str, drawn[claim.text]))
        rows.append([claim.text, f"`{name}`", figures, conclusion(claim, [*counted.values()])])
    if options.out:
        draw(drawn, Path(options.out).expanduser())
    return markdown.table(["Claim", "`--only`", "Difference, by task (seeds)", "Verdict"], rows)


def _obtain(chosen: Iterable[tuple[str, str]], options: Selection) -> dict[Cell, list[Result]]:
    return obtain([ex.cell(method, task, options.scale) for method, task in chosen], options)


if __name__ == "__main__":
    print(table(parse_flags(Selection, description=__doc__)))
