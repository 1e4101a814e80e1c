"""Find, save and restore whatever state some Python objects hold, so that any fork resumes."""

import copy
import random
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping, MutableMapping, MutableSequence
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cleanrl_style.args import BaseArgs
from cleanrl_style.runtime import plain
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

MODULE_INTERNALS = frozenset(vars(nn.Module()))
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


class Place(NamedTuple):
    """Where a value is held: under a key, an index or an attribute's name."""

    holder: Any
    key: Any
    value: Any

    def set(self, value: Any) -> None:
        if value is self.value:
            return
        if isinstance(self.holder, MutableMapping | MutableSequence):
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)


class Survey:
    """Everything that a root reaches, by path. A module's own `state_dict` is not listed."""

    def __init__(self, root: Any, ignored: Collection[object] = ()) -> None:
        self.helpers: dict[str, Place] = {}
        """Tensors, and what has a `state_dict`."""
        self.values: dict[str, Place] = {}
        """Numbers, text, arrays and generators, and collections of those and of tensors."""
        self.holders: dict[str, Any] = {}
        self.iterators: list[str] = []
        self.covered = {id(item) for item in ignored}
        """What another part of a checkpoint holds."""
        self._seen = set(self.covered)
        for module in (root, *ignored):
            self._cover(module)
        self._enter("", root)

    def _cover(self, module: object) -> None:
        if isinstance(module, nn.Module):
            self.covered |= {id(part) for part in module.state_dict(keep_vars=True).values()}
            self.covered |= {id(part) for part in module.modules()}

    def _enter(self, path: str, holder: Any) -> None:
        self._seen.add(id(holder))
        self.holders[path] = holder
        for key, value in _items(holder):
            self._visit(f"{path}.{key}" if path else str(key), Place(holder, key, value))

    def _visit(self, path: str, place: Place) -> None:
        value = place.value
        if isinstance(value, Tensor):
            if id(value) not in self.covered:
                self.helpers[path] = place
        elif isinstance(value, GENERATORS) or plain.is_plain(value, self.covered):
            self.values[path] = place
        elif id(value) in self._seen or isinstance(value, ModuleType | BaseArgs | Envs):
            pass
        elif hasattr(type(value), "load_state_dict"):
            self._seen.add(id(value))
            if id(value) not in self.covered:
                self.helpers[path] = place
            modules = {path: value} if isinstance(value, nn.Module) else _networks(path, value)
            for inner, module in modules.items():
                self._cover(module)
                self._enter(inner, module)
        elif isinstance(value, Iterator) and not hasattr(value, "fileno"):
            self.iterators.append(path)
        elif isinstance(value, dict | list | tuple | deque) or _has_own_state(value):
            self._enter(path, value)


class State:
    """Made before the first turn. Plain values that have not changed since are not saved, so
    that those derived from `--total-timesteps` follow an extension."""

    def __init__(self, root: Any, name: str, ignored: Collection[object] = ()) -> None:
        self.root, self._name, self._ignored = root, name, ignored
        survey = self.survey()
        self.iterators = [f"{name}{path}" for path in survey.iterators]
        encoded = {path: plain.encode(place.value) for path, place in survey.values.items()}
        self._initial = {path: e for path, e in encoded.items() if not plain.has_tensors(e)}

    def survey(self) -> Survey:
        return Survey(self.root, self._ignored)

    def save(self, playing: bool = False) -> dict[str, Any]:
        """With `playing`, without the optimizers and buffers that only learning needs."""
        survey, initial = self.survey(), self._initial
        values = {path: plain.encode(place.value) for path, place in survey.values.items()}
        return {
            "helpers": {
                path: self._helper_state(path, place.value)
                for path, place in survey.helpers.items()
                if not (playing and _is_for_learning(place.value))
            },
            "values": {
                path: value
                for path, value in values.items()
                if path not in initial or plain.has_tensors(value) or value != initial[path]
            },
        }

    @torch.no_grad()
    def load(self, state: Mapping[str, Any], device: torch.device) -> list[str]:
        """Returns the names of what has no place to go back to."""
        survey, lost = self.survey(), []
        written = set(survey.covered)
        stored = {path: plain.decode(e, device) for path, e in state.get("values", {}).items()}
        for path, value in {**state["helpers"], **stored}.items():
            parent, _, key = path.rpartition(".")
            place = survey.helpers.get(path) or survey.values.get(path)
            is_state_dict = path not in stored and not isinstance(value, Tensor)
            if is_state_dict and hasattr(place and place.value, "load_state_dict"):
                assert place
                place.value.load_state_dict(value)
            elif is_state_dict or not (place or _takes_new_names(survey.holders.get(parent))):
                lost.append(f"{self._name}{path}")
            else:
                place = place or Place(survey.holders[parent], key, ...)
                if path not in stored:
                    value = value.to(getattr(place.value, "device", device))
                place.set(plain.merged(place.value, value, written))
        return lost

    @contextmanager
    def preserved(self, device: torch.device) -> Iterator[None]:
        """Whatever changes within is put back."""
        state, before = copy.deepcopy(self.save(playing=True)), self.survey()
        state["values"] = self._initial | state["values"]
        try:
            yield
        finally:
            now, known = self.survey(), before.helpers | before.values
            for path, (holder, key, _) in (now.helpers | now.values).items():
                is_new = path not in known and path not in before.holders
                if is_new and isinstance(holder, nn.Module):
                    delattr(holder, key)
            self.load(state, device)

    def _helper_state(self, path: str, helper: Any) -> Any:
        if isinstance(helper, Tensor):
            return helper.detach()
        state = helper.state_dict()
        if not plain.loads_safely(state):
            raise UserError(
                f"{self._name}{path}.state_dict() may hold only tensors, Python numbers, text, "
                "lists and dicts. Turn NumPy values into tensors"
            )
        return state


def is_optimizer(helper: object) -> bool:
    return isinstance(helper, torch.optim.Optimizer) or hasattr(helper, "minimize")


def _is_for_learning(helper: object) -> bool:
    return is_optimizer(helper) or getattr(helper, "training_only", False)


def _items(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, list | tuple | deque):
        return [*enumerate(holder)]
    named = holder if isinstance(holder, Mapping) else vars(holder)
    if isinstance(holder, nn.Module):
        own = {name: value for name, value in named.items() if name not in MODULE_INTERNALS}
        named = own | holder._buffers | holder._modules
    return [(key, value) for key, value in named.items() if not str(key).startswith("__")]


def _networks(path: str, helper: object) -> dict[str, nn.Module]:
    """A target's copy of a network has the same attributes as the original."""
    attributes = getattr(helper, "__dict__", {}).items()
    return {f"{path}.{name}": value for name, value in attributes if isinstance(value, nn.Module)}


def _has_own_state(value: object) -> bool:
    """Files, writers and progress bars are opened anew. Of classes, only an agent's counts."""
    if isinstance(value, type):
        return issubclass(value, nn.Module) and not value.__module__.startswith("torch.")
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    is_resource = hasattr(type(value), "close") or hasattr(type(value), "finish")
    is_own = hasattr(value, "__dict__") and not (is_standard or is_resource)
    return is_own or isinstance(value, SimpleNamespace)


def _takes_new_names(holder: object) -> bool:
    return holder is not None and not isinstance(holder, list | tuple | deque)
