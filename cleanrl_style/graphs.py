"""Replay a function's kernels from a CUDA graph, so that a small batch does not wait on Python."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

# Real calls, made before capture so that cuDNN and cuBLAS have chosen and allocated.
EAGER_CALLS = 3


class Graphed:
    """Calls like the function, which must read no tensor's value and keep its state in tensors.

    Tensors and floats may change from call to call. Any other argument, or another shape, gets a
    graph of its own. Capture comes at the fourth call, and so after a checkpoint is restored.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self._graphs: dict[tuple[Any, ...], _Graph] = {}

    def __call__(self, *args: Any, **named: Any) -> Any:
        leaves, structure = tree_flatten((args, named))
        key = (*named, *map(_kind, leaves))
        if key not in self._graphs:
            slots = [*map(_slot, leaves)]
            slot_args, slot_named = tree_unflatten(slots, structure)
            self._graphs[key] = _Graph(lambda: self.__wrapped__(*slot_args, **slot_named), slots)
        return self._graphs[key].call(leaves)


class _Graph:
    def __init__(self, function: Callable[[], Any], slots: list[Any]) -> None:
        self._function, self._slots, self._calls = function, slots, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def call(self, leaves: list[Any]) -> Any:
        for slot, leaf in zip(self._slots, leaves, strict=True):
            if isinstance(leaf, Tensor):
                slot.copy_(leaf)
            elif isinstance(leaf, float):
                slot.fill_(leaf)
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._outputs = self._detached_call()
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            if self._calls == EAGER_CALLS + 1:  # capture records the work, and does none of it
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._outputs = self._detached_call()
            self._graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self._outputs)  # the next replay overwrites them

    def _detached_call(self) -> Any:
        return tree_map_only(Tensor, Tensor.detach, self._function())


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, float) else leaf


def _slot(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return torch.empty_like(leaf)
    return torch.empty((), device="cuda") if isinstance(leaf, float) else leaf
