"""What every test gets: one thread, an empty working folder, and no network."""

import os
import sys
from pathlib import Path

import pytest

from cleanrl_style.wrappers.egl import load_egl

# Before torch and wandb are imported, and inherited by every subprocess.
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("helpers")), os.environ.get("PYTHONPATH")])
)
# uv installs no bytecode, so each subprocess would otherwise compile torch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

load_egl()  # before any test file imports envpool
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {*sys.modules}
    yield
    for name in sys.modules.keys() - before:  # another test may write a module of the same name
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]
