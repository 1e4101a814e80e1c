"""Write NumPy's rows into tensors. No copy to a GPU waits, and a turn's can go as one."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cleanrl_style.compute.device import staged


class Uploads:
    """With `together`, rows reach a GPU at `send`. Until then they must not change or overlap."""

    def __init__(self, together: bool = False) -> None:
        self.together = together
        self._columns: dict[Tensor, tuple[NDArray[Any], Tensor]] = {}
        self._targets: list[Tensor] = []
        self._rows: list[NDArray[np.uint8]] = []

    def write(self, column: Tensor, first_row: int, rows: NDArray[Any]) -> None:
        """`column` is contiguous."""
        places = slice(first_row, first_row + len(rows))
        if self.together:
            self._queue(column, first_row, rows)
        elif column.is_cpu:  # NumPy's assignment is several times cheaper for a few rows
            column.numpy()[places] = rows
        else:
            column[places].copy_(staged(rows, column.device), non_blocking=True)

    def _queue(self, column: Tensor, first_row: int, rows: NDArray[Any]) -> None:
        if column not in self._columns:
            row = torch.empty(column.shape[1:], dtype=column.dtype, device="cpu").numpy()
            self._columns[column] = row, column.view(-1).view(torch.uint8)
        row, column_bytes = self._columns[column]
        content, start = np.ascontiguousarray(rows, row.dtype).ravel(), first_row * row.nbytes
        self._rows.append(content.view(np.uint8))
        self._targets.append(column_bytes[start : start + content.nbytes])

    def send(self) -> None:
        if not self._targets:
            return
        targets, rows, self._targets, self._rows = self._targets, self._rows, [], []
        sizes, device = [*map(len, rows)], targets[0].device
        packed = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")
        np.concatenate(rows, out=packed.numpy())
        arrived = packed.to(device, non_blocking=True)
        torch._foreach_copy_(targets, arrived.split_with_sizes(sizes))
