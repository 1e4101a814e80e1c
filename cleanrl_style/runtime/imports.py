"""Find the user's own modules that some code imports, without running it."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

INSTALLED = {"site-packages", "dist-packages"}


class Module(NamedTuple):
    source: bytes
    origin: Path
    """Where the user keeps it."""

    @property
    def is_package(self) -> bool:
        return self.origin.name == "__init__.py"


def imported_names(source: bytes, package: str = "") -> Iterator[str]:
    """All that may be modules, those imported inside functions or named in a string included."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level) if package or not level:
                above = package.rsplit(".", level - 1)[:1] if level else []
                base = ".".join([*above, *filter(None, [module])])
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Constant(str(text)) if re.fullmatch(r"[\w.]+:[\w./-]+", text):
                yield text.partition(":")[0]  # a Gymnasium id or entry point
            case ast.Call(
                ast.Name("import_module") | ast.Attribute(_, "import_module"), [name, *_]
            ):
                match name:
                    case ast.Constant(str(text)):
                        yield text
                    case ast.JoinedStr([ast.Constant(str(start)), *_]) if start.endswith("."):
                        yield f"{start}*"


def own_modules(names: Iterable[str], places: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Each name and its parents that is a Python file, and is not installed."""
    for dotted in names:
        top, *rest = dotted.split(".")
        if not top.isidentifier() or top in (*sys.stdlib_module_names, "cleanrl_style", "__main__"):
            continue
        spec = _find(top, places)
        while spec and not INSTALLED & {*Path(spec.origin or "").parts}:
            if spec.origin and spec.origin.endswith(".py"):
                yield spec.name, Path(spec.origin).absolute()
            if not rest or not (inside := list(spec.submodule_search_locations or ())):
                break
            if rest == ["*"]:
                stems = (path.stem for folder in inside for path in Path(folder).glob("[!_]*.py"))
                yield from own_modules([f"{spec.name}.{stem}" for stem in stems], places)
                break
            # By its last part alone, as a namespace package would look for its parent's import.
            parent, spec = spec.name, PathFinder.find_spec(rest.pop(0), inside)
            if spec:
                spec.name = f"{parent}.{spec.name}"


def _find(name: str, places: Sequence[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, places)
    if spec and spec.origin:
        return spec
    try:
        return importlib.util.find_spec(name) or spec  # an editable install has its own finder
    except ValueError:
        return spec
