"""Find a script by name or path. There is no registry, so a fork is as good as ours."""

import difflib
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from types import ModuleType

from cleanrl_style.wrappers.errors import UserError


def bundled_scripts() -> dict[str, Path]:
    folder = Path(str(resources.files("cleanrl_style.agents")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def find_script(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path.resolve()
    bundled = bundled_scripts()
    key = name.lower().replace("-", "_").removesuffix(".py")
    if key in bundled:
        return bundled[key].resolve()
    nearest = difflib.get_close_matches(key, bundled) or bundled
    raise UserError(f"{name!r} is neither a file nor a bundled script. Try {', '.join(nearest)}")


def load_script(path: Path, import_paths: Sequence[str]) -> ModuleType:
    """Run a script's definitions, but not its training."""
    # Last, so that a module of the user's that has moved since can be put on PYTHONPATH.
    sys.path += [place for place in import_paths if place not in sys.path]
    name = f"script_{hash(path):x}"
    script = sys.modules[name] = ModuleType(name)  # dataclasses look it up
    script.__file__ = str(path)
    try:
        # An import would leave a __pycache__ in the folder.
        exec(compile(path.read_bytes(), path, "exec"), vars(script))
    except ImportError as error:
        raise UserError(f"{path} cannot be run: {error}. Put its modules on PYTHONPATH") from error
    except (OSError, SyntaxError) as error:
        raise UserError(f"{path} cannot be run: {error}") from error
    if not (hasattr(script, "Args") and hasattr(script, "Agent")):
        raise UserError(f"{path} must define Args and Agent to be evaluated or swept")
    return script
