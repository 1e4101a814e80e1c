"""On Linux, MuJoCo draws through EGL, which must be loaded before EnvPool is imported."""

import ctypes
import functools
import sys

INSTALL_EGL = "MuJoCo draws through EGL. On Debian: apt-get install libegl1 libgl1-mesa-dri"


def needs_egl() -> bool:
    return sys.platform == "linux"


@functools.cache
def load_egl() -> str | None:
    """Returns why MuJoCo cannot draw. If it tried, EnvPool would end the process unasked."""
    if not needs_egl():
        return None
    if "envpool" in sys.modules:
        return "envpool was imported before EGL could be loaded. Import it after parse(Args)"
    try:
        ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    except OSError as error:
        return f"{error}. {INSTALL_EGL}"
    return None
