"""All that a run has for W&B, one JSON entry a line. Line n is W&B's step n.

It only grows, and holds nothing twice, so W&B's own count of steps says what it still lacks.
"""

import json
from collections import Counter
from typing import Any

from cleanrl_style.runtime.folder import RunFolder, cannot_write

Entry = dict[str, Any]
"""`row` has numbers by name. `media` adds a name, a kind and its content."""
FILE, LOG = "wandb/journal.jsonl", "wandb/relay.log"
STOP = "stop"  # what the relay prints when the user asks W&B to stop the run
NAME_LENGTH = 128


class Journal:
    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.path / FILE
        self._path.parent.mkdir(exist_ok=True)
        self._file = self._path.open("a+b", buffering=0)
        self._file.seek(0)
        content = self._file.read()
        whole = content[: content.rfind(b"\n") + 1]  # a killed run may leave half a line
        self._file.truncate(len(whole))
        self._held = Counter(_identity(json.loads(line)) for line in whole.splitlines())
        self.length = self._held.total()

    def add(self, entry: Entry) -> None:
        """A resumed run offers its whole log again, and repeats the steps after its checkpoint."""
        if self._held and self._held[identity := _identity(entry)]:
            self._held[identity] -= 1
            return
        line = json.dumps(entry).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise cannot_write(self._path, error) from error
        self.length += 1

    def close(self) -> None:
        self._file.close()


def _identity(entry: Entry) -> int:
    return hash(json.dumps(entry | {"row": entry["row"] | {"charts/SPS": 0}}, sort_keys=True))
