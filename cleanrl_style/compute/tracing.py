"""Record the operations of one real call, as a program that a compiler can take whole.

The record is made below autograd, so the backward pass and the optimizer's step are in it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import optree
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from cleanrl_style.compute.device import python_random_state

aten = torch.ops.aten
# Batch normalization changes these, and its schema does not say so.
SILENTLY_WRITTEN = ("running_mean", "running_var")
# These hand a tensor's memory to Python with no operation to show for it.
READS = ("numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__repr__", "__reduce_ex__")
READS_A_VALUE = "it reads a tensor's value"


class Value(int):
    """A tensor of the program, by its number."""

    def __repr__(self) -> str:
        return f"%{int(self)}"


class Line(NamedTuple):
    operation: OpOverload
    args: Any
    kwargs: dict[str, Any]
    results: list[Value | None]


class Trace(TorchDispatchMode):
    """Makes the call. Unless there is an `obstacle`, the lines are all that it did to tensors."""

    def __init__(self, function: Callable[[], Any], arguments: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.obstacle: str | None = None
        self.lines: list[Line] = []
        self.inputs: dict[Value, Tensor] = {}
        """The arguments, and then the tensors that were there before, such as weights."""
        self._known = WeakKeyDictionary[torch.UntypedStorage, dict[Any, Value]]()
        self._count = 0
        self._before: dict[torch.UntypedStorage, torch.UntypedStorage | None] = {}
        for argument in arguments:
            self._add_input(argument)
        if len({(x.untyped_storage(), _layout(x)) for x in arguments}) < len(arguments):
            self.obstacle = "it is given the same tensor twice"
        self._first_random = self._random = torch.get_rng_state()
        draws = python_random_state()
        with _Methods(self), self:
            self.result = function()
        leaves, self.structure = optree.tree_flatten(self.result)
        self.outputs = [self._value(leaf) for leaf in leaves]
        self._check_generator()
        if draws != python_random_state():
            self.obstacle = "it draws from Python's or NumPy's generator"
        if not all(isinstance(leaf, Tensor) for leaf in leaves):
            self.obstacle = "it returns more than tensors"
        homes = [tensor.untyped_storage() for tensor in self.inputs.values()]
        if any(self._before[home] is not None for home in homes[: len(arguments)]):
            self.obstacle = "it changes an argument in place"
        if not self.written:
            self.obstacle = self.obstacle or "it changes no tensor"
        if any(self._before[home] is not None and homes.count(home) > 1 for home in homes):
            self.obstacle = "it changes a tensor that shares its memory with another"

    @property
    def written(self) -> list[Tensor]:
        return [x for x in self.inputs.values() if self._before[x.untyped_storage()] is not None]

    @property
    def text(self) -> str:
        """Equal for two calls that one compiled program can serve."""
        inputs = {value: _layout(tensor)[1:] for value, tensor in self.inputs.items()}
        return "\n".join(map(repr, [inputs, *self.lines, self.outputs, self.structure]))

    def is_like(self, other: "Trace") -> bool:
        """The same operations, on the same memory."""
        places = ([x.data_ptr() for x in each.inputs.values()] for each in (self, other))
        return self.text == other.text and next(places) == next(places)

    def undo(self) -> None:
        """Put tensors and torch's generator back as they were before the call."""
        for storage, copy in self._before.items():
            if copy is not None:
                storage.copy_(copy)
        torch.set_rng_state(self._first_random)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import it, which takes seconds

    def __torch_dispatch__(
        self, operation: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        recorded = optree.tree_map(self._value, (args, kwargs))  # type: ignore[arg-type]
        for storage in written_storages(operation, args, kwargs):
            if self._before.get(storage, storage) is None:
                self._before[storage] = storage.clone()
        if is_random(operation):
            self._check_generator()
        result = operation(*args, **kwargs)
        if is_random(operation):
            self._random = torch.get_rng_state()
        if _depends_on_values(operation, args):
            self.obstacle = READS_A_VALUE
        if operation is aten.lift_fresh.default:
            self.obstacle = "it makes a tensor from Python's or NumPy's numbers"
        made = [self._name(x) if isinstance(x, Tensor) else None for x in _leaves(result)]
        self.lines.append(Line(operation, *recorded, made))  # type: ignore[call-arg]
        return result

    def _check_generator(self) -> None:
        if not torch.equal(self._random, torch.get_rng_state()):
            self.obstacle = "it seeds torch's generator"

    def _value(self, leaf: Any) -> Any:
        """Tensors that lie alike in the same memory are one value."""
        if not isinstance(leaf, Tensor):
            return leaf
        if leaf.layout != torch.strided or type(leaf) not in (Tensor, torch.nn.Parameter):
            self.obstacle = "it uses a sparse tensor, or a subclass of Tensor"
            return None
        if (value := self._known.get(leaf.untyped_storage(), {}).get(_layout(leaf))) is not None:
            return value
        base = leaf._base
        if base is None or base.dtype != leaf.dtype or not _is_whole(base):
            return self._add_input(leaf)
        # A compiler must see that a change to either is a change to both.
        view = self._value(base), leaf.shape, leaf.stride(), leaf.storage_offset()
        self.lines.append(Line(aten.as_strided.default, view, {}, [value := self._name(leaf)]))
        return value

    def _add_input(self, tensor: Tensor) -> Value:
        self.inputs[value := self._name(tensor)] = tensor
        self._before.setdefault(tensor.untyped_storage(), None)
        return value

    def _name(self, tensor: Tensor) -> Value:
        self._count += 1
        value = Value(self._count)
        if tensor.layout == torch.strided:
            self._known.setdefault(tensor.untyped_storage(), {})[_layout(tensor)] = value
        return value


class _Methods(TorchFunctionMode):
    """Notices what a method of a tensor does apart from operations."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in READS:
            self._trace.obstacle = READS_A_VALUE
        elif name == "backward":
            self._trace.obstacle = "it calls backward(), which sets .grad. Adam.minimize does not"
        return func(*args, **kwargs or {})


def run_lines(
    trace: Trace, inputs: Sequence[Tensor], substitutes: dict[OpOverload, Callable[..., Any]]
) -> list[Tensor]:
    """Do again what was recorded, to these tensors."""
    values: dict[Any, Any] = dict(zip(trace.inputs, inputs, strict=True))

    def filled(tree: Any) -> Any:
        return optree.tree_map(lambda x: values[x] if isinstance(x, Value) else x, tree)

    for operation, args, kwargs, results in trace.lines:
        result = substitutes.get(operation, operation)(*filled(args), **filled(kwargs))
        values.update(zip(results, _leaves(result), strict=True))
    return [values[output].clone() for output in trace.outputs]


def is_random(operation: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in operation.tags


def _leaves(tree: Any) -> list[Any]:
    return optree.tree_leaves(tree, none_is_leaf=True)


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _is_whole(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.storage_offset()


def _depends_on_values(operation: OpOverload, args: Any) -> bool:
    """Whether Python learns something of them, if only by the result's shape."""
    if operation is aten.index.Tensor:
        return any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


def storages(tree: Any) -> set[torch.UntypedStorage]:
    tensors = (leaf for leaf in _leaves(tree) if isinstance(leaf, Tensor))
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}


def written_storages(
    operation: OpOverload, args: Any, kwargs: dict[str, Any]
) -> set[torch.UntypedStorage]:
    declared = operation._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    return storages(
        [
            given.get(each.name)
            for each in declared
            if each.is_write or each.name in SILENTLY_WRITTEN
        ]
    )
