"""What the runs say of a claim, on each of its tasks and in all."""

from typing import NamedTuple, Self

from benchmarks.experiments.recorded import EARLIER, Cell, is_current
from benchmarks.experiments.verdicts import (
    FAILS,
    OPEN,
    Comparison,
    Measure,
    Relation,
    compare,
    confounds,
    verdict,
)
from cleanrl_style.report.results import Result


class Claim(NamedTuple):
    """On a task, it holds if any of `methods` has the relation to `other`."""

    text: str
    measure: Measure
    methods: tuple[str, ...]
    relation: Relation
    other: str
    tasks: tuple[str, ...]
    needed: int = 0
    """On how many tasks it must hold; 0 is all."""


class Finding(NamedTuple):
    task: str
    comparison: Comparison
    seeds: int
    notes: tuple[str, ...]
    is_current: bool

    def as_pilot(self) -> Self:
        return self._replace(notes=(*self.notes, "pilot"), is_current=False)

    def __str__(self) -> str:
        numbers = self.comparison.difference, self.comparison.low, self.comparison.high
        difference, low, high = (f"{n:.0f}" if abs(n) >= 10 else f"{n:.2f}" for n in numbers)
        return ", ".join([f"{self.task} ({self.seeds}): {difference} [{low}, {high}]", *self.notes])


def findings(
    claim: Claim, results: dict[Cell, list[Result]], needs_equal_settings: bool
) -> dict[str, Finding]:
    """By task, where the other method and at least one of the claim's own have run."""
    found = {}
    for task in claim.tasks:
        cells = {cell.method: cell for cell in results if cell.task == task}
        own = [cells[method] for method in claim.methods if method in cells]
        if not (own and (other := cells.get(claim.other))):
            continue
        tries = len(claim.methods)
        tried = {
            cell: compare(results[cell], results[other], claim.measure, claim.relation, tries)
            for cell in own
        }
        sign = -1 if claim.relation == "level" else 1
        size = float if claim.relation == "above" else abs
        best = max(own, key=lambda cell: (tried[cell].outcome, sign * size(tried[cell].difference)))
        comparison, notes = tried[best], [best.method] if tries > 1 else []
        if comparison.outcome == FAILS and len(own) < tries:
            comparison = comparison._replace(outcome=OPEN)
            notes.append("others not yet run")
        if needs_equal_settings and (unequal := confounds(results[best][0], results[other][0])):
            comparison = comparison._replace(outcome=OPEN)
            notes.append(f"confounded by {' and '.join(unequal)}")
        if diverged := sum(bool(run.diverged) for run in results[best] + results[other]):
            notes.append(f"{diverged} diverged")
        is_new = all(is_current(cell, results[cell]) for cell in (best, other))
        found[task] = Finding(task, comparison, len(other.seeds), (*notes,), is_new)
    return found


def conclusion(claim: Claim, found: list[Finding]) -> str:
    tasks, outcomes = len(claim.tasks), [finding.comparison.outcome for finding in found]
    age = "" if all(finding.is_current for finding in found) else EARLIER
    return verdict(outcomes, tasks, claim.needed or tasks) + age
