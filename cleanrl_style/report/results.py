"""What a report keeps of each run, and the small table that holds it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from cleanrl_style.wrappers.errors import UserError

BINS = 50
TABLE_NAME = "results.jsonl"
PER_BIN = msgspec.Meta(min_length=BINS, max_length=BINS)


class Result(msgspec.Struct, tag="run-1"):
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
    returns: Annotated[list[float | None], PER_BIN]
    """The mean in each of BINS equal spans of steps. None until the first episode ends."""
    seconds: Annotated[list[float], PER_BIN]
    """The wall clock at the end of each span."""


class Problem(msgspec.Struct, frozen=True, tag="problem-1"):
    name: str
    text: str


def write_table(path: Path, rows: list[Result | Problem]) -> None:
    path.write_bytes(msgspec.json.Encoder().encode_lines(rows))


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
