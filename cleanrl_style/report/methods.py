"""Which runs are one method, and what to call it.

Within an environment, any hyperparameter that differs tells methods apart. Between environments
only one that the user chose does, as presets give each task its own values.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, TypeVar

from cleanrl_style.report.results import Result
from cleanrl_style.wrappers.errors import UserError

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

SOURCE = "source"


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def shown(value: Any) -> str:
    if value and isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def labelled_methods(
    runs: list[Result], ignore: Collection[str], pairs: Collection[str]
) -> dict[str, list[Result]]:
    """A label replaces an --exp-name, or the whole name that a method has without labels."""
    exp_names = {run.exp_name: run.exp_name for run in runs}
    plain = _find_methods(runs, ignore, exp_names)
    names, whole = sorted({*exp_names, *plain}), dict[str, str]()
    for pair in pairs:
        old = max((name for name in names if pair.startswith(f"{name}=")), key=len, default=None)
        if old is None or pair == f"{old}=":
            raise UserError(f"--label {pair}: write NAME=LABEL, for a NAME in {'; '.join(names)}")
        (exp_names if old in exp_names else whole)[old] = pair.removeprefix(f"{old}=")
    methods = {}
    for name, members in _find_methods(runs, ignore, exp_names).items():
        label = next((whole[old] for old in whole if plain[old][0] in members), name)
        if label in methods:
            raise UserError(f"--label: two methods would be {label}. To pool them, use --ignore")
        methods[label] = members
    return methods


def _find_methods(
    runs: list[Result], ignore: Collection[str], exp_names: dict[str, str]
) -> dict[str, list[Result]]:
    def family(run: Result) -> tuple[str, str, str, str]:
        source = "" if SOURCE in ignore else run.source
        preset = "" if "preset" in ignore else shown(run.hyperparameters.get("preset", ""))
        return exp_names[run.exp_name], run.script, source, preset

    families = group_by(runs, family)
    methods: dict[str, list[Result]] = {}
    for (name, script, source, preset), members in sorted(families.items()):
        namesakes = [other for other in families if other[0] == name]
        marks = {
            script: any(other[1] != script for other in namesakes),
            f"source={source}": any(o[1] == script and o[2] != source for o in namesakes),
            f"preset={preset}": any(other[3] != preset for other in families),
        }
        for settings, variant in _variants(members, ignore).items():
            details = ", ".join([*filter(marks.get, marks), *settings])
            label = f"{name} ({details})" if details else name
            while label in methods:  # an --exp-name may look like another method's label
                label += "'"
            methods[label] = variant
    return methods


def _variants(runs: list[Result], ignore: Collection[str]) -> dict[tuple[str, ...], list[Result]]:
    def value(run: Result, key: str) -> str:
        return shown(run.hyperparameters.get(key))

    by_env = group_by(runs, lambda run: run.env_id)
    names = {}
    for key in sorted({key for run in runs for key in run.hyperparameters} - set(ignore)):
        seen = {env: {value(run, key) for run in members} for env, members in by_env.items()}
        used = {(env, each) for env, values in seen.items() for each in values}
        presets = {(run.env_id, value(run, key)) for run in runs if not _is_chosen(run, key)}
        matched = _match_values(seen, {each for _, each in used - presets})
        if len(set(matched.values())) > 1:
            names[key] = matched
    ordered = sorted(runs, key=lambda run: [_in_order(value(run, key)) for key in names])
    return group_by(ordered, lambda run: tuple(f"{k}={names[k][value(run, k)]}" for k in names))


def _is_chosen(run: Result, key: str) -> bool:
    return key in ("env_options", "extended_from") or (key in run.given and key != "env_rules")


def _match_values(seen: dict[str, set[str]], chosen: set[str]) -> dict[str, str]:
    """Name each value of one flag, with one name for values that stand in for each other.

    With 4 and 51 atoms on Pong, and 4 and 101 on CartPole, 51 and 101 are one setting. Values
    that meet in an environment are never one. A value that the user chose, or that has no clear
    match, stays alone.
    """
    envs: dict[str, set[str]] = defaultdict(set)
    for env in sorted(seen, key=lambda env: (-len(seen[env]), env)):
        for value in sorted(seen[env]):
            envs[value].add(env)
    settings: list[list[str]] = []
    for value in envs:
        weights = {}
        for index, setting in enumerate(settings):
            used = set().union(*(envs[member] for member in setting))
            if not used & envs[value] and chosen.isdisjoint([value, *setting]):
                weights[index] = (all(len(seen[env]) == 1 for env in used), len(used))
        best = max(weights, key=weights.__getitem__, default=None)
        if best is not None and Counter(weights.values())[weights[best]] == 1:
            settings[best].append(value)
        else:
            settings.append([value])
    return {value: "|".join(sorted(s, key=_in_order)) for s in settings for value in s}


def _in_order(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return 0, value
