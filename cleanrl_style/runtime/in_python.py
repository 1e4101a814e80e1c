"""Train a script from Python."""

import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.folder import RunFolder, read_json
from cleanrl_style.runtime.scripts import find_script
from cleanrl_style.wrappers.errors import UserError

_turn = threading.RLock()  # runs in one process would share its random generators


class Result(NamedTuple):
    run_dir: Path
    eval_returns: list[float]
    """Of the final evaluation's episodes."""
    steps: int
    seconds: float


def train(script: str | os.PathLike[str], **flags: Any) -> Result:
    """Run a bundled script by name, or any script by path, as the command line would.

    Flags are keywords. Calls from several threads take turns.
    """
    with _turn:
        code = Code.read(find_script(os.fspath(script)))
        module = code.load()
        if not hasattr(module, "main"):
            raise UserError(f"{code.script} must define main(args) to be trained from Python")
        with code.active():
            args = module.Args(**flags)
        code.find_modules(args)  # a flag may name one
        with code.active():
            module.main(args)
    folder = RunFolder(args.run_dir)
    if not folder.result.exists():
        raise UserError(f"{code.script.name} ended without a result in {folder.path}")
    result = read_json(folder.result)
    return Result(folder.path, result["eval_returns"], result["global_step"], result["seconds"])
