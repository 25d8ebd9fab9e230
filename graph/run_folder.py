"""The run folder: making a new one, locking it, and keeping its `best.py`."""

import secrets
import time
from pathlib import Path

import filelock

from ..benchmarks import InputError, Program, Task
from ..benchmarks.inputs import MAX_CODE_BYTES, read_text
from ..knowledge import START, Ledger, Node
from ..knowledge.run_file import FILE_NAME, LOCK_NAME
from .settings import Settings

BEST_NAME = "best.py"
# A file's name and docstring may give a fault away, or plead for it, so no agent sees them as its summary.
_USER_START = "A starting program that the user supplied. It makes no claims."


def default_folder() -> Path:
    """The folder is made only when the search starts, so the time alone would not keep two searches apart."""
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}").resolve()


def refuse_existing(folder: Path) -> None:
    if (folder / FILE_NAME).exists():
        raise InputError(f"{folder} already holds a run. Go on with `cliffguard resume`, or choose another --out.")
    if (folder / BEST_NAME).exists():
        raise InputError(f"{folder} holds a {BEST_NAME}, which a run would overwrite. Choose another --out.")


def lock(folder: Path) -> filelock.FileLock:
    """One search a folder. The kernel releases the lock however the process ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / LOCK_NAME, thread_local=False)
        held.acquire(timeout=0.5)  # `is_live` takes it for an instant
    except filelock.Timeout:
        raise InputError(f"Another search is running in {folder}.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    return held


def starting_nodes(task: Task, settings: Settings) -> list[Node]:
    files = [Program(path.stem, read_text(path, MAX_CODE_BYTES), _USER_START) for path in settings.start]
    authored = [("task", program) for program in task.starts] + [("user", program) for program in files]
    return [
        Node(id=id, operator=START).with_program(program, author, keep_theory=settings.mode == "theory_code")
        for id, (author, program) in enumerate(authored)
    ]


class BestFile:
    """Rewrites `best.py` whenever a search's best node changes, so that no kind of kill leaves it far behind."""

    def __init__(self, ledger: Ledger, folder: Path) -> None:
        self._ledger, self._folder = ledger, folder
        self._written: int | None = None

    def update(self) -> None:
        best = self._ledger.standings.best()
        if best is None or best.id != self._written:
            write_best(self._ledger, self._folder)
            self._written = best.id if (best := self._ledger.standings.best()) else None


def write_best(ledger: Ledger, folder: Path) -> None:
    """Keeps the best node's code beside the store. Writers take turns, so that none puts back a revoked one."""
    with ledger.store.frozen():
        ledger.notice_others()
        if best := ledger.standings.best():
            draft = folder / f".{BEST_NAME}.new"
            draft.write_text(ledger.node(best.id).code_content, encoding="utf-8", newline="")
            draft.replace(folder / BEST_NAME)
        else:
            (folder / BEST_NAME).unlink(missing_ok=True)
