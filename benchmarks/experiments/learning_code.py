"""A digest of the code that decides what a script learns, so that old results are known as such."""

import ast
from functools import cache
from pathlib import Path

import cleanrl_style
from cleanrl_style import wrappers
from cleanrl_style.runtime.identity import digest
from cleanrl_style.runtime.scripts import find_script

PACKAGE = Path(cleanrl_style.__file__).parent
FOLDERS = (PACKAGE, PACKAGE / "networks", PACKAGE / "optim", *map(Path, wrappers.__path__))
# Flags' values are compared one by one, and the others change no run.
LEFT_OUT = ("args", "flags", "digests", "mdp", "traces", "ale", "egl", "__init__", "__main__")


@cache
def shared_code() -> str:
    return digest(
        (f"{number}/{path.name}", path.read_bytes())
        for number, folder in enumerate(FOLDERS)
        for path in folder.glob("*.py")
        if path.stem not in LEFT_OUT
    )


@cache
def learning_code(script: str) -> str:
    """Comments do not count, and nor do the defaults in the script's `Args`."""
    tree = ast.parse(find_script(script).read_bytes())
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == "Args":
            node.body = [ast.Pass(), *(f for f in node.body if isinstance(f, ast.FunctionDef))]
    return f"{digest([('script', ast.unparse(tree).encode())])}+{shared_code()}"
