"""Find a script by name or path. There is no registry, so a fork is as good as ours."""

import difflib
from pathlib import Path

from cleanrl_style import agents
from cleanrl_style.wrappers.errors import UserError


def bundled_scripts() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(agents.__file__).parent.glob("[!_]*.py"))}


def find_script(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path.resolve()
    bundled = bundled_scripts()
    key = name.lower().replace("-", "_").removesuffix(".py")
    if key in bundled:
        return bundled[key].resolve()
    nearest = difflib.get_close_matches(key, bundled) or bundled
    raise UserError(f"{name!r} is neither a file nor a bundled script. Try {', '.join(nearest)}")
