"""Several of EnvPool's pools behind the interface of one, while environments move to a new one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import optree
from numpy.typing import NDArray

Ids = NDArray[np.int32]


class Pools:
    def __init__(self, homes: list[Any]) -> None:
        """`homes` has each environment's pool, in which it has the same id."""
        self.homes, self.config = homes, homes[0].config

    def send(self, action: NDArray[Any], ids: Ids) -> None:
        self._asked = [*self._split(ids)]
        for pool, rows in self._asked:
            pool.send(action[rows], ids[rows])

    def recv(self) -> Any:
        return _joined([(rows, pool.recv()) for pool, rows in self._asked])

    def step(self, action: NDArray[Any], ids: Ids) -> Any:
        self.send(action, ids)
        return self.recv()

    def reset(self, ids: Ids) -> Any:
        return _joined([(rows, pool.reset(ids[rows])) for pool, rows in self._split(ids)])

    def close(self) -> None:
        for pool, _ in self._split(np.arange(len(self.homes), dtype=np.int32)):
            pool.close()

    def _split(self, ids: Ids) -> Iterator[tuple[Any, list[int]]]:
        rows: dict[int, list[int]] = {}
        for row, env in enumerate(ids.tolist()):
            rows.setdefault(id(self.homes[env]), []).append(row)
        return ((self.homes[ids[own[0]]], own) for own in rows.values())


def _joined(parts: list[tuple[list[int], Any]]) -> Any:
    """Each pool's results, as one with its rows in the order that was asked for."""
    rows, results = zip(*parts, strict=True)
    order = np.concatenate(rows).argsort()
    return optree.tree_map(lambda *arrays: np.concatenate(arrays)[order], *results)
