"""Python and NumPy values in a form that `torch.load(weights_only=True)` reads, and back."""

import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

SCALARS = (type(None), bool, int, float, str)
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
MAPPINGS = (dict, OrderedDict, defaultdict, Counter)


def is_plain(value: Any, covered: Collection[int]) -> bool:
    if type(value) in (*SCALARS, bytes):
        return True
    if isinstance(value, Tensor):
        return id(value) not in covered
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    if type(value) in MAPPINGS:
        return all(is_plain(item, covered) for pair in value.items() for item in pair)
    is_sequence = type(value) in SEQUENCES.values() or _is_named_tuple(value)
    return is_sequence and all(is_plain(item, covered) for item in value)


def loads_safely(state: Any) -> bool:
    if type(state) in (dict, OrderedDict, Counter):
        return all(map(loads_safely, [*state, *state.values()]))
    if type(state) in (list, tuple, set, torch.Size):
        return all(map(loads_safely, state))
    return isinstance(state, Tensor) or type(state) in (*SCALARS, bytes, torch.dtype, torch.device)


def encode(value: Any) -> Any:
    """A scalar as it is, and anything else as a tuple that starts with its kind."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, Tensor):
        return "tensor", value.detach(), value.is_cpu
    if isinstance(value, np.ndarray | np.generic):
        return "array", torch.from_numpy(np.array(value)), isinstance(value, np.generic)
    if isinstance(value, dict):
        return "dict", [(encode(key), encode(item)) for key, item in value.items()]
    if isinstance(value, random.SystemRandom):
        return "generator", None
    if isinstance(value, random.Random):
        return "generator", encode(value.getstate())
    if isinstance(value, np.random.Generator):
        return "generator", encode(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return "generator", encode(value.get_state(legacy=False))
    if isinstance(value, torch.Generator):
        return "generator", encode(value.get_state())
    detail = getattr(value, "_fields", None) or getattr(value, "maxlen", None)
    return type(value).__name__, [*map(encode, value)], detail


def has_tensors(encoded: Any) -> bool:
    is_nested = isinstance(encoded, tuple | list)
    return any(map(has_tensors, encoded)) if is_nested else isinstance(encoded, Tensor)


def decode(encoded: Any, device: torch.device) -> Any:
    match encoded:
        case "bytes", text:
            return bytes.fromhex(text)
        case "tensor", tensor, is_cpu:
            return tensor if is_cpu else tensor.to(device)
        case "array", tensor, is_scalar:
            return tensor.numpy()[()] if is_scalar else tensor.numpy()
        case "dict", pairs:
            return {decode(key, device): decode(item, device) for key, item in pairs}
        case "generator", state:
            return decode(state, device)
        case kind, items, detail:
            items = [decode(item, device) for item in items]
            if kind in SEQUENCES:
                return deque(items, detail) if kind == "deque" else SEQUENCES[kind](items)
            # Only among the classes that exist: a file never names code to import.
            classes: list[Any] = [cls for cls in tuple.__subclasses__() if cls.__name__ == kind]
            named = [cls for cls in classes if getattr(cls, "_fields", None) == detail]
            return named[-1](*items) if named else tuple(items)
    return encoded


def merged(current: Any, new: Any, written: set[int]) -> Any:
    """`new`, written into `current` where it fits, as an optimizer or a graph may hold that."""
    if isinstance(current, Tensor | np.ndarray):
        if type(new) not in (Tensor, np.ndarray) or _form(current) != _form(new):
            return new
        if not (current == new).all():
            if id(current) in written:  # two names for one tensor have gone their own ways
                return new
            current[...] = new
        written.add(id(current))
    elif isinstance(current, random.Random):
        if new:
            current.setstate(new)
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = new
    elif isinstance(current, np.random.RandomState | torch.Generator):
        current.set_state(new)
    elif isinstance(current, dict) and isinstance(new, dict):
        items = {key: merged(current.get(key), item, written) for key, item in new.items()}
        current.clear()
        for key, item in items.items():  # a Counter's update() would add
            current[key] = item
    elif isinstance(current, list | deque | tuple) and type(new) is type(current):
        if len(current) == len(new):
            pairs = [*zip(current, new, strict=True)]
            new = [merged(old, item, written) for old, item in pairs]
            if all(item is old for item, old in zip(new, current, strict=True)):
                return current
            if isinstance(current, tuple):
                return getattr(current, "_make", tuple)(new)
        if isinstance(current, tuple):
            return new
        current.clear()
        current.extend(new)
    elif type(current) is not type(new) or current != new:
        return new
    return current


def _form(array: Any) -> tuple[Any, ...]:
    return isinstance(array, Tensor), tuple(array.shape), array.dtype, array.device


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")
