"""Sees which files a task's own code uses, through Python's audit events.

Those miss what compiled code or a child process opens, and a thread that the task starts is not watched.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal

Use = Literal["read", "list", "write", "update"]  # to update a file is to read it, and perhaps to write it

_EVENTS: dict[str, Use] = {
    "open": "read",
    "os.listdir": "list",
    "os.scandir": "list",
    "os.rename": "write",
    "sqlite3.connect": "update",
}
_NOT_THE_TASK = ("cliffguard", "importlib", "_frozen_importlib", "_frozen_importlib_external", "linecache")
_seen: ContextVar[dict[Use, set[str]] | None] = ContextVar("seen", default=None)


class FileWatch:
    def __init__(self) -> None:
        self._paths: dict[Use, set[str]] = defaultdict(set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        token = _seen.set(self._paths)
        try:
            yield
        finally:
            _seen.reset(token)

    def take(self, use: Use) -> set[Path]:
        """What was so used since the last call. Other threads may add to it meanwhile."""
        paths = self._paths[use]
        return {Path(paths.pop()) for _ in range(len(paths))}


@cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (seen := _seen.get()) is None:
        return
    path = arguments[1] if event == "os.rename" else arguments[0]
    if not isinstance(path, str | bytes | os.PathLike) or not _is_for_the_task(sys._getframe(1)):
        return
    if event == "open" and arguments[1] is None and not Path(os.fsdecode(path)).is_absolute():
        return  # `os.open` may have taken it from another folder, as it does in `shutil.rmtree`
    use = _use_of(arguments[2]) if event == "open" else _EVENTS[event]
    seen[use].add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (a link may later be pointed elsewhere)


def _use_of(flags: int) -> Use:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return "write"
    return "update" if flags & os.O_RDWR else "read"


def _is_for_the_task(frame: FrameType | None) -> bool:
    """Whether the nearest caller outside the standard library is neither we nor an import."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _NOT_THE_TASK:
            return False
        if package not in sys.stdlib_module_names:
            return True
        frame = frame.f_back
    return False
