"""Run a CPU's whole update, with its backward pass and its optimizers, as one compiled program."""

from collections.abc import Callable
from typing import Any

import optree
import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from tqdm import tqdm

from cleanrl_style.compute import inductor
from cleanrl_style.compute.graph_guards import Watch
from cleanrl_style.compute.tracing import Trace

MAX_PROGRAMS = 2  # for calls of different kinds. Each takes about half a minute to make
# What rounding may explain: shares of the change in a tensor and of its size, and a floor.
OF_CHANGE, OF_SIZE, FLOOR = 0.05, 1e-4, 1e-6

Program = Callable[[list[Tensor]], Any]


class Obstacle(Exception):
    pass


class Compiled:
    """Calls like the method. Where a program could give another result, it says so and uses none.

    Compiled code rounds differently. So a checkpoint holds all that decides which calls are
    compiled, and the first call is too: those that it is traced from are undone.
    """

    graph_state = ()

    def __init__(self, method: Callable[..., Any], agent: nn.Module) -> None:
        self.__wrapped__, self._agent = method, agent
        self._programs: dict[tuple[Any, ...], Program | None] = {}
        self._kinds: list[str] = []
        self._watch: Watch | None = None
        self.obstacle: str | None = None

    def __call__(self, *args: Any, **named: Any) -> Any:
        if self._watch and not self.obstacle and (change := self._watch.obstacle()):
            self._give_up(change)
        if self.obstacle or is_in_torch_dispatch_mode():
            return self.__wrapped__(*args, **named)
        leaves, structure = optree.tree_flatten((args, named))  # type: ignore[arg-type, var-annotated]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
        key = (structure, modes, *map(_kind, leaves))
        if key not in self._programs:
            self._programs[key] = None
            if None in key:
                self._give_up("an argument is neither a detached tensor nor a bool nor text")
            elif self._admits(repr(key)):
                return self._first_call(key, lambda: self.__wrapped__(*args, **named), tensors)
        program = self._programs[key]
        return program(tensors) if program else self.__wrapped__(*args, **named)

    def state_dict(self) -> dict[str, Any]:
        change = self._watch.obstacle() if self._watch else None
        return {"obstacle": self.obstacle or change, "kinds": self._kinds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call once the agent is restored. An unbroken run would notice any change from now."""
        self._kinds = state["kinds"]
        self._watch = Watch(self._agent, self.__wrapped__) if self._kinds else None
        if state["obstacle"]:
            self._give_up(state["obstacle"], "goes on")

    def _admits(self, kind: str) -> bool:
        if kind not in self._kinds and len(self._kinds) < MAX_PROGRAMS:
            self._kinds.append(kind)
        return kind in self._kinds

    def _first_call(self, key: Any, call: Callable[[], Any], tensors: list[Tensor]) -> Any:
        if not inductor.has_compiler():
            self._give_up("this machine has no C++ compiler, g++")
            return call()
        watch = self._watch = self._watch or Watch(self._agent, self.__wrapped__)
        traces: list[Trace] = []
        for _ in range(2):
            traces.append(trace := Trace(call, tensors))
            obstacle = watch.obstacle() or trace.obstacle
            if not trace.is_like(traces[0]):
                obstacle = obstacle or "its operations differ from call to call"
            if obstacle:
                self._give_up(obstacle)
                return trace.result
            trace.undo()
        try:
            program = self._programs[key] = _make_program(trace, call, tensors)
        except Exception as error:  # the compiler raises every kind
            cause = str(error).strip().partition("\n")[0]
            self._give_up(cause if isinstance(error, Obstacle) else f"compiling failed: {cause}")
            trace.undo()
            return call()
        return program(tensors)

    def _give_up(self, obstacle: str, verb: str = "runs") -> None:
        self.obstacle = obstacle
        tqdm.write(f"update {verb} without compiling, and so slower: {obstacle}.")


def _make_program(trace: Trace, call: Callable[[], Any], tensors: list[Tensor]) -> Program:
    path, structure = inductor.cache_path(trace), trace.structure
    state = [tensor.detach() for tensor in trace.inputs.values()][len(tensors) :]

    def bound(code: inductor.Code) -> Program:
        return lambda given: structure.unflatten(code(given + state))

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # a sweep's other runs wait for the first
        if not path.exists():
            tqdm.write("Compiling the update, which takes up to a minute. Later runs reuse it.")
            inductor.build(trace, draft := path.with_suffix(".draft.pt2"))
            _check(bound(inductor.load(draft)), trace, call, tensors)
            draft.replace(path)
    return bound(inductor.load(path))


def _check(program: Program, trace: Trace, call: Callable[[], Any], tensors: list[Tensor]) -> None:
    """A fork's operations are not those that the tests hold the compiler to."""

    def outcome(result: Any) -> list[Tensor]:
        found = [x.detach().to(torch.float64, copy=True) for x in trace.written]
        found += [x.detach().to(torch.float64, copy=True) for x in optree.tree_leaves(result)]
        trace.undo()
        return found

    before = outcome(optree.tree_map(torch.zeros_like, trace.result))
    for start, eager, compiled in zip(
        before, outcome(call()), outcome(program(tensors)), strict=True
    ):
        allowed = OF_CHANGE * (eager - start).norm() + OF_SIZE * eager.norm()
        if (compiled - eager).nan_to_num(1e30).norm() > allowed + FLOOR * eager.numel() ** 0.5:
            raise Obstacle("the compiler's program gave other results than the Python")


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return None if leaf.requires_grad else (leaf.shape, leaf.stride(), leaf.dtype)
    return leaf if isinstance(leaf, bool | str) else None
