"""From a command line to checked arguments: presets first, then what the user typed."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Sequence
from decimal import Decimal, DecimalException
from typing import Any, TypeVar, get_args, get_type_hints

import tyro

from cleanrl_style.args import PRESET_COLUMNS, Rule, RunArgs, flag
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import has_images
from cleanrl_style.wrappers.tasks import resolve_task

A = TypeVar("A", bound=RunArgs)
T = TypeVar("T")

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse(cls: type[A], argv: Sequence[str] | None = None) -> A:
    # Which defaults apply is known only once --env-id and --preset are read.
    typed = parse_flags(cls, argv, description=_describe(cls))
    task = resolve_task(typed.env_id, typed.protocol)
    column = 2 * (typed.preset == "quick") + (not has_images(task))
    defaults = {name: values[column] for name, values in _presets(cls).items()}
    if typed.preset == "quick":
        defaults |= cls.quick_tasks.get(task.env_id, {})
    args = parse_flags(cls, argv, default=cls(**defaults))
    return dataclasses.replace(args, env_id=task.env_id, protocol=task.protocol)


def parse_flags(cls: type[T], argv: Sequence[str] | None = None, **options: Any) -> T:
    """tyro on any dataclass, plus `1e6`, `--track=True`, any letter case, and `Rule`s."""
    words = _normalize(cls, sys.argv[1:] if argv is None else argv)
    parsed: T = tyro.cli(cls, args=words, **options)
    # Through the bases, so that a script gives a flag its value without repeating its rule.
    hints = (get_type_hints(base, include_extras=True) for base in cls.__mro__)
    for name, hint in itertools.chain.from_iterable(map(dict.items, hints)):
        given = getattr(parsed, name)
        for value in given if isinstance(given, tuple | list) else [given]:
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"{flag(name)} must be a finite number, not {value}")
            for rule in getattr(hint, "__metadata__", ()):
                if isinstance(rule, Rule) and value is not None and not rule.holds(value):
                    raise UserError(f"{flag(name)} must be {rule.expected}, not {value}")
    return parsed


def from_config(cls: type[A], stored: dict[str, Any]) -> A:
    """The arguments of a stored run. Flags that it did not have take their defaults."""
    names = {field.name for field in dataclasses.fields(cls)}
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in stored.items()
        if name in names
    }
    values.setdefault("env_rules", 1)
    return cls(**values)


def _normalize(cls: type, argv: Sequence[str]) -> list[str]:
    hints = {flag(name): hint for name, hint in get_type_hints(cls).items()}
    words: list[str] = []
    current = ""
    for word in argv:
        values = [word]
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            current = name.lower().replace("_", "-")
            if equals and hints.get(current) in (str, str | None):
                words.append(f"{current}={value}")  # text stays whole, whatever it holds
                continue
            words.append(current)
            values = [value] if equals else []
        hint = hints.get(current)
        for value in values:
            if hint is bool and words[-1] == current and value.lower() in BOOLEANS:
                words[-1] = current if BOOLEANS[value.lower()] else f"--no-{current[2:]}"
            elif hint == tuple[int, ...]:  # a W&B sweep sends a list as "[64, 64]"
                words += map(_whole_number, value.strip("[]()").replace(",", " ").split())
            else:
                choices = {choice.lower(): choice for choice in _choices(hint)}
                is_int = int in (hint, *get_args(hint))
                words.append(_whole_number(value) if is_int else choices.get(value.lower(), value))
    return words


def _choices(hint: Any) -> list[str]:
    return [hint] if isinstance(hint, str) else [c for arg in get_args(hint) for c in _choices(arg)]


def _whole_number(text: str) -> str:
    """`1e6` as `1000000`. What is no whole number is left for tyro to refuse."""
    try:
        number = Decimal(text)
        return str(int(number)) if abs(number) < 10**18 and number % 1 == 0 else text
    except DecimalException:
        return text


def _presets(cls: type[RunArgs]) -> dict[str, tuple[Any, ...]]:
    fields = dataclasses.fields(cls)
    return {
        field.name: field.metadata["presets"] for field in fields if "presets" in field.metadata
    }


def _describe(cls: type[RunArgs]) -> str:
    rows = [("", PRESET_COLUMNS), *((flag(name), row) for name, row in _presets(cls).items())]
    table = [f"  {name:27}" + "".join(f"{value!s:>16}" for value in row) for name, row in rows]
    summary = (sys.modules[cls.__module__].__doc__ or "").strip()
    intro = "These defaults follow --preset and --env-id. The list below shows the first column."
    if cls.quick_tasks:
        table += ["", "Under --preset quick, these tasks have values of their own:"]
    for env_id, values in cls.quick_tasks.items():
        table.append(f"  {env_id}: {', '.join(f'{flag(k)} {v}' for k, v in values.items())}")
    return "\n".join([summary, "", intro, "", *table])
