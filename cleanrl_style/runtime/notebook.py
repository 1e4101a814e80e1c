"""A script for a run that has none, from the cells that a notebook has run."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress

DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)


def script_from_cells(cells: Iterable[str], args_name: str, agent_name: str, loop: str) -> bytes:
    """The latest definitions of the two classes and of the loop's function, and all they use."""
    statements: list[ast.stmt] = []
    for cell in cells:
        with suppress(SyntaxError):
            statements += (line for line in ast.parse(cell).body if isinstance(line, DEFINITIONS))
    kept: set[int] = set()

    def keep(name: str, before: int) -> None:
        binding = (i for i in reversed(range(before)) if {name, "*"} & {*_bound(statements[i])})
        for index in binding:
            if index not in kept:
                kept.add(index)
                for used, is_later in _used(statements[index]):
                    keep(used, len(statements) if is_later else index)
            if name in _bound(statements[index]):
                break

    roles = {"Args": args_name, "Agent": agent_name, "main": loop}
    for name in roles.values():
        keep(name, len(statements))
    lines = [ast.unparse(statements[index]) for index in sorted(kept)]
    defined = {name for index in kept for name in _bound(statements[index])}
    lines += [f"{role} = {name}" for role, name in roles.items() if name in defined - {role}]
    if loop in defined:
        lines += ["if __name__ == '__main__':\n    from cleanrl_style.flags import parse"]
        lines += ["    main(parse(Args))"]
    return "\n\n".join(['"""Gathered from a notebook\'s cells."""', *lines, ""]).encode()


def _bound(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        yield from ((alias.asname or alias.name).partition(".")[0] for alias in statement.names)
    elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
    else:
        yield from _names(statement, ast.Store)


def _used(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each global name, and whether it is read only later, when a function is called."""
    if isinstance(node, ast.FunctionDef):
        own = {*_names(node, ast.Store), *(a.arg for a in ast.walk(node) if isinstance(a, ast.arg))}
        own -= {name for n in ast.walk(node) if isinstance(n, ast.Global) for name in n.names}
        yield from ((name, True) for name in {*_names(node, ast.Load)} - own)
        yield from ((name, False) for name in _names(node.args, ast.Load))
        yield from (
            (name, True) for n in ast.walk(node) if isinstance(n, ast.Global) for name in n.names
        )
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id, False
    else:
        for child in ast.iter_child_nodes(node):
            yield from _used(child)


def _names(node: ast.AST, context: type) -> Iterator[str]:
    return (n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context))
