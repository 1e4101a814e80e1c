"""The `cleanrl-style` command."""

import importlib
import runpy
import signal
import sys

from cleanrl_style.runtime.scripts import bundled_scripts, find_script
from cleanrl_style.wrappers.errors import UserError

# Each command but `train` is a module's `main(argv)`, imported only when it is called.
COMMANDS = {
    "train": ("", "SCRIPT [flags]", "run a bundled script by name, or any script by path"),
    "resume": ("cleanrl_style.commands.resume", "RUN_DIR [flags]", "go on with a stopped run"),
    "evaluate": ("cleanrl_style.commands.evaluate", "RUN_DIR [flags]", "score or film a model"),
    "export": ("cleanrl_style.commands.export", "RUN_DIR [flags]", "write a policy for PyTorch"),
    "sweep": ("cleanrl_style.commands.sweep", "SCRIPT... [flags]", "run a grid, here or on Slurm"),
    "report": ("cleanrl_style.commands.report", "DIR... [flags]", "compare runs on one page"),
}


def main() -> None:
    command, *argv = sys.argv[1:] or ["--help"]
    command = command.lower()
    if command in ("-h", "--help") or (command == "train" and argv in ([], ["-h"], ["--help"])):
        print(usage())
    elif command == "train":
        script = find_script(argv[0])
        sys.argv, sys.path[0] = [str(script), *argv[1:]], str(script.parent)  # as Python sets them
        runpy.run_path(str(script), run_name="__main__")
    elif command in COMMANDS:
        if command == "report" and hasattr(signal, "SIGPIPE"):
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # it prints last, so `| head` may end it
        importlib.import_module(COMMANDS[command][0]).main(argv)
    else:
        raise UserError(f"unknown command {command!r}\n{usage()}")


def usage() -> str:
    rows = [f"  {f'{name} {words}':26}{text}" for name, (_, words, text) in COMMANDS.items()]
    scripts = f"scripts: {', '.join(bundled_scripts())}"
    return "\n".join(["usage: cleanrl-style COMMAND ...", "", *rows, "", scripts])
