"""Tells whether the data that a task's code opens by itself has changed, such as its `answers.txt`.

Python's audit events show what is opened. They miss what compiled code, a child process or a further thread opens.
"""

import hashlib
import os
import site
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import quote, unquote

from ..agents.plugins import IN_MEMORY
from ..benchmarks.loading import built_in_name
from ..knowledge import Store
from .mounts import digest
from .settings import Settings

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.rename"})
_INSTALLED = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/run", sys.prefix, sys.base_prefix)
_READ_SOURCE = ("cliffguard", "importlib", "_frozen_importlib", "_frozen_importlib_external", "linecache")
_NAMED = 5  # changed files in a message
_watcher: ContextVar["OpenedFiles | None"] = ContextVar("watcher", default=None)


class OpenedFiles:
    """Data is what the task's code reads or lists, and neither writes nor finds changed once the task is loaded.

    Installed and hidden files are none. Paths are stored relative to the task's file, if they lie beside or below it.
    """

    def __init__(self, settings: Settings) -> None:
        task = Path("/" if settings.task == IN_MEMORY else settings.task)
        self._is_built_in = bool(built_in_name(settings.task))
        self._home = (task if task.is_dir() else task.parent).resolve()
        self._loaded_at = time.time()
        self._read: list[str] = []  # since they were last kept
        self._written: list[str] = []
        self._known: set[Path] = set()
        self._lock = threading.Lock()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """What a task's file writes as it is imported, such as a download, may be its data."""
        with self.watching():
            yield
        self._written, self._loaded_at = [], time.time()

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._is_built_in:  # its data is part of its identity
            yield
            return
        _listen()
        token = _watcher.set(self)
        try:
            yield
        finally:
            _watcher.reset(token)

    def note(self, path: str, is_written: bool) -> None:
        (self._written if is_written else self._read).append(path)

    def keep(self, store: Store) -> None:
        """Call it before a score is stored, so that no score is without the digests of its data."""
        with self._lock:
            written = {place for path in _drained(self._written) for place in (path, path.parent)}
            read = _drained(self._read) - self._known - written
            self._known |= read | written
            if digests := {self._key(path): found for path in read if (found := self._digest_if_data(path))}:
                store.add_opened_files(digests)
            if written:
                store.forget_opened_files(map(self._key, written))

    def changes(self, store: Store) -> list[str]:
        """A file that is gone is no change: it has moved with the data, or the scorer will say that it is missing."""
        stored = {self._home / unquote(key, errors="surrogateescape"): old for key, old in store.opened_files().items()}
        changed = [path for path, old in stored.items() if path.exists() and _digest(path) != old]
        more = [f"so have {len(changed) - _NAMED:,} more"] if len(changed) > _NAMED else []
        return [f"{path}, which the task reads, has changed" for path in changed[:_NAMED]] + more

    def _place(self, path: Path) -> Path:
        return path.relative_to(self._home) if path.is_relative_to(self._home) else path

    def _key(self, path: Path) -> str:
        return quote(bytes(self._place(path)))

    def _digest_if_data(self, path: Path) -> str | None:
        place = self._place(path)
        if any(part.startswith(".") for part in place.parts) or _is_installed(path, self._home):
            return None
        if self._home.is_relative_to(path) or Path.cwd().is_relative_to(path):  # runs and notes are saved there
            return None
        with suppress(OSError):
            if (path.is_file() or path.is_dir()) and path.stat().st_ctime <= self._loaded_at:
                return _digest(path)
        return None


def _digest(path: Path) -> str:
    """Of a folder, only the names count. Each file that is read has its own."""
    if not path.is_dir():
        return digest(path)
    names = sorted(item.name for item in path.iterdir() if not item.name.startswith((".", "__pycache__")))
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


def _is_installed(path: Path, home: Path) -> bool:
    """A task's own folder may lie in such a place, as under /usr/src."""
    around = [folder for folder in (*_INSTALLED, *site.getsitepackages()) if path.is_relative_to(folder)]
    is_the_tasks = path.is_relative_to(home) and all(map(home.is_relative_to, around))
    return bool(around) and not is_the_tasks


def _drained(paths: list[str]) -> set[Path]:
    """Other threads may append meanwhile."""
    return set(map(Path, {paths.pop() for _ in range(len(paths))}))


@cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (watcher := _watcher.get()):
        return
    path = arguments[1] if event == "os.rename" else arguments[0]
    if isinstance(path, str | bytes | os.PathLike) and _is_for_the_task(sys._getframe(1)):
        is_written = event == "os.rename" or (event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        watcher.note(os.path.abspath(os.fsdecode(path)), is_written)  # noqa: PTH100 (a link may be pointed elsewhere)


def _is_for_the_task(frame: FrameType | None) -> bool:
    """Whether the nearest caller outside the standard library is neither we nor an import."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _READ_SOURCE:
            return False
        if package not in sys.stdlib_module_names:
            return True
        frame = frame.f_back
    return False
