import ctypes
import sys
from unittest import mock

import pytest

from cleanrl_style.wrappers import egl, envpool_envs
from cleanrl_style.wrappers.actions import Continuous
from cleanrl_style.wrappers.make import make_envs
from cleanrl_style.wrappers.tasks import Task


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_mujoco_draws_without_egl_outside_linux(monkeypatch, platform):
    envs = make_envs(Task("Reacher-v5"), 1, seed=1, actions=Continuous, render=True)
    monkeypatch.setattr(envs._pool, "render", lambda _: ["picture"])
    monkeypatch.setattr(envpool_envs, "load_egl", egl.load_egl.__wrapped__)
    with mock.patch.object(sys, "platform", platform), mock.patch.object(ctypes, "CDLL") as load:
        assert egl.load_egl.__wrapped__() is None
        assert envs.render() == "picture"
    load.assert_not_called()
