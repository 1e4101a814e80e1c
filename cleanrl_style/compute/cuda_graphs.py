"""Replay a method's kernels from a CUDA graph, so that a small batch does not wait on Python."""

import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import optree
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from tqdm import tqdm

from cleanrl_style.compute.branches import Branches
from cleanrl_style.compute.graph_guards import Rehearsal, Watch

# Real calls, made before capture. In the first, cuDNN and cuBLAS choose and allocate.
REHEARSALS = 3
MAX_GRAPHS = 8
SMALL_TENSOR = 16_384  # elements

_say_once = functools.cache(tqdm.write)


class Graphed:
    """Calls like the function. Where a graph could give another result, it says so and uses none.

    Tensors and floats may change from call to call. Any other argument, or another shape, gets a
    graph of its own. Capture comes at the fourth call, and so after a checkpoint is restored.
    """

    graph_state = ()

    def __init__(
        self, function: Callable[..., Any], device: torch.device, agent: nn.Module | None = None
    ) -> None:
        self.__wrapped__, self._device, self._agent = function, device, agent
        self._graphs: dict[tuple[Any, ...], _Graph] = {}
        self._watch: Watch | None = None
        self.obstacle: str | None = None

    def __call__(self, *args: Any, **named: Any) -> Any:
        evaluating = self._agent is not None and not self._agent.training
        nested = is_in_torch_dispatch_mode() or torch.cuda.is_current_stream_capturing()
        if self.obstacle or evaluating or nested:
            return self.__wrapped__(*args, **named)
        leaves, structure = _flatten((args, named))
        key = (structure, *map(_kind, leaves))
        self.obstacle = self._find_obstacle(key)
        if self.obstacle:
            _say_once(f"{self.__wrapped__.__name__} runs without a CUDA graph: {self.obstacle}.")
            return self.__wrapped__(*args, **named)
        if key not in self._graphs:

            def call(inputs: list[Any]) -> Any:
                args, named = structure.unflatten(inputs)
                return self.__wrapped__(*args, **named)

            self._graphs[key] = _Graph(call, leaves, self._device)
        result = self._graphs[key].call(leaves)
        if self._agent is not None and not self._watch:  # now that what is made lazily has been
            self._watch = Watch(self._agent, self.__wrapped__)
        return result

    def _find_obstacle(self, key: tuple[Any, ...]) -> str | None:
        if key in self._graphs and (obstacle := self._graphs[key].obstacle):
            return obstacle
        if object in key or (key not in self._graphs and len(self._graphs) == MAX_GRAPHS):
            return "an argument that may vary is neither a float nor a detached tensor of one shape"
        return self._watch.obstacle() if self._watch else None


class _Graph:
    def __init__(
        self, function: Callable[[list[Any]], Any], leaves: list[Any], device: torch.device
    ) -> None:
        self._function, self._device, self._calls = function, device, 0
        self._slots = [_slot(leaf, device) for leaf in leaves]
        self._fill_slots = _Copy(leaves)
        self._operations: list[Any] = []
        self.obstacle: str | None = None

    def call(self, leaves: list[Any]) -> Any:
        for slot, leaf in zip(self._slots, leaves, strict=True):
            if isinstance(leaf, float):
                slot.fill_(leaf)
        self._calls += 1
        if self._calls <= REHEARSALS:
            return self._rehearse(leaves)
        self._fill_slots(self._slots, leaves)
        if self._calls == REHEARSALS + 1:
            try:
                self._capture()
            except RuntimeError as error:
                cause = str(error.__context__ or error).strip().partition("\n")[0]
                self.obstacle = f"its capture failed with: {cause}"
                return self._run(self._slots)
        self._graph.replay()
        # The next replay overwrites them.
        copies = [torch.empty_like(x) if isinstance(x, Tensor) else x for x in self._outputs]
        self._copy_outputs(copies, self._outputs)
        return self._structure.unflatten(copies)

    def _rehearse(self, leaves: list[Any]) -> Any:
        pairs = zip(self._slots, leaves, strict=True)
        rehearsal = Rehearsal(self._device)
        inputs = [slot if isinstance(leaf, float) else leaf for slot, leaf in pairs]
        result = rehearsal.call(self._run, inputs)
        if self._calls > 2 and rehearsal.operations != self._operations:
            self.obstacle = "its operations differ from call to call"
        if object in map(_kind, _flatten(result)[0]):
            self.obstacle = "it returns more than tensors and numbers"
        if self._calls > 1 and rehearsal.obstacle:
            self.obstacle = rehearsal.obstacle
        self._operations = rehearsal.operations
        return result

    def _capture(self) -> None:
        """Records the work, and does none of it."""
        gc.collect()  # an old graph that was freed during the capture would break it
        # At this priority it is none of the branches' streams.
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(priority=-1)
        with _capturing(self._graph, stream), Branches() as branches:
            outputs = self._run(self._slots)
        if branches.bypassed:
            self._graph = torch.cuda.CUDAGraph()
            with _capturing(self._graph, stream):
                outputs = self._run(self._slots)
        self._outputs, self._structure = _flatten(outputs)
        self._copy_outputs = _Copy(self._outputs)

    def _run(self, inputs: list[Any]) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            leaves, structure = _flatten(self._function(inputs))
        plain = [x.detach().contiguous() if isinstance(x, Tensor) else x for x in leaves]
        return structure.unflatten(plain)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> Iterator[None]:
    before = torch.cuda.current_stream()
    try:
        with torch.cuda.graph(graph, stream=stream):
            yield
    except RuntimeError:
        # PyTorch leaves its stream current, and its generator waiting for the capture to end.
        torch.cuda.set_stream(before)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            torch.zeros(1, device="cuda")
        raise


class _Copy:
    """Copies the tensors of lists like this one. Small ones of one type share a kernel."""

    def __init__(self, like: list[Any]) -> None:
        groups = defaultdict(list)
        for index, leaf in enumerate(like):
            if isinstance(leaf, Tensor) and leaf.numel():
                groups[leaf.dtype if leaf.numel() <= SMALL_TENSOR else index].append(index)
        self._groups = [*groups.values()]

    def __call__(self, targets: list[Any], sources: list[Any]) -> None:
        for group in self._groups:
            if len(group) == 1:
                targets[group[0]].copy_(sources[group[0]])
            else:
                torch._foreach_copy_([targets[i] for i in group], [sources[i] for i in group])


def _flatten(tree: Any) -> tuple[list[Any], Any]:
    return optree.tree_flatten(tree)  # quicker than torch's own


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return object if leaf.requires_grad else (leaf.shape, leaf.dtype)
    if isinstance(leaf, int | str):
        return leaf
    return float if isinstance(leaf, float) else object


def _slot(leaf: Any, device: torch.device) -> Any:
    if isinstance(leaf, Tensor):
        return torch.empty_like(leaf)
    return torch.empty((), device=device) if isinstance(leaf, float) else leaf
