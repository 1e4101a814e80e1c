"""CUDA's streams and graphs on a CPU: record each stream's work, and run it again."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cleanrl_style.compute import branches


class Stream:
    def __init__(self):
        self.before = frozenset()  # the operations that its next one waits for

    def record_event(self):
        return self.before

    def wait_event(self, event):
        self.before |= event

    def wait_stream(self, other):
        self.before |= other.before


class FakeCapture(TorchDispatchMode):
    """Unlike a real capture, it also does the work."""

    def __enter__(self):
        self._recorded, self._stream, self._patches = [], Stream(), ExitStack()
        self._replays = 0
        lanes = [Stream() for _ in range(branches.LANES)]
        for patch in (
            mock.patch.multiple(torch.cuda, current_stream=lambda: self._stream, stream=self._on),
            mock.patch.object(branches, "_lane_streams", lambda: lanes),
            mock.patch.object(branches, "_has_captured_work", lambda stream: bool(stream.before)),
        ):
            self._patches.enter_context(patch)
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._patches.close()

    @contextmanager
    def _on(self, stream):
        self._stream, earlier = stream, self._stream
        yield
        self._stream = earlier

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        draws = torch.get_rng_state()
        result = operation(*args, **kwargs or {})
        if not operation.is_view or torch.is_inference_mode_enabled():
            call = operation, args, kwargs or {}, draws, result
            self._recorded.append((self._stream.before, call))
            self._stream.before |= {len(self._recorded) - 1}
        return result

    def replay_latest_first(self):
        """Returns how many operations ran ahead of an earlier one."""
        assert len(self._stream.before) == len(self._recorded), "a branch was not joined"
        for _, (_, args, kwargs, _, result) in self._recorded:
            for storage in branches.storages(result) - branches.storages((args, kwargs)):
                storage.fill_(0)
        waiting, early = set(range(len(self._recorded))), 0
        while waiting:
            index = max(i for i in waiting if waiting.isdisjoint(self._recorded[i][0]))
            early += index != min(waiting)
            waiting.remove(index)
            *call, draws, result = self._recorded[index][1]
            torch.set_rng_state(draws)
            _run_again(*call, result)
        return early

    def replay(self):
        """As a `CUDAGraph` would. The capture has done the first one's work."""
        self._replays += 1
        for _, (*call, _, result) in self._recorded if self._replays > 1 else ():
            _run_again(*call, result)


@torch.inference_mode()
def _run_again(operation, args, kwargs, result):
    again = tree_leaves(operation(*args, **kwargs))
    for kept, new in zip(tree_leaves(result), again, strict=True):
        if torch.is_tensor(kept):
            kept.copy_(new)


def fake_graphs():
    return mock.patch.multiple(
        torch.cuda,
        CUDAGraph=FakeCapture,
        graph=lambda graph, stream: graph,
        Stream=lambda priority: None,
        current_stream=lambda: None,
        set_sync_debug_mode=lambda mode: None,
        is_current_stream_capturing=lambda: False,
    )
