"""How a run ended: whether its folder holds a whole result, and keeping one that is replaced."""

import itertools
import json
import zipfile
from typing import Any

from cleanrl_style.args import BaseArgs
from cleanrl_style.runtime.folder import RunFolder, read_json, write_bytes
from cleanrl_style.wrappers.errors import UserError


def stored_result(folder: RunFolder, args: BaseArgs) -> dict[str, Any] | None:
    """The result, if it is of the total and the number of episodes that are asked for."""
    try:
        result = read_json(folder.result)
    except UserError:
        return None
    evaluated = args.eval_episodes in (0, len(result.get("eval_returns", ())))
    total = result.get("total_timesteps", result.get("global_step"))
    return result if evaluated and total == args.total_timesteps else None


def is_finished(folder: RunFolder, args: BaseArgs) -> bool:
    """If a file is damaged it is not, and running it again restores that from the checkpoint."""
    result = stored_result(folder, args)
    if result is None or not _log_is_whole(folder, result):
        return False
    return _model_is_whole(folder) if folder.model.exists() else not args.save_model


def set_aside(folder: RunFolder, replacement: dict[str, Any] | None) -> None:
    """Before a finished run goes on. `replacement` is the result that it will write again."""
    folder.diverged.unlink(missing_ok=True)
    try:
        result = read_json(folder.result)
    except UserError:
        result = None
    if result and result != replacement:
        model = folder.snapshot(result["global_step"])
        folder.snapshots.mkdir(exist_ok=True)
        if _model_is_whole(folder):
            write_bytes(model, folder.model.read_bytes())
        endings = itertools.chain([".json"], (f".{n}.json" for n in itertools.count(2)))
        free = next(path for path in map(model.with_suffix, endings) if not path.exists())
        write_bytes(free, folder.result.read_bytes())
    if not replacement:
        folder.result.unlink(missing_ok=True)


def _model_is_whole(folder: RunFolder) -> bool:
    try:
        with zipfile.ZipFile(folder.model) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def _log_is_whole(folder: RunFolder, result: dict[str, Any]) -> bool:
    """It ends with a row of means at the last step, and then a row for each evaluated episode."""
    count = len(result["eval_returns"])
    try:
        with folder.metrics.open("rb") as file:
            file.seek(max(0, folder.metrics.stat().st_size - 100 * count - 2**16))
            *lines, rest = file.read().split(b"\n")
        means = json.loads(lines[-1 - count])
    except (OSError, ValueError, IndexError):
        return False
    return not rest and "charts/SPS" in means and means["global_step"] == result["global_step"]
