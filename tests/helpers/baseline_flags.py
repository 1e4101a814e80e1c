"""Tiny runs of the four baselines, one of which has no replay flags."""

from dataclasses import fields

from support import TINY, load_script

BASELINES = ["rainbow_atari", "qrdqn_atari", "iqn_atari", "pqn_atari"]


def tiny(script, changes=None):
    """Those of the flags that the script has."""
    flags = TINY | {"num_steps": 8, "num_minibatches": 2, "update_epochs": 1} | (changes or {})
    names = {field.name for field in fields(load_script(script).Args)}
    return {name: value for name, value in flags.items() if name in names}
