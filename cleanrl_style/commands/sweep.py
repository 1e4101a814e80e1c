"""Run every combination of scripts and flag values. The same command finishes what is missing.

    cleanrl-style sweep SCRIPT... [--FLAG VALUE...]... [options]
    cleanrl-style sweep c51_atari my_fork.py --env-id Pong-v5 Breakout-v5 --seed 1 2 3

Any flag of the scripts may have several values, and goes to the scripts that have it.
--env-id also takes the sets atari-5, atari-100k and atari-57.
"""

import difflib
import itertools
import re
from collections.abc import Sequence
from dataclasses import fields
from typing import get_args, get_origin, get_type_hints

from cleanrl_style.args import flag
from cleanrl_style.flags import parse_flags
from cleanrl_style.runtime.scripts import find_script
from cleanrl_style.sweep import Options, run_sweep
from cleanrl_style.sweep.plan import Request, script_module
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.tasks import GAME_SETS


def main(argv: Sequence[str]) -> None:
    argv = ["--help"] if not argv or {"-h", "--help"} & {*argv} else argv
    scripts = list(itertools.takewhile(lambda word: not word.startswith("--"), argv))
    mentions: list[list[str]] = []  # each a flag, and the words after it
    for word in argv[len(scripts) :]:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            mentions.append([name.lower().replace("_", "-"), *([value] if equals else [])])
        else:
            mentions[-1].append(word)
    own = {"--help", *(flag(field.name) for field in fields(Options))}
    words = [word for mention in mentions if _plain(mention[0], own) in own for word in mention]
    options = parse_flags(Options, words, prog="cleanrl-style sweep", description=__doc__)
    if not scripts:
        raise UserError("name the scripts first: cleanrl-style sweep SCRIPT... [flags]")
    run_sweep(_grid(scripts, [m for m in mentions if _plain(m[0], own) not in own]), options)


def _grid(scripts: list[str], mentions: list[list[str]]) -> list[Request]:
    hints = {
        script: {
            flag(name): hint
            for name, hint in get_type_hints(script_module(find_script(script)).Args).items()
        }
        for script in scripts
    }
    known = {name for names in hints.values() for name in names}
    for name, *_ in mentions:
        if _plain(name, known) not in known:
            nearest = difflib.get_close_matches(name, [*known, *map(flag, vars(Options()))])
            hint = f". Nearest: {', '.join(nearest)}" if nearest else ""
            raise UserError(f"none of the scripts has {name}{hint}")

    requests: list[Request] = []
    for script in scripts:
        axes: dict[str, list[list[str]]] = {}
        for name, *values in mentions:
            if kind := hints[script].get(plain := _plain(name, known)):
                axes.setdefault(plain, []).extend(_choices(name, kind, values))
        points = itertools.product(*axes.values())
        requests += [(script, [*itertools.chain(*point)]) for point in points]
    return requests


def _choices(name: str, kind: object, values: list[str]) -> list[list[str]]:
    """The words for the script, for each value of one flag. The script's parser reads them."""
    kinds = [kind, *get_args(kind)]  # it may be optional
    if several := next((k for k in kinds if get_origin(k) in (tuple, list)), None):
        lists = [] if str in get_args(several) else _lists(values)
        return [[name, value] for value in lists] if len(lists) > 1 else [[name, *values]]
    if name == "--env-id":
        values = [game for value in values for game in GAME_SETS.get(value.lower(), [value])]
    return [[f"{name}={value}"] for value in values] or [[name]]


def _lists(words: list[str]) -> list[str]:
    """`64,64 32,32` and `[64] [32]` are two lists each. `64 64` and `64, 64` are one."""
    text = " ".join(re.sub(r"\s+", ",", word.strip()) for word in words)
    if not re.search(r"[,\[(]", text):
        return [text]
    return re.findall(r"[\[(].*?[\])]|[^\s,]\S*", re.sub(r"\s*,\s*", ",", text))


def _plain(name: str, known: set[str]) -> str:
    return name if name in known else name.replace("--no-", "--", 1)
