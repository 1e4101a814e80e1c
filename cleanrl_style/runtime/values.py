"""One flag's value, however it was written: typed, passed from Python or stored as JSON."""

import dataclasses
import difflib
import enum
import functools
import math
import os
from collections.abc import Iterable, Mapping
from decimal import Decimal, DecimalException
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from cleanrl_style.args import Rule, flag
from cleanrl_style.wrappers.errors import UserError

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

type_hints = functools.cache(get_type_hints)


def converted(cls: type, name: str, value: Any) -> Any:
    """As its field's type: `1e6` as an int, a list as a tuple, `"Quick"` as `"quick"`."""
    hint = type_hints(cls)[name]
    try:
        return _convert(hint, value)
    except (TypeError, ValueError, KeyError):
        raise UserError(f"{flag(name)} must be {_described(hint)}, not {value!r}") from None


def check_rules(cls: type, values: Mapping[str, Any]) -> None:
    for name, given in values.items():
        for value in given if isinstance(given, tuple | list) else [given]:
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"{flag(name)} must be a finite number, not {value}")
            for rule in _rules(cls).get(name, ()):
                if value is not None and not rule.holds(value):
                    raise UserError(f"{flag(name)} must be {rule.expected}, not {value}")


def unknown_flag(typed: str, known: Iterable[str]) -> UserError:
    """Suggests the flags that it abbreviates, as `--lr` does, or else those that it misspells."""
    words = {name: name[2:].split("-") for name in known}
    nearest = [
        name
        for name, parts in words.items()
        if typed[2:] in (*parts, "".join(part[:1] for part in parts)) and name != "--anneal-lr"
    ] or difflib.get_close_matches(typed, words)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else " --help lists the flags."
    return UserError(f"there is no flag {typed}.{hint}")


def whole_number(text: str) -> str:
    """`1e6` as `1000000`. What is no whole number is left as it is, to be refused."""
    try:
        number = Decimal(text)
        return str(int(number)) if abs(number) < 10**18 and number % 1 == 0 else text
    except DecimalException:
        return text


def choices(hint: Any) -> list[str]:
    return [hint] if isinstance(hint, str) else [c for arg in get_args(hint) for c in choices(arg)]


@functools.cache
def _rules(cls: type) -> dict[str, list[Rule]]:
    # Through the bases, so that a script gives a flag its value without repeating its rule.
    rules: dict[str, list[Rule]] = {}
    for base in cls.__mro__:
        for name, hint in get_type_hints(base, include_extras=True).items():
            notes = (
                n for part in (hint, *get_args(hint)) for n in getattr(part, "__metadata__", ())
            )
            rules.setdefault(name, []).extend(note for note in notes if isinstance(note, Rule))
    return rules


def _convert(hint: Any, value: Any) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if kind in (Union, UnionType):
        if type(value) in parts:
            return value
        return _convert(next(part for part in parts if part is not NoneType), value)
    if kind is Literal:
        return {str(part).lower(): part for part in parts}[str(value).lower()]
    if kind in (tuple, list):
        if isinstance(value, Mapping):  # env_options
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, tuple | list) else [value]
        is_fixed = kind is tuple and parts and parts[-1] is not ...
        hints = parts if is_fixed else (parts[:1] or (Any,)) * len(items)
        return kind(_convert(*pair) for pair in zip(hints, items, strict=True))
    if kind is bool:
        return BOOLEANS[str(value).lower()]
    if kind is int:
        return int(whole_number(str(value)))
    if kind is float:
        return float(str(value))
    if kind in (str, Path):
        return kind(os.fspath(value))
    if isinstance(kind, enum.EnumType) and isinstance(value, str) and not isinstance(value, kind):
        members: Iterable[Any] = kind
        return {key: m for m in members for key in (m.value, m.name, str(m))}[value]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, Mapping):
        return kind(**{key: _convert(type_hints(kind)[key], item) for key, item in value.items()})
    return value


def _described(hint: Any) -> str:
    kinds = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    if names := choices(hint):
        return f"one of {', '.join(names)}"
    return next((kinds[part] for part in (hint, *get_args(hint)) if part in kinds), str(hint))
