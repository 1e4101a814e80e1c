"""A short digest of the code that made a run: its script, and the user's own modules."""

import ast
import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterable

from cleanrl_style.runtime.folder import RunFolder

EARLIER = ".until-step-"
"""Between a copy's name and the step at which an edited version took over from it."""


def stored_digest(folder: RunFolder, script: str) -> str:
    """Of every version of the code that the run went through."""
    scripts = [path for path in folder.path.iterdir() if path.name.split(EARLIER)[0] == script]
    return digest(
        (path.relative_to(folder.path).as_posix().split(EARLIER)[0], path.read_bytes())
        for path in [*scripts, *folder.modules.rglob("*.py"), *folder.modules.rglob(f"*{EARLIER}*")]
        if not path.name.endswith((f"{EARLIER}0", ".partial"))
    )


def digest(files: Iterable[tuple[str, bytes]]) -> str:
    """Of each file's place in a run's folder, and its source."""
    versions = defaultdict(set)
    for name, source in files:
        versions[name].add(meaning(source))
    parts = {name: "+".join(sorted(found)) for name, found in sorted(versions.items())}
    return _short(ascii(parts)) if len(parts) > 1 else next(iter(parts.values()), "unknown")


@functools.cache
def meaning(source: bytes) -> str:
    """Comments, docstrings and layout do not count."""
    tree = ast.parse(source, "the script's copy")
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                line
                for line in node.body
                if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return _short(ast.unparse(tree))


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:7]
