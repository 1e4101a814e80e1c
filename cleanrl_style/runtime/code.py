"""The code that makes a run: a script and the user's own modules, held as they were read."""

import struct
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Self

import gymnasium
import psutil

from cleanrl_style.args import BaseArgs
from cleanrl_style.runtime import identity, settings
from cleanrl_style.runtime.folder import RunFolder, write_bytes
from cleanrl_style.runtime.imports import Module, imported_names, own_modules
from cleanrl_style.runtime.notebook import script_from_cells
from cleanrl_style.runtime.progress import say
from cleanrl_style.runtime.values import type_hints
from cleanrl_style.wrappers.errors import UserError

OWNER = "__cleanrl_code__"  # in the globals of a script that a Code ran

_importing = threading.RLock()


class Code:
    def __init__(self, script: Path, source: bytes, import_paths: list[str]) -> None:
        self.script, self.source, self.import_paths = script, source, import_paths
        self.modules: dict[str, Module] = {}
        self._copies: RunFolder | None = None
        self._imported: dict[str, ModuleType] = {}
        self._registered: dict[str, Any] = {}
        self._is_active = False

    @classmethod
    def read(cls, script: Path) -> Self:
        """As it is on the disk now."""
        code = cls(script, _read(script), [str(script.parent), str(Path.cwd())])
        code.find_modules()
        return code

    @classmethod
    def stored(cls, folder: RunFolder, config: dict[str, Any]) -> Self:
        """A run's copies. Each keeps its original `__file__`, to find the data beside it."""
        name, places = Path(config["script"]).name, config["import_paths"]
        code = cls(Path(places[0], name), _read(folder.path / name), places)
        code._copies = folder
        for module, origin in config.get("modules", {}).items():
            copy = folder.path / _place(module, Path(origin))
            code.modules[module] = Module(_read(copy), Path(origin))
        if "modules" not in config:  # format 1 kept none
            code.find_modules()
        return code

    @classmethod
    def running(cls, caller: FrameType, args: BaseArgs, agent_class: type) -> "Code":
        """Of the file or notebook that holds the loop."""
        names = caller.f_globals
        if code := names.get(OWNER):
            assert isinstance(code, Code)
        elif Path(names.get("__file__", "")).is_file():
            code = cls.read(Path(names["__file__"]).resolve())
        else:
            roles = type(args).__name__, agent_class.__name__, caller.f_code.co_name
            source = script_from_cells(names.get("_ih", ()), *roles)  # IPython's history
            code = cls(Path.cwd() / "notebook.py", source, [str(Path.cwd())])
        code.find_modules(args)
        if not code._is_active:
            code._take_imported_modules(names)
        return code

    @property
    def files(self) -> dict[str, bytes]:
        """By their places in a run's folder."""
        modules = {_place(name, m.origin): m.source for name, m in self.modules.items()}
        return {self.script.name: self.source, **modules}

    def made(self, folder: RunFolder, config: dict[str, Any]) -> bool:
        """Whether this code, and no other, made the run."""
        # Format 1 kept no modules to compare.
        files = self.files if "modules" in config else {self.script.name: self.source}
        return identity.digest(files.items()) == identity.stored_digest(folder, config["script"])

    def is_latest(self, folder: RunFolder) -> bool:
        """Whether the run's copies are of this code, whatever versions came before them."""
        copies = ((folder.path / place, source) for place, source in self.files.items())
        meaning = identity.meaning
        return all(meaning(p.read_bytes()) == meaning(s) for p, s in copies if p.exists())

    def find_modules(self, args: BaseArgs | None = None) -> None:
        """A flag may name one too, as `--env-id module:MyEnv-v0` does."""
        places = [*self.import_paths[:1], *sys.path, *self.import_paths[1:]]
        names = [*modules_named(args)] if args else []
        names += _imports(self.script, self.source, "")
        seen: set[str] = set()
        while names:
            found, names = dict(own_modules(names, places)), []
            for name in sorted(found.keys() - seen):
                if name not in self.modules:
                    self.modules[name] = Module(_read(found[name]), found[name])
                module = self.modules[name]
                package = name if module.is_package else name.rpartition(".")[0]
                names += _imports(module.origin, module.source, package)
                seen.add(name)

    def keep(self, folder: RunFolder, step: int) -> None:
        """Copy it in. Where a file was edited since, the version that ran so far stays too."""
        files = {folder.path / place: source for place, source in self.files.items()}
        for copy in dict.fromkeys([*files, *folder.modules.rglob("*.py")]):
            if copy.exists():
                if (earlier := copy.read_bytes()) == files.get(copy):
                    continue
                kept = copy.with_name(f"{copy.name}{identity.EARLIER}{step}")
                if not kept.exists():
                    write_bytes(kept, earlier)
                say(f"{copy.name} has changed since step {step:,}. The earlier one is {kept}")
            if copy in files:
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_bytes(copy, files[copy])
            else:
                copy.unlink()

    def load(self, name: str = "") -> ModuleType:
        """Run the script's definitions. Under the name `__main__`, it trains too."""
        script = ModuleType(name or f"script_{id(self):x}")
        script.__file__ = str(self.script)
        setattr(script, OWNER, self)
        sys.modules[script.__name__] = script  # dataclasses look it up
        path = self._shown(self.script.name, self.script)
        try:
            with self.active():
                exec(compile(self.source, path, "exec"), vars(script))
        except ImportError as error:
            raise UserError(f"{path} cannot be run: {error}. Put it on PYTHONPATH") from error
        except SyntaxError as error:
            raise UserError(f"{path} cannot be run: {error}") from error
        if not (hasattr(script, "Args") and hasattr(script, "Agent")):
            raise UserError(f"{path} must define Args and Agent to be evaluated or swept")
        return script

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within this, imports give these modules, whatever others of their names there are."""
        with _importing:
            if self._is_active:
                yield
                return
            others = self._swap_modules(self._imported)
            self._registered_before = dict(gymnasium.registry)
            gymnasium.registry.update(self._registered)
            added = [place for place in self.import_paths if place not in sys.path]
            sys.path += added
            sys.meta_path.insert(0, self)
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False
                sys.meta_path.remove(self)
                sys.path[:] = [place for place in sys.path if place not in added]
                self._imported = self._swap_modules(others)
                gymnasium.registry.update(self._registered_before)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """This and the next two make it a finder and a loader for `import`."""
        if not (module := self.modules.get(name)):
            inside = next((key for key in self.modules if key.startswith(f"{name}.")), None)
            if inside is None:
                return None
            spec = ModuleSpec(name, None, is_package=True)  # a folder with no __init__.py
            depth = inside.count(".") - name.count(".") + self.modules[inside].is_package
            spec.submodule_search_locations = [str(self.modules[inside].origin.parents[depth - 1])]
            return spec
        spec = ModuleSpec(name, self, origin=str(module.origin))  # type: ignore[arg-type]
        spec.has_location = True
        spec.submodule_search_locations = [str(module.origin.parent)] if module.is_package else None
        return spec

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source, origin = self.modules[module.__name__]
        path, before = (
            self._shown(_place(module.__name__, origin), origin),
            dict(gymnasium.registry),
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            exec(compile(source, path, "exec"), vars(module))
        new = gymnasium.registry.items()
        self._registered |= {name: spec for name, spec in new if before.get(name) is not spec}

    def _swap_modules(self, new: dict[str, ModuleType]) -> dict[str, ModuleType]:
        tops = {name.partition(".")[0] for name in self.modules}
        names = [name for name in sys.modules if name.partition(".")[0] in tops] if tops else []
        old = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(new)
        return old

    def _shown(self, place: str, origin: Path) -> Path:
        """The file that a traceback should quote."""
        return self._copies.path / place if self._copies else origin

    def _take_imported_modules(self, script_globals: dict[str, Any]) -> None:
        """Python imported these itself, so the copies must be of what it is running."""
        imported = [vars(sys.modules[name]) for name in self.modules if name in sys.modules]
        for names in [script_globals, *imported]:
            if _is_outdated(names):
                raise UserError(
                    f"{names['__file__']} was edited after it was imported, so the old version "
                    "would train. Reload it, or restart Python"
                )
            if names["__name__"] in self.modules and (path := names.get("__file__")):
                self.modules[names["__name__"]] = Module(_read(Path(path)), Path(path).absolute())


def _is_outdated(module_globals: dict[str, Any]) -> bool:
    """By the source's time, which Python noted in the .pyc file as it imported it."""
    compiled = Path(module_globals.get("__cached__") or "")
    if sys.dont_write_bytecode or not compiled.is_file():
        return False
    now = Path(module_globals["__file__"]).stat()
    _, kind, *then = struct.unpack("<4I", compiled.read_bytes()[:16])
    is_recent = now.st_mtime > psutil.Process().create_time()
    return is_recent and kind == 0 and then != [int(now.st_mtime), now.st_size]


def modules_named(args: BaseArgs) -> Iterator[str]:
    cls = type(args)
    for name in settings.flag_names(cls):
        is_text = type_hints(cls)[name] in (str, str | None) and getattr(args, name)
        if is_text and name not in (*settings.operational_names(cls), "init_from"):
            yield getattr(args, name).partition(":")[0]


def _imports(path: Path, source: bytes, package: str) -> list[str]:
    try:
        return [*imported_names(source, package)]
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} cannot be run: {error}") from error


def _place(module: str, origin: Path) -> str:
    ending = "/__init__.py" if origin.name == "__init__.py" else ".py"
    return f"modules/{module.replace('.', '/')}{ending}"


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be run: {error.strerror}") from None
