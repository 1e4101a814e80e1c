"""What every test gets: one thread, an empty working folder, no network, and fewer waits."""

import gc
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from cleanrl_style.wrappers.egl import load_egl

# Before torch and wandb are imported, and inherited by every subprocess.
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("helpers")), os.environ.get("PYTHONPATH")])
)
# Of the C++ that only calls a compiled update's kernels. Optimizing it is much of a compile.
os.environ["AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL"] = "O0"
# uv installs no bytecode, so each subprocess would otherwise compile torch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

gc.set_threshold(200_000)
load_egl()  # before any test file imports envpool
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True, scope="session")
def _fewer_waits():
    """No write waits for the disk, and each game's background is found once."""
    from cleanrl_style.networks import cnn

    find, backgrounds = cnn._mean_image, {}

    def remembered(args, steps=1000):
        if (key := (args.task, args.seed, steps)) not in backgrounds or not args.task.protocol:
            backgrounds[key] = find(args, steps)
        return backgrounds[key]

    remembered.__wrapped__ = find
    with mock.patch.object(os, "fsync", int), mock.patch.object(cnn, "_mean_image", remembered):
        yield


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {*sys.modules}
    yield
    for name in sys.modules.keys() - before:  # another test may write a module of the same name
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]
