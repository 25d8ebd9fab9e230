"""Imports a user's Python file: a task, a role, a step or a strategy."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from .inputs import InputError, read_text, user_traceback

MAX_FILE_BYTES = 10_000_000

_folders: dict[str, Path] = {}  # those that we put on sys.path, by the kind of file that lay there
_modules: dict[Path, tuple[str, ModuleType]] = {}  # with their source. Plug-ins of one file share its module
_running: set[Path] = set()


@contextmanager
def imported(path: Path, kind: str) -> Iterator[ModuleType]:
    """Runs the whole file, as `import` would. What it raises, or the block does, is reported as the file's fault."""
    source = read_text(path, MAX_FILE_BYTES)
    if path in _running:
        raise InputError('Importing it launches a search. Put that code under `if __name__ == "__main__":`.')
    known_source, module = _modules.get(path, (None, None))
    if kind != "task" and module and known_source == source:
        yield module
        return
    module = ModuleType(f"cliffguard_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look for their module there
    try:
        with _beside(path.parent, kind):
            _running.add(path)
            try:
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            finally:
                _running.remove(path)
            _modules[path] = source, module
            yield module
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"The {kind} file {path} raised:\n{user_traceback(error)}") from error


def siblings(folder: Path) -> dict[str, Path]:
    """The source files of the modules that were imported from this folder."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(str(folder)):
            stem = folder.joinpath(*name.split("."))
            if Path(file) in (stem.with_suffix(".py"), stem / "__init__.py"):
                found[name] = Path(file)
    return found


@contextmanager
def _beside(folder: Path, kind: str) -> Iterator[None]:
    """Lets a file import its siblings as a script could."""
    # A task's identity is that of the siblings that it imports, so it reads them afresh. A plug-in shares the task's.
    shares_them = kind != "task" and folder == _folders.get("task")
    set_aside = {} if shares_them else {name: sys.modules.pop(name) for name in siblings(folder)}
    if (earlier := _folders.pop(kind, None)) and earlier not in _folders.values():
        sys.path[:] = [entry for entry in sys.path if entry != str(earlier)]
        for name in siblings(earlier):  # they may have the same names as this file's
            del sys.modules[name]
    sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        yield
    finally:
        sys.modules.update({name: module for name, module in set_aside.items() if name not in sys.modules})
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # its code may import late; from the end, the folder can shadow no library
            _folders[kind] = folder
        elif folder in _folders.values():
            _folders[kind] = folder
