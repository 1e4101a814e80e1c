"""Find a script by name or path. There is no registry, so a fork is as good as ours."""

import difflib
import os
from importlib import resources
from pathlib import Path

from cleanrl_style.wrappers.errors import UserError


def bundled_scripts() -> dict[str, Path]:
    folder = Path(str(resources.files("cleanrl_style.agents")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def find_script(name: str) -> Path:
    if os.path.isfile(path := os.path.expanduser(name)):  # noqa: PTH111, PTH113 (these never raise)
        return Path(path).resolve()
    bundled = bundled_scripts()
    key = name.lower().replace("-", "_").removesuffix(".py")
    if key in bundled:
        return bundled[key].resolve()
    nearest = difflib.get_close_matches(key, bundled) or bundled
    raise UserError(f"{name!r} is neither a file nor a bundled script. Try {', '.join(nearest)}")
