import os
import socket

import pytest


@pytest.fixture(autouse=True)
def _no_account(tmp_path, monkeypatch):
    """Keep W&B from the user's key and folders, and give it no host but a closed local port."""
    for name in {name for name in os.environ if name.startswith("WANDB_")}:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{ours.getsockname()[1]}")
        yield
