"""`cleanrl-style resume`."""

import sys
from collections.abc import Sequence

from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.folder import RunFolder

USAGE = """usage: cleanrl-style resume RUN_DIR [flags]

Go on with a run, by the flags and the copy of its code that its folder holds. A larger
--total-timesteps extends it. Flags for logging, saving, evaluation and hardware may change too."""


def main(argv: Sequence[str]) -> None:
    if not argv or argv[0].startswith("-"):
        print(USAGE)
        raise SystemExit(0 if {"-h", "--help"} & {*argv} or not argv else 2)
    folder = RunFolder(argv[0])
    code = Code.stored(folder, folder.read_config())
    sys.argv = [str(code.script), *argv[1:], f"--run-dir={folder.path}"]
    code.load("__main__")
