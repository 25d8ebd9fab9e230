"""Finds a task by its name or file."""

import hashlib
import sys
from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from ..sandbox import Device
from .inputs import InputError, read_text, unknown, user_traceback
from .task import Task, task_file

BUILT_IN = {"hyperconnection": "hyperconnection", "optimizer": "optimizer", "circle-packing": "circle_packing"}
MAX_TASK_BYTES = 10_000_000

_task_folders: set[Path] = set()  # those that we put on sys.path


@dataclass(frozen=True)
class TaskOptions:
    """The settings that shape a task. Those that it does not read are refused."""

    preset: str | None = None
    data: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    device: Device = "cpu"


def built_in_name(name: str | Path) -> str | None:
    """The built-in task that `name` spells, in any letter case. None if it may be a file."""
    spelled = name.strip().lower().replace("_", "-") if isinstance(name, str) else None
    return spelled if spelled in BUILT_IN else None


def load_task(name: str | Path, options: TaskOptions | None = None) -> Task:
    """A built-in task, or the `task` of a Python file: a Task, or a function of TaskOptions that returns one."""
    options = options or TaskOptions()
    if built_in := built_in_name(name):
        return _build(import_module(f"{__package__}.{BUILT_IN[built_in]}.task").task, options)
    path = Path(name).expanduser()
    if path.is_dir() and (path / "task.py").exists():
        path /= "task.py"
    if not path.is_file() and not path.suffix and len(path.parts) <= 1:
        raise unknown("task", str(name), BUILT_IN)
    return _load_file(path.resolve(), options)


def task_literature(name: str | Path) -> list[Path]:
    """A task's papers. A built-in task is not loaded for them, since that needs torch and its text."""
    if built_in := built_in_name(name):
        return sorted((Path(__file__).parent / BUILT_IN[built_in]).glob("literature.jsonl"))
    return list(load_task(name).literature)


def _load_file(path: Path, options: TaskOptions) -> Task:
    source = read_text(path, MAX_TASK_BYTES)
    module = ModuleType(f"cliffguard_task_{_digest(str(path))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look for their module there
    with _reporting_errors(path), _beside(path):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        if not hasattr(module, "task"):
            raise InputError("It defines no `task`. Add `task = Task(...)`.")
        task = _build(module.task, options)
        sources = {name: read_text(file, MAX_TASK_BYTES) for name, file in _siblings(path.parent).items()}
        sources |= {**task.helper_sources(), "task file": source}
    identity = {f"source of {name}": _digest(text) for name, text in sorted(sources.items())}
    if (file := options.data or task.data_file) and Path(file).is_file():
        with Path(file).open("rb") as data:
            identity["data file"] = hashlib.file_digest(data, "sha256").hexdigest()
    return replace(task, identity={**identity, **task.identity})


@contextmanager
def _reporting_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"The task file {path} raised:\n{user_traceback(error)}") from error


@contextmanager
def _beside(path: Path) -> Iterator[None]:
    """Lets the file import its siblings as a script could, and afresh, whatever this process imported before."""
    folder = str(path.parent)
    set_aside = {name: sys.modules.pop(name) for name in _siblings(path.parent)}
    while _task_folders:  # an earlier task may have had siblings of the same names
        earlier = _task_folders.pop()
        sys.path[:] = [entry for entry in sys.path if entry != str(earlier)]
        for name in _siblings(earlier):
            del sys.modules[name]
    sys.path.insert(0, folder)
    invalidate_caches()
    token = task_file.set(path)
    try:
        yield
    finally:
        task_file.reset(token)
        sys.modules.update({name: module for name, module in set_aside.items() if name not in sys.modules})
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)  # a scorer may import late; from the end, the folder can shadow no library
            _task_folders.add(path.parent)


def _siblings(folder: Path) -> dict[str, Path]:
    """The source files of the modules that were imported from this folder."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(str(folder)):
            stem = folder.joinpath(*name.split("."))
            if Path(file) in (stem.with_suffix(".py"), stem / "__init__.py"):
                found[name] = Path(file)
    return found


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _build(definition: Any, options: TaskOptions) -> Task:
    """Makes the task, and refuses each given setting that it never looked at."""
    fields_read: set[str] = set()
    keys_read: set[str] = set()

    class WatchedOptions(TaskOptions):
        def __getattribute__(self, name: str) -> Any:
            fields_read.add(name)
            return super().__getattribute__(name)

    class WatchedKeys(UserDict[str, Any]):
        def __getitem__(self, key: str) -> Any:
            keys_read.add(key)
            return super().__getitem__(key)

    task = definition
    if callable(definition):
        task = definition(WatchedOptions(**{**vars(options), "options": WatchedKeys(options.options)}))
    if not isinstance(task, Task):
        raise InputError(f"`task` must be a Task, or a function of TaskOptions that returns one, not {task!r:.80}.")
    unused = [name for name in ("preset", "data") if getattr(options, name) is not None and name not in fields_read]
    unused += [f"option {key!r}" for key in options.options if key not in keys_read]
    if unused:
        raise InputError(f"The task {task.name!r} takes no {' and no '.join(unused)}.")
    return task
