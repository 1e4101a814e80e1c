"""A script's --help: its flags in groups, the method's own first."""

import ast
import inspect
import itertools
import sys
import textwrap
from typing import Any

from cleanrl_style.args import GROUP_STARTS, PRESET_COLUMNS, BaseArgs, RunArgs, flag
from cleanrl_style.runtime import settings
from cleanrl_style.runtime.values import choices, type_hints

WIDTH, INDENT = 100, 30
METHOD = "This method"
HIDDEN = ("env_rules",)


def describe_flags(cls: type[BaseArgs]) -> str:
    summary = (sys.modules[cls.__module__].__doc__ or "").strip()
    key = f"Defaults are in brackets. Four are the presets': {' | '.join(PRESET_COLUMNS)}."
    shared, group = {}, ""
    for name in settings.flag_names(RunArgs):
        shared[name] = group = GROUP_STARTS.get(name, group)
    groups: dict[str, list[str]] = {title: [] for title in (METHOD, *GROUP_STARTS.values())}
    texts, columns, defaults = _docstrings(cls), settings.presets(cls), settings.plain_defaults(cls)
    for name in settings.flag_names(cls):
        if name in HIDDEN:
            continue
        values = columns.get(name, [defaults[name]] if name in defaults else [])
        shown = [_shown(value) for value in values if value not in (None, "")]
        default = f"[{' | '.join(shown if len({*shown}) > 1 else shown[:1])}]" if shown else ""
        hint = type_hints(cls)[name]
        usage = f"--[no-]{flag(name)[2:]}" if hint is bool else flag(name)
        usage += f" {'|'.join(choices(hint))}"
        # No-break spaces keep a default on one line.
        text = f"{texts.get(name, '')} {default.replace(' ', chr(160))}"
        groups[shared.get(name, METHOD)].append(_entry(usage, text).replace(chr(160), " "))
    if cls.quick_tasks:
        groups["Under --preset quick, these tasks have values of their own"] = [
            _entry(env_id, _listed(values)) for env_id, values in cls.quick_tasks.items()
        ]
    if cls.dopamine:
        groups["--preset dopamine is paper with these values"] = [_entry("", _listed(cls.dopamine))]
    sections = ("\n".join([f"{title}:", *entries]) for title, entries in groups.items() if entries)
    return "\n\n".join([summary, textwrap.fill(key, WIDTH), *sections]).strip()


def _entry(usage: str, text: str) -> str:
    margin, head = " " * INDENT, f"  {usage}".rstrip()
    body = textwrap.fill(
        text.strip(), WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )
    return head + (body[len(head) :] if len(head) < INDENT else f"\n{body}")


def _listed(values: dict[str, Any]) -> str:
    return " ".join(f"{flag(name)} {_shown(value)}" for name, value in values.items())


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or "none"
    return f"{value:_}" if isinstance(value, int) and value >= 10_000 else str(value)


def _docstrings(cls: type) -> dict[str, str]:
    """The string under each field. A subclass's replaces its base's."""
    texts = {}
    for base in reversed(cls.__mro__[:-1]):
        try:
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        except (OSError, TypeError):  # a notebook's class has no source
            continue
        for pair in itertools.pairwise(getattr(definition, "body", ())):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = " ".join(text.split())
    return texts
