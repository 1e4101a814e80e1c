"""What a report keeps of each run, and the small table that holds it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from cleanrl_style.runtime.folder import write_bytes
from cleanrl_style.wrappers.errors import UserError

BINS = 50
TABLE_NAME = "results.jsonl"
PER_BIN = msgspec.Meta(min_length=BINS, max_length=BINS)

Spans = Annotated[list[float | None], PER_BIN]
"""The mean in each of BINS equal spans of a run's steps. None before the first value."""


class Result(msgspec.Struct, tag="run-1", omit_defaults=True):
    """A run that finished or diverged. Tables are stored, so a new field needs a default."""

    name: str
    exp_name: str
    script: str
    source: str
    """A digest of the script's code, which tells forks with one file name apart."""
    env_id: str
    protocol: str | None
    seed: int
    hardware: str
    steps: int
    evaluation: float | None
    """The mean return of the final evaluation."""
    training: float | None
    """The mean return of the episodes that ended in the last tenth of training."""
    hyperparameters: dict[str, Any]
    returns: Spans
    seconds: Annotated[list[float], PER_BIN]
    """The wall clock at the end of each span."""
    given: list[str] = []
    """The hyperparameters that the user typed, where the run recorded them."""
    diverged: str | None = None
    """The cause, if training diverged. `steps` is then where it stopped."""
    evaluations: list[tuple[int, float]] = []
    """The step and the mean return of each evaluation before the final one."""
    metrics: dict[str, Spans] = {}
    """Those that --metric asked for."""


class Problem(msgspec.Struct, frozen=True, tag="problem-1"):
    name: str
    text: str


def write_table(path: Path, rows: list[Result | Problem]) -> None:
    write_file(path, msgspec.json.Encoder().encode_lines(rows))


def write_file(path: Path, content: bytes) -> None:
    """Whole or not at all, as the file that it replaces may be the report's only input."""
    try:
        write_bytes(path, content)
    except UserError as error:  # whose advice is about resuming a run
        cause = getattr(error.__cause__, "strerror", error)
        raise UserError(f"cannot write {path}: {cause}") from None


def read_table(path: Path) -> list[Result | Problem]:
    rows: list[Result | Problem] = []
    decoder = msgspec.json.Decoder(Result | Problem)
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            rows += decoder.decode_lines(line)
        except ValueError as error:
            raise UserError(
                f"{path} is neither a folder nor a whole {TABLE_NAME} from this release of "
                f"`report`. Line {number}: {error}"
            ) from None
    return rows
