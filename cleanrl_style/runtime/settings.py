"""The one way from given flags to a run's arguments, for the command line, Python and sweeps.

A flag that is left out takes the stored run's value, or else the preset's, or else its default.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

from cleanrl_style.args import BaseArgs, flag
from cleanrl_style.runtime.folder import RunFolder
from cleanrl_style.runtime.values import check_rules, converted, unknown_flag
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.make import has_images
from cleanrl_style.wrappers.tasks import Task, resolve_task

LEFT_OUT = "left_out"


def resolve(cls: type[BaseArgs], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every field's value. This is what `Args(**given)` calls."""
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    if unknown := [name for name in given if name not in names]:
        raise unknown_flag(flag(unknown[0]), map(flag, flag_names(cls)))
    given = {name: converted(cls, name, value) for name, value in given.items()}
    check_rules(cls, given)
    left_out = {} if LEFT_OUT in given else _fill(cls, given)  # dataclasses.replace gives all
    values = {LEFT_OUT: left_out, **left_out, **given}
    if missing := [name for name in names if name not in values]:
        raise UserError(f"{flag(missing[0])} has no default, so it must be given")
    check_rules(cls, values)
    task = _task(values)
    exact = {"env_id": task.env_id, "protocol": task.protocol, "env_options": task.options}
    left_out.update({name: value for name, value in exact.items() if name in left_out})
    return values | exact


def confirm(args: BaseArgs) -> None:
    """Check arguments again, as a script may have changed them since they were made."""
    cls, given = type(args), {name: getattr(args, name) for name in given_names(args)}
    fresh = resolve(cls, given)
    for name in flag_names(cls):
        if name in given:
            setattr(args, name, fresh[name])
        elif name not in operational_names(cls) and getattr(args, name) != fresh[name]:
            if name != "protocol":  # which only follows the game
                raise UserError(
                    f"the preset, task or folder changed after Args(...) was made, and {name} "
                    f"would be {fresh[name]}, not {getattr(args, name)}. Give them to Args(...)"
                )
            args.protocol = args.left_out[name] = fresh[name]


def flag_names(cls: type[BaseArgs]) -> list[str]:
    return [f.name for f in dataclasses.fields(cls) if f.init and f.name != LEFT_OUT]


def given_names(args: BaseArgs) -> list[str]:
    filled = args.left_out
    names = flag_names(type(args))
    return [name for name in names if name not in filled or filled[name] != getattr(args, name)]


@functools.cache
def operational_names(cls: type[BaseArgs]) -> list[str]:
    # Through the bases, so that a script may give such a flag another default.
    fields = (f for c in cls.__mro__ if dataclasses.is_dataclass(c) for f in dataclasses.fields(c))
    return sorted({field.name for field in fields if "operational" in field.metadata})


def presets(cls: type[BaseArgs]) -> dict[str, tuple[Any, ...]]:
    fields = dataclasses.fields(cls)
    return {f.name: f.metadata["presets"] for f in fields if "presets" in f.metadata}


def plain_defaults(cls: type[BaseArgs]) -> dict[str, Any]:
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return {name: defaults[name] for name in flag_names(cls) if name in defaults}


def as_json(args: BaseArgs) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(args) if field.name != LEFT_OUT)
    return {name: stored_form(getattr(args, name)) for name in names}


def stored_args(config: Mapping[str, Any]) -> dict[str, Any]:
    return {"env_rules": 1, **config["args"]}  # format 1 had the first rules


def _fill(cls: type[BaseArgs], given: Mapping[str, Any]) -> dict[str, Any]:
    defaults = plain_defaults(cls)
    run_dir = given.get("run_dir", defaults["run_dir"])
    config = RunFolder(run_dir).stored_config() if run_dir else None
    stored = stored_args(config) if config else {}
    stored = {name: stored[name] for name in flag_names(cls) if name in stored.keys() - given}

    chosen = {**defaults, **stored, **given}
    task, is_quick = _task(chosen), chosen["preset"] == "quick"
    column = 2 * is_quick + (not has_images(task))
    defaults |= {name: columns[column] for name, columns in presets(cls).items()}
    defaults |= cls.quick_tasks.get(task.env_id, {}) if is_quick else {}
    defaults |= _dopamine(cls, task) if chosen["preset"] == "dopamine" else {}
    for name, value in stored.items():
        if name not in defaults or stored_form(defaults[name]) != value:
            defaults[name] = converted(cls, name, value)
    return {name: value for name, value in defaults.items() if name not in given}


def _dopamine(cls: type[BaseArgs], task: Task) -> dict[str, Any]:
    if not cls.dopamine:
        raise UserError("this script has no --preset dopamine, as Dopamine has no such agent")
    if not task.protocol:
        raise UserError(f"--preset dopamine is for Atari games, and {task.env_id} is none")
    if unknown := cls.dopamine.keys() - {*flag_names(cls)}:
        raise UserError(f"the script's `dopamine` sets {min(unknown)}, which is none of its flags")
    return cls.dopamine


def _task(values: Mapping[str, Any]) -> Task:
    options = tuple(values["env_options"])
    return resolve_task(values["env_id"], values["protocol"], options, values["env_rules"])


def stored_form(value: Any) -> Any:
    def plain(item: Any) -> Any:
        return vars(item) if dataclasses.is_dataclass(item) else str(item)

    return json.loads(json.dumps(value, default=plain))
