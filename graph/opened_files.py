"""Tells whether the data that a task's code opens by itself has changed, such as its `answers.txt`.

Of a folder that it lists, the names count, for each extension apart. Such a group stands as the path FOLDER/*.EXT.
"""

import hashlib
import os
import site
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from ..agents.plugins import IN_MEMORY
from ..benchmarks.file_watch import FileWatch
from ..benchmarks.loading import built_in_name
from ..knowledge import Store
from .mounts import digest
from .settings import Settings

_INSTALLED = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/run", sys.prefix, sys.base_prefix)
_NAMED = 5  # changed files in a message


class OpenedFiles:
    """Data is what the task's code reads, and what has stayed the same since the task was loaded.

    Installed and hidden files are none.
    """

    def __init__(self, settings: Settings) -> None:
        task = Path("/" if settings.task == IN_MEMORY else settings.task)
        self._home = (task if task.is_dir() else task.parent).resolve()
        self._is_built_in = bool(built_in_name(settings.task))  # its data is part of its identity
        self._watch, self._lock = FileWatch(), threading.Lock()
        self._loaded_at = time.time()
        self._made_on_loading: set[Path] = set()
        self._may_change: set[Path] = set()  # the task has opened them for writing
        self._listed: set[Path] = set()
        self._known: set[Path] = set()

    def watching(self) -> AbstractContextManager[None]:
        return nullcontext() if self._is_built_in else self._watch.watching()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """What a task's file writes as it is imported, such as a download, may be its data."""
        with self.watching():
            yield
        self._made_on_loading, self._loaded_at = self._watch.take("write"), time.time()
        self._known |= set(map(_group, self._made_on_loading))

    def keep(self, store: Store) -> None:
        """Call it before a score is stored, so that no score is without the digests of its data."""
        with self._lock:
            updated = self._watch.take("update")
            self._may_change |= self._watch.take("write") | updated
            written = {path for path in self._may_change if not self._is_as_on_loading(path)}
            self._may_change -= written
            written |= set(map(_group, written))
            read = self._with_groups(self._watch.take("read") | updated) - self._known - written
            self._known |= read | written
            if digests := {self._key(path): found for path in read if (found := self._digest_if_data(path))}:
                store.add_opened_files(digests)
            if written:
                store.forget_opened_files(map(self._key, written))

    def changes(self, store: Store) -> list[str]:
        """A file that is gone is no change: it has moved, or the scorer will say that it is missing."""
        stored = [(self._locate(key), old) for key, old in store.opened_files().items()]
        changed = sorted(
            {path for path, old in stored if path and path not in self._made_on_loading and _digest(path) != old}
        )
        more = [f"so have {len(changed) - _NAMED:,} more"] if len(changed) > _NAMED else []
        return [f"{path}, which the task reads, has changed" for path in changed[:_NAMED]] + more

    def _with_groups(self, read: set[Path]) -> set[Path]:
        """Runs and notes are saved beside the task and where the user works. There, only what is read has a group."""
        listed = self._watch.take("list") - self._listed
        self._listed |= listed
        members = {path for path in read if path.parent in self._listed}
        for folder in listed:
            if not (self._home.is_relative_to(folder) or Path.cwd().is_relative_to(folder)):
                with suppress(OSError):
                    members.update(folder.iterdir())
        return read | set(map(_group, members))

    def _key(self, path: Path) -> str:
        """Its place relative to the task, in case they move together, and then its absolute one."""
        return " ".join(quote(os.fsencode(place)) for place in (os.path.relpath(path, self._home), path))

    def _locate(self, key: str) -> Path | None:
        places = (Path(os.path.normpath(self._home / unquote(part, errors="surrogateescape"))) for part in key.split())
        return next((path for path in places if (path.parent.is_dir() if _is_group(path) else path.is_file())), None)

    def _digest_if_data(self, path: Path) -> str | None:
        place = path.relative_to(self._home) if path.is_relative_to(self._home) else path
        if any(part.startswith(".") for part in place.parts) or _is_installed(path, self._home):
            return None
        with suppress(OSError):
            files = _members(path) if _is_group(path) else [path] * path.is_file()
            if files and all(map(self._is_as_on_loading, files)):
                return _digest(path)
        return None

    def _is_as_on_loading(self, path: Path) -> bool:
        with suppress(OSError):
            return path.stat().st_ctime <= self._loaded_at
        return False


def _group(path: Path) -> Path:
    return path.parent / f"*{path.suffix}"


def _is_group(path: Path) -> bool:
    return path.stem == "*"


def _members(group: Path) -> list[Path]:
    alike = (path for path in group.parent.iterdir() if path.suffix == group.suffix)
    return sorted(path for path in alike if not path.name.startswith((".", "__pycache__")))


def _digest(path: Path) -> str:
    if not _is_group(path):
        return digest(path)
    return hashlib.sha256(ascii([member.name for member in _members(path)]).encode()).hexdigest()[:16]


def _is_installed(path: Path, home: Path) -> bool:
    """A task's own folder may lie in such a place, as under /usr/src."""
    around = [folder for folder in (*_INSTALLED, *site.getsitepackages()) if path.is_relative_to(folder)]
    is_the_tasks = path.is_relative_to(home) and all(map(home.is_relative_to, around))
    return bool(around) and not is_the_tasks
