"""Start and stop the processes of a sweep's runs."""

import os
import signal
import subprocess
import time
from pathlib import Path

STOP_SECONDS = 60
# Windows's SIGTERM kills at once. Its Ctrl-Break can be answered, but goes to a whole group.
STOP_SIGNAL = getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM)
OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def start(command: list[str], log: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | variables,
            creationflags=OWN_GROUP,
        )


def stop(children: list[subprocess.Popen[bytes]]) -> None:
    """Let each write its checkpoint. One that hangs is killed, and keeps its last one."""
    deadline = time.monotonic() + STOP_SECONDS
    try:
        for child in children:
            child.send_signal(STOP_SIGNAL)
        while any(child.poll() is None for child in children) and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:  # a second Ctrl-C comes here at once
        for child in children:
            child.kill()
            child.wait()
