"""Tables as the docs hold them."""

from collections.abc import Iterable


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(header: list[str], rows: Iterable[list[str]] = ()) -> str:
    """With no rows it is the head alone, for rows that are printed as they are measured."""
    return "\n".join(map(row, [header, ["---"] * len(header), *rows]))
