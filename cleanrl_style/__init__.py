"""Everything that the agent scripts share and no paper would state."""

import os
import re
import signal
import sys
import threading
from importlib import import_module
from traceback import walk_stack
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from cleanrl_style.wrappers.errors import Diverged, UserError, interrupted_imports

if TYPE_CHECKING:
    from cleanrl_style.runtime.in_python import train
    from cleanrl_style.runtime.loading import load

__all__ = ["Diverged", "UserError", "load", "train"]

# OpenMP reads this once, as torch loads, which is why the scripts import this package first.
# By default its idle threads spin for milliseconds: they starve the emulators, and any other
# busy process.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

_show_traceback, _show_ignored = sys.excepthook, sys.unraisablehook


def __getattr__(name: str) -> Any:
    """These two bring in torch, which reports and --help should not wait for."""
    if module := {"train": "in_python", "load": "loading"}.get(name):
        return getattr(import_module(f"cleanrl_style.runtime.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _interrupt(_: int, frame: FrameType | None) -> None:
    """As Python's own handler, but noted if it may get lost."""
    if any("importlib._bootstrap" in each.f_code.co_filename for each, _ in walk_stack(frame)):
        interrupted_imports[:] = [KeyboardInterrupt()]
    raise KeyboardInterrupt


def _ignore(ignored: "sys.UnraisableHookArgs") -> None:
    """Finalizers cannot raise, and every import runs some. A noted Ctrl-C is raised later."""
    if not (interrupted_imports and ignored.exc_type is KeyboardInterrupt):
        _show_ignored(ignored)


def _end_in_one_line(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """For what nothing caught. It is set on import, as Ctrl-C may come while torch loads."""
    cause: BaseException | None = error
    if interrupted_imports:
        cause = interrupted_imports.pop()
    while cause and not isinstance(cause, KeyboardInterrupt):
        cause = cause.__context__  # an interrupted import may raise something else
    if cause and not sys.flags.inspect and not hasattr(sys, "ps1"):
        if not cause.args:  # a run that stopped has said so
            print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    elif isinstance(error, UserError):
        print(f"error: {error}", file=sys.stderr)
    elif isinstance(error, MemoryError) or re.search("out of memory|allocate memory", str(error)):
        detail = str(error).partition("\n")[0]
        print(f"error: out of memory. Lower --batch-size or a size. {detail}", file=sys.stderr)
    else:
        _show_traceback(kind, error, traceback)


sys.excepthook, sys.unraisablehook = _end_in_one_line, _ignore
if threading.current_thread() is threading.main_thread() and (
    signal.getsignal(signal.SIGINT) is signal.default_int_handler
):
    signal.signal(signal.SIGINT, _interrupt)
