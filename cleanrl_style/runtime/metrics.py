"""metrics.jsonl, and the running means that go into it."""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cleanrl_style.runtime.folder import cannot_write, write_bytes
from cleanrl_style.wrappers.errors import UserError

Rows = list[dict[str, float]]


class Log:
    """Rows go to the file and to `also`.

    A checkpoint holds the log so far, so whatever befell the file, a resumed run's is whole.
    """

    def __init__(
        self, path: Path, state: dict[str, Any] | None, also: Callable[[Rows], None]
    ) -> None:
        self._path, self._also = path, also
        self._sums: dict[str, Tensor | float] = state["sums"] if state else {}
        self._counts: dict[str, int] = state["counts"] if state else {}
        self.means_step: int = state["means_step"] if state else 0
        """The step of the last row of means."""
        content = zlib.decompress(state["rows"].numpy().tobytes()) if state else b""
        write_bytes(path, content)
        self._compressor = zlib.compressobj(level=1)
        self._compressed = bytearray(self._compressor.compress(content))
        self._file = path.open("ab", buffering=0)

    def add(self, values: Mapping[str, Tensor | float]) -> None:
        """Tensors are summed on their device, so this never waits for one."""
        together = {}  # added by one kernel
        for name, value in values.items():
            if name not in self._sums:
                value = _checked(name, value)
            value = value.detach() if isinstance(value, Tensor) else float(value)
            total = self._sums.get(name, 0.0)
            if isinstance(value, Tensor) and isinstance(total, Tensor):
                together[name] = total, value.squeeze() if value.ndim else value
            else:
                self._sums[name] = total + value
            self._counts[name] = self._counts.get(name, 0) + 1
        if together:
            totals, added = zip(*together.values(), strict=True)
            self._sums.update(zip(together, torch._foreach_add(totals, added), strict=True))

    def means(self) -> dict[str, float]:
        return {
            name: float(f"{total / self._counts[name]:.7g}") for name, total in self._sums.items()
        }

    def write_means(self, step: int, counters: Mapping[str, float]) -> None:
        self.write([{"global_step": step, **self.means(), **counters}])
        self._sums, self._counts, self.means_step = {}, {}, step

    def write(self, rows: Rows) -> None:
        content = "".join(json.dumps(row) + "\n" for row in rows).encode()
        self._compressed += self._compressor.compress(content)
        try:
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            raise cannot_write(self._path, error) from error
        self._also(rows)

    def state_dict(self) -> dict[str, Any]:
        rows = self._compressed + self._compressor.copy().flush()
        return {
            "rows": torch.frombuffer(rows, dtype=torch.uint8),
            "sums": self._sums,
            "counts": self._counts,
            "means_step": self.means_step,
        }

    def close(self) -> None:
        self._file.close()


def _checked(name: str, value: Any) -> Tensor | float:
    if not isinstance(name, str) or name == "global_step":
        raise UserError(f"run.log cannot take a value named {name!r}")
    if math.prod(shape := getattr(value, "shape", ())) != 1:
        raise UserError(f"run.log takes one number for {name}, not {[*shape]}. Log its mean")
    return value.squeeze() if isinstance(value, Tensor) else float(value)
