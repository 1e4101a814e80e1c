"""From a command line to checked arguments."""

import dataclasses
import io
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Any, TypeVar, get_args, get_type_hints

import tyro

from cleanrl_style.args import BaseArgs, flag
from cleanrl_style.runtime import settings
from cleanrl_style.runtime.help import describe_flags
from cleanrl_style.runtime.values import (
    BOOLEANS,
    check_rules,
    choices,
    type_hints,
    unknown_flag,
    whole_number,
)
from cleanrl_style.wrappers.errors import UserError, heed_interrupted_imports

A = TypeVar("A", bound=BaseArgs)
T = TypeVar("T")


def parse(cls: type[A], argv: Sequence[str] | None = None) -> A:
    """A script's arguments. It gives what `Args(**typed_flags)` gives."""
    args = cls(**typed_flags(cls, sys.argv[1:] if argv is None else argv))
    heed_interrupted_imports()
    return args


def typed_flags(cls: type[BaseArgs], argv: Sequence[str]) -> dict[str, Any]:
    words = _normalize(cls, argv)
    if {"-h", "--help"} & {*words}:
        print(describe_flags(cls))
        raise SystemExit(0)
    # tyro reads into a plain stand-in, as it would pass the class every default as if typed.
    hints, defaults = get_type_hints(cls, include_extras=True), settings.plain_defaults(cls)
    named = {_name(word) for word in words if word.startswith("--")}
    typed = [name for name in settings.flag_names(cls) if _spellings(name) & named]
    fields = [
        (name, hints[name], dataclasses.field(default_factory=lambda name=name: defaults[name]))  # type: ignore[misc]
        if name in defaults
        else (name, hints[name])
        for name in typed
    ]
    return {**vars(_read(dataclasses.make_dataclass("Flags", fields, kw_only=True), words))}


def parse_flags(cls: type[T], argv: Sequence[str] | None = None, **options: Any) -> T:
    """tyro on any dataclass, plus `1e6`, `--track=True`, any letter case, and `Rule`s."""
    parsed: T = _read(cls, _normalize(cls, sys.argv[1:] if argv is None else argv), **options)
    check_rules(cls, vars(parsed))
    heed_interrupted_imports()
    return parsed


def _read(cls: type, words: list[str], **options: Any) -> Any:
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            return tyro.cli(cls, args=words, **options)
    except SystemExit as ending:
        if not ending.code:  # --help
            raise
        text = re.sub(r"\x1b\[[\d;]*m|[─│╭╮╰╯]", " ", complaint.getvalue())
        raise UserError(" ".join(text.partition("For full helptext")[0].split())) from None


def _name(word: str) -> str:
    return re.split("[=.]", word)[0]


def _spellings(name: str) -> set[str]:
    return {flag(name), flag(f"no_{name}")}


def _normalize(cls: type, argv: Sequence[str]) -> list[str]:
    names = [field.name for field in dataclasses.fields(cls) if field.name != settings.LEFT_OUT]
    hints = {flag(name): type_hints(cls)[name] for name in names}
    known = {"--", "--help"}.union(*map(_spellings, names))
    words: list[str] = []
    current = ""
    for word in argv:
        values = [word]
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            current = name.lower().replace("_", "-")
            if _name(current) not in known:
                raise unknown_flag(current, hints)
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
                words += map(whole_number, value.strip("[]()").replace(",", " ").split())
            else:
                spelled = {choice.lower(): choice for choice in choices(hint)}
                is_int = int in (hint, *get_args(hint))
                words.append(whole_number(value) if is_int else spelled.get(value.lower(), value))
    return words
