"""The script's own loop, seen from the run: its variables, and how it was left."""

import ast
import ctypes
import dis
import sys
from collections.abc import Collection, Iterator, MutableMapping
from types import FrameType
from typing import Any

from cleanrl_style.runtime.code import Code
from cleanrl_style.runtime.state import State


class Variables(MutableMapping[str, Any]):
    """A running function's locals, or a module's globals, of which only `names` are seen."""

    def __init__(self, source: FrameType | dict[str, Any], names: Collection[str]) -> None:
        self._source, self._names = source, names

    @property
    def _all(self) -> MutableMapping[str, Any]:
        return self._source if isinstance(self._source, dict) else self._source.f_locals

    def __iter__(self) -> Iterator[str]:
        return (name for name in [*self._all] if name in self._names)

    def __len__(self) -> int:
        return len([*iter(self)])

    def __getitem__(self, name: str) -> Any:
        return self._all[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._all[name] = value
        if isinstance(self._source, FrameType) and sys.version_info < (3, 13):  # as debuggers do
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._source), 0)

    def __delitem__(self, name: str) -> None:
        del self._all[name]


class Loop:
    def __init__(self, code: Code, caller: FrameType, ignored: Collection[object]) -> None:
        """`caller` made the run. The loop is the script's innermost frame that is running now."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals is not caller.f_globals:
            frame = frame.f_back
        self._frame = frame = frame or caller
        used = {n.id for n in ast.walk(ast.parse(code.source)) if isinstance(n, ast.Name)}
        shared = {"script": Variables(frame.f_globals, used)}
        for name in code.modules.keys() & sys.modules.keys():
            shared[name] = Variables(vars(sys.modules[name]), vars(sys.modules[name]))
        self.globals = State(shared, "", ignored)
        self.locals = State({"loop": Variables(frame, _own_names(frame))}, "", ignored)

    def was_left_by_break(self) -> bool:
        """Or by `return`. An exception leaves the frame at the instruction that raised it."""
        instruction = dis.opname[self._frame.f_code.co_code[self._frame.f_lasti]]
        return instruction in ("POP_TOP", "POP_ITER", "RETURN_VALUE", "RETURN_CONST")


def _own_names(frame: FrameType) -> set[str]:
    code = frame.f_code
    if code.co_name != "<module>":
        return {*code.co_varnames, *code.co_cellvars}
    return set(code.co_names)  # a notebook's cell
