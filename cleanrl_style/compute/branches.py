"""Let operations that share no memory run side by side in a CUDA graph.

A small batch's kernels leave most of a GPU idle, and take a few microseconds each however little
they do. Captured from one stream they run in a line. Captured from several, only what must wait
does: the target network runs beside the online one, and Adam beside the backward pass.
"""

import ctypes
import functools
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from cleanrl_style.compute.tracing import storages, written_storages

LANES = 16
# Adam's kernel gives a tensor one block of threads for each 65,536 elements, and so is slow on
# few tensors. One launch takes up to 36.
ADAM_PIECES, SMALLEST_PIECE = 32, 2048
FUSED_ADAMS = torch.ops.aten._fused_adam_.tensor_lr, torch.ops.aten._fused_adamw_.tensor_lr


class Schedule:
    """Gives each operation, numbered in the program's order, a lane and the others to wait for."""

    def __init__(self, lanes: int) -> None:
        # Operation 0 is the start, which all lanes follow.
        self._last_in_lane, self._depths, self._ancestors = [0] * lanes, [0], [0]
        self._writer: dict[Hashable, int] = {}
        self._readers: dict[Hashable, list[int]] = {}

    def place(self, used: Iterable[Hashable], written: Iterable[Hashable]) -> tuple[int, list[int]]:
        """`used` includes `written`."""
        own, before = len(self._depths), {0}
        for memory in used:
            before.add(self._writer.get(memory, 0))
            self._readers.setdefault(memory, []).append(own)
        for memory in written:
            before.update(self._readers.pop(memory, ()))
            self._writer[memory] = own
        before.discard(own)

        # Go on where an input was made. Failing that, take the lane that is free soonest.
        ends = self._last_in_lane
        inputs = [end for end in ends if end and end in before]
        depth = self._depths.__getitem__
        last = max(inputs, key=depth) if inputs else min(ends, key=depth)
        lane = ends.index(last)
        ends[lane] = own
        before.add(last)
        implied = 0  # a set of operations, as bits
        for other in before:
            implied |= self._ancestors[other]
        self._ancestors.append(implied | sum(1 << other for other in before))
        self._depths.append(1 + max(map(depth, before)))
        return lane, [other for other in sorted(before) if not implied >> other & 1]

    def made(self, memories: Iterable[Hashable]) -> None:
        """The last operation placed wrote these too."""
        self._writer.update(dict.fromkeys(memories, len(self._depths) - 1))


class Branches(TorchDispatchMode):
    """Runs each operation on its lane's stream.

    The schedule holds every storage until the end, so no memory is handed out twice.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._streams, self._schedule = _lane_streams(), Schedule(LANES)
        self._events = [torch.cuda.current_stream().record_event()]
        self._busy: set[torch.cuda.Stream] = set()
        self.bypassed = False
        """A kernel was launched behind PyTorch's back, as Triton's are, and so is out of order."""

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        origin = torch.cuda.current_stream()
        self.bypassed = _has_captured_work(origin)
        for stream in self._busy:
            origin.wait_stream(stream)

    def __torch_dispatch__(
        self, operation: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operation is torch.ops.aten.convolution_backward.default:
            # The layer below needs only the first of its three gradients.
            *inputs, wanted = args
            return tuple(
                self._run(operation, (*inputs, [j == i for j in range(3)]), {})[i] if on else None
                for i, on in enumerate(wanted)
            )
        if operation in FUSED_ADAMS and not args[4]:
            # Each tensor's step can start as soon as its gradient is there.
            for *tensors, steps in zip(*args[:4], args[5], strict=True):
                pieces = [*map(_pieces, tensors)]
                self._run(operation, (*pieces, [], [steps] * len(pieces[0])), kwargs)
            return None
        # In inference mode, views that may copy arrive whole.
        if operation.is_view and not torch.is_inference_mode_enabled():
            return operation(*args, **kwargs or {})
        return self._run(operation, args, kwargs or {})

    def _run(self, operation: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        used = storages((args, kwargs))
        lane, awaited = self._schedule.place(used, written_storages(operation, args, kwargs))
        stream = self._streams[lane]
        self._busy.add(stream)
        for other in awaited:
            stream.wait_event(self._events[other])
        with torch.cuda.stream(stream):
            result = operation(*args, **kwargs)
        self._events.append(stream.record_event())
        self._schedule.made(storages(result) - used)
        return result


@functools.cache
def _lane_streams() -> list[torch.cuda.Stream]:
    """Shared by all graphs, as cuBLAS keeps a workspace for each stream."""
    return [torch.cuda.Stream() for _ in range(LANES)]


def _has_captured_work(stream: torch.cuda.Stream) -> bool:
    status, last_nodes = ctypes.c_int(), ctypes.c_size_t()
    ctypes.CDLL("libcuda.so.1").cuStreamGetCaptureInfo_v2(
        *(ctypes.c_void_p(stream.cuda_stream), ctypes.byref(status), None, None, None),
        ctypes.byref(last_nodes),
    )
    return last_nodes.value > 0


def _pieces(dense: Tensor) -> tuple[Tensor, ...]:
    size = dense.numel()
    piece = -(-size // (ADAM_PIECES * SMALLEST_PIECE)) * SMALLEST_PIECE
    return torch.split(dense.detach().as_strided((size,), (1,)), piece)
