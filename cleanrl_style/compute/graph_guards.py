"""What a graph or a compiled program would get wrong: it runs none of the Python that made it."""

import functools
import inspect
import operator
import random
import sys
import warnings
from array import array
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cleanrl_style.compute.device import python_random_state

# These change with no attribute being set.
UNWATCHABLE = (
    *(np.ndarray, np.random.Generator, np.random.RandomState, random.Random, torch.Generator),
    *(Iterator, torch.optim.Optimizer, array, bytearray),
)

HOW_IT_LEARNS = operator.attrgetter("requires_grad", "_backward_hooks")

BUILT_IN_SLOTS: dict[type, tuple[str, ...]] = {
    CellType: ("cell_contents",),
    MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Watch:
    """The Python values that a method can reach: through its agent, and through the globals,
    closures and classes of any code that is not a library's."""

    def __init__(self, agent: object, method: Any) -> None:
        self._seen = set[int]()
        self._groups: dict[str, Collection[Any]] = {}
        self._tensors: list[Tensor] = []
        self._obstacle: str | None = None
        self._visit("the script", getattr(inspect.unwrap(method), "__globals__", {}))
        self._visit("agent", agent)
        self._visit(getattr(method, "__name__", "the method"), inspect.unwrap(method))
        self._values = {path: [*group] for path, group in self._groups.items()}
        # Most are a module's hooks, and testing them apart is quicker.
        self._empty = [group for group in self._groups.values() if not group]
        self._filled = [group for group in self._groups.values() if group]
        self._flat = [*chain.from_iterable(self._values.values())]
        self._addresses = [*map(Tensor.data_ptr, self._tensors)]
        self._learning = [*map(HOW_IT_LEARNS, self._tensors)]

    def obstacle(self) -> str | None:
        """Quick, as it is asked before every replay."""
        if any(self._empty) or not _same(self._flat, [*chain.from_iterable(self._filled)]):
            changed = (p for p, now in self._groups.items() if not _same(self._values[p], [*now]))
            return f"a Python value in {next(changed)} changes"
        if self._addresses != [*map(Tensor.data_ptr, self._tensors)]:
            return "a tensor's .data is replaced"
        if self._learning != [*map(HOW_IT_LEARNS, self._tensors)]:
            return "a tensor's requires_grad or hooks change"
        return self._obstacle

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            self._tensors.append(value)
            self._visit(f"{path}'s hooks", value._backward_hooks)
        elif isinstance(value, UNWATCHABLE):
            self._obstacle = f"{path} is a {type(value).__name__}, whose state is in Python"
        elif hasattr(type(value), "graph_state"):  # names all of it that a graph depends on
            for name in value.graph_state:
                self._visit(f"{path}.{name}", getattr(value, name))
        elif isinstance(value, list | tuple | set | deque):
            self._groups[path] = value
            for index, item in enumerate(value):
                self._visit(f"{path}[{index}]", item)
        elif isinstance(value, Mapping):
            self._visit_named(path, value)
        elif isinstance(value, ModuleType | type | FunctionType):
            self._visit_code(path, value)
        else:
            self._visit(type(value).__name__, type(value))
            self._visit_named(path, getattr(value, "__dict__", {}))
            self._visit_named(f"{path}'s", _Slots(value))

    def _visit_named(self, path: str, named: Mapping[Any, Any]) -> None:
        if isinstance(named, dict) and "__builtins__" in named:
            named.setdefault("__warningregistry__", {})  # or a first warning would be a change
        if named or isinstance(named, dict):
            self._groups[path] = named.values()
        for name, item in [*named.items()]:
            if not str(name).startswith("__") or isinstance(named, _Slots):
                self._visit(f"{path}.{name}", item)

    def _visit_code(self, path: str, code: Any) -> None:
        if isinstance(code, FunctionType):  # a library's decorator may hold the user's function
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                if _is_users(code.__globals__) or callable(_Slots(cell).get("cell_contents")):
                    self._visit(f"{path}'s {name}", cell)
            if _is_users(code.__globals__):
                self._visit_named(path, vars(code))
                self._visit(f"{path}'s defaults", code.__defaults__)
                self._visit(f"the globals of {path}", code.__globals__)
        elif isinstance(code, ModuleType):
            if _is_users(vars(code)):
                self._visit(code.__name__, vars(code))
        else:
            for cls in code.__mro__:
                if cls.__module__ not in sys.modules or _is_users(
                    vars(sys.modules[cls.__module__])
                ):
                    self._visit_named(cls.__qualname__, vars(cls))


class _Slots(Mapping[str, Any]):
    """A live view of what an object holds outside its `__dict__`."""

    def __init__(self, holder: object) -> None:
        self._holder = holder
        names = BUILT_IN_SLOTS.get(type(holder)) or getattr(type(holder), "__slots__", ())
        self._names = [names] if isinstance(names, str) else [*names]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._holder, name)
        except (AttributeError, ValueError):  # not set yet
            return None


def _is_users(module_globals: Mapping[str, Any]) -> bool:
    top = str(module_globals.get("__name__")).partition(".")[0]
    is_installed = "-packages" in str(module_globals.get("__file__"))
    return not (is_installed or top in ("cleanrl_style", "torch", *sys.stdlib_module_names))


def _same(first: list[Any], second: list[Any]) -> bool:
    """Equal numbers are the same, as a resumed run's are other objects than the script's."""
    if len(first) != len(second):
        return False
    return all(map(operator.is_, first, second)) or all(
        a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)
        for a, b in zip(first, second, strict=True)
    )


class Rehearsal(TorchDispatchMode):
    """One real call, with a record of what it did."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device_type = device.type
        self.operations: list[tuple[Any, ...]] = []
        """Each with its arguments, but for the tensors."""
        self.obstacle: str | None = None

    def call(self, function: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
        draws = python_random_state()
        versions = {x: x._version for x in inputs if isinstance(x, Tensor)}
        with warnings.catch_warnings(record=True) as warned, self:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = function(inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        if any("called a synchronizing" in str(warning.message) for warning in warned):
            self.obstacle = "it reads a tensor's value"
        if draws != python_random_state():
            self.obstacle = "it draws from Python's or NumPy's generator"
        if any(x._version != before for x, before in versions.items()):
            self.obstacle = "it changes an argument in place"
        return result

    def __torch_dispatch__(
        self, operation: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **kwargs or {})
        inputs = tree_leaves((args, kwargs))
        self.operations.append((operation, *(x for x in inputs if not isinstance(x, Tensor))))
        tensors = (x for x in (*inputs, *tree_leaves(result)) if isinstance(x, Tensor))
        from_python = operation is torch.ops.aten.lift_fresh.default
        if from_python or any(tensor.device.type != self._device_type for tensor in tensors):
            self.obstacle = "it makes or uses a tensor on the CPU"
        return result
