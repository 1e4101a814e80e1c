"""`--env-options`: checked before an environment sees them, and stored in one spelling."""

import ast
import difflib
import importlib
import inspect
import math
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs import registration

from cleanrl_style.wrappers.catalog import envpool_spec, family
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.games import cartridge

WORDS = {"true": True, "false": False, "none": None}
TRUTHS = {"yes": True, "1": True, "no": False, "0": False}

# EnvPool crashes, hangs or plays on with nonsense when it dislikes an option. So it gets only
# these whole numbers, and the switches and real numbers of families where any value is safe.
WHOLE_NUMBERS = {
    "max_episode_steps": range(1, 500_000_001),  # the ALE counts four times as many in an int32
    "frame_skip": range(1, 101),
    "frame_stack": range(1, 101),
    "num_levels": range(1_000_000_001),
    "start_level": range(1_000_000_001),
}
OPEN_FAMILIES = ("box2d", "classic_control", "mujoco.gym", "procgen", "toy_text")
# Pusher and Reacher draw goals until one fits these, which may be never.
MAY_HANG = ("cylinder_", "reset_goal_scale")
NOT_OF_THE_TASK = ("gym_reset_return_info", "reward_threshold", "render_mode", "id")


def keywords(options: Sequence[str]) -> dict[str, Any]:
    return {key: _value(text) for key, _, text in (option.partition("=") for option in options)}


def for_envpool(env_id: str, typed: Sequence[str]) -> tuple[str, ...]:
    if not typed:
        return ()
    config = envpool_spec(env_id).config._asdict()
    choices: dict[str, Sequence[int]] = {**WHOLE_NUMBERS}
    if family(env_id) == "atari":  # the protocol sets the rest
        game = cartridge(env_id)
        choices |= {"mode": game.modes, "difficulty": game.difficulties}
        config |= {"mode": game.modes[0], "difficulty": game.difficulties[0]}
        offered = ["full_action_space", "mode", "difficulty", "max_episode_steps"]
    else:
        kinds = (bool, float) if family(env_id) in OPEN_FAMILIES else ()
        offered = [key for key in config if key in choices or type(config[key]) in kinds]
        offered = [key for key in offered if not key.startswith(MAY_HANG)]
    defaults = {key: config[key] for key in offered if key not in NOT_OF_THE_TASK}
    given = _read(env_id, typed, defaults, defaults)
    for key, value in given.items():
        if key in choices:
            _check_choice(env_id, key, value, choices[key])
        elif type(value) is not type(defaults[key]) or not math.isfinite(value):
            kind = "true or false" if type(defaults[key]) is bool else "a finite number"
            raise UserError(f"--env-options {key} must be {kind}, not {value!r}")
    return _spelt(given, defaults)


def for_gymnasium(env_id: str, typed: Sequence[str]) -> tuple[str, ...]:
    if not typed:
        return ()
    spec = gymnasium_spec(env_id)
    entry: Any = spec.entry_point
    creator = entry if callable(entry) else registration.load_env_creator(entry)
    parameters = inspect.signature(creator).parameters.values()
    named = {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}
    defaults = named | spec.kwargs | {"max_episode_steps": spec.max_episode_steps}
    defaults = {key: value for key, value in defaults.items() if key not in NOT_OF_THE_TASK}
    takes_any = len(named) < len(parameters)
    given = _read(env_id, typed, defaults, None if takes_any else defaults)
    if "max_episode_steps" in given:
        limit = given["max_episode_steps"]
        _check_choice(env_id, "max_episode_steps", limit, WHOLE_NUMBERS["max_episode_steps"])
    for key, value in given.items():
        if type(defaults.get(key)) in (bool, int, float) and isinstance(value, str):
            raise UserError(f"--env-options {key} is {defaults[key]} by default, so not {value!r}")
    return _spelt(given, defaults)


def gymnasium_spec(env_id: str) -> registration.EnvSpec:
    # Python looks beside the script; users also keep their module in the folder they run from.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        namespace, name, version = registration.parse_env_id(name)
        if version is None:
            version = registration.find_highest_version(namespace, name)
        return gymnasium.spec(registration.get_env_id(namespace, name, version))
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UserError(f"cannot make --env-id {env_id}: {error}") from error


def _read(
    env_id: str, typed: Sequence[str], defaults: Mapping[str, Any], allowed: Collection[str] | None
) -> dict[str, Any]:
    by_lower_case = {key.lower(): key for key in defaults}
    given: dict[str, Any] = {}
    for option in typed:
        key, _, text = (part.strip() for part in option.partition("="))
        key = key.replace("-", "_")
        if not (key.isidentifier() and text):
            raise UserError(f"--env-options takes KEY=VALUE, such as mode=4, and not {option!r}")
        key = key if key in defaults else by_lower_case.get(key.lower(), key)
        if key in NOT_OF_THE_TASK or (allowed is not None and key not in allowed):
            near = difflib.get_close_matches(key, defaults, n=1)
            hint = f" Did you mean {near[0]}?" if near else ""
            raise UserError(
                f"--env-options cannot set {key} for {env_id}.{hint} "
                f"Its options are {', '.join(sorted(defaults))}"
            )
        value = _like(defaults.get(key), text)
        if given.setdefault(key, value) != value:
            raise UserError(f"--env-options gives {key} twice: {given[key]!r} and {value!r}")
    return given


def _like(default: Any, text: str) -> Any:
    """The value in the type of its default, where that loses nothing."""
    value = _value(text)
    if type(default) is bool:
        return TRUTHS.get(text.lower(), value)
    if type(default) is str:
        return value if isinstance(value, str | None) else text
    if type(default) is float:
        return float(value) if type(value) is int and abs(value) < 2**53 else value
    # 1e3 is typed for 1000. Where no default tells the type, 2.0 stays a float.
    whole = type(value) is float and value.is_integer()
    return int(value) if whole and (type(default) is int or "e" in text.lower()) else value


def _value(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return float(text) if text.lower() in ("inf", "-inf") else text


def _check_choice(env_id: str, key: str, value: Any, choices: Sequence[int]) -> None:
    if type(value) is not int or value not in choices:
        if isinstance(choices, range):
            expected = f"a whole number from {choices[0]} to {choices[-1]:,}"
        else:
            expected = f"one of {', '.join(map(str, choices))} for {env_id}"
        raise UserError(f"--env-options {key} must be {expected}, not {value!r}")


def _spelt(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> tuple[str, ...]:
    """By `repr`, as a default may be an array or anything else that `==` does not settle."""
    return tuple(
        f"{key}={_text(value)}"
        for key, value in sorted(given.items())
        if key not in defaults or repr(value) != repr(defaults[key])
    )


def _text(value: Any) -> str:
    if isinstance(value, bool | None):
        return str(value).lower()
    is_plain = isinstance(value, str) and value and _value(value.strip()) == value
    return str(value) if is_plain else repr(value)
