"""`Search`: the way to launch or resume a run."""

import asyncio
import queue
import sqlite3
import threading
import traceback
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..benchmarks import InputError, Task
from ..knowledge import Store
from . import run_folder
from .conditions import settings_of_run
from .events import EXPECTED_ERRORS, Event, RunError
from .resources import Resources
from .run import Run
from .settings import UNSET, resolve

if TYPE_CHECKING:
    from .launch import Launch
    from .node_graph import Machine


class Search:
    """Takes a task's name, file or object, a TOML `config`, and any setting of docs/settings.md."""

    def __init__(self, task: str | Path | Task | None = None, **settings: Any) -> None:
        self.settings = resolve({"task": task, **settings})
        self.out = self.settings.out or run_folder.default_folder()
        self._bench = Resources(self.settings)
        self._resuming = False

    @classmethod
    def resume(cls, folder: str | Path, **changes: Any) -> "Search":
        """Go on with a run. `nodes` extends it; a task, role or model that was a Python object is passed again."""
        changes |= {name: UNSET for name in ("max_cost", "base_url") if changes.get(name, ...) is None}
        search = cls(**changes)
        if changes.get("start") or changes.get("out"):  # a config may still name those that the run began with
            raise InputError("A resumed run keeps its folder and its starting nodes, so it takes no `out` or `start`.")
        search.out, search._resuming = Path(folder).expanduser().resolve(), True
        with closing(Store(search.out)) as store:
            search.settings = settings_of_run(store.info(), search.out, changes)
            search._bench = Resources(search.settings, store.secret())
        return search

    @cached_property
    def graph(self) -> "Machine":
        """The compiled LangGraph that each node goes through."""
        from .node_graph import build_machine

        return build_machine(self._bench.team)

    def run(self) -> Run:
        for _ in self.stream():
            pass
        return Run(self.out, **self.settings.objects())

    async def arun(self) -> Run:
        opening = asyncio.ensure_future(asyncio.to_thread(self._open, lambda _: None))
        try:
            session = await asyncio.shield(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(lambda opened: opened.exception() or opened.result().close())
            raise
        await self._drive(session)
        return Run(self.out, **self.settings.objects())

    def stream(self) -> Generator[Event, None, None]:
        """Runs the search in a thread, which a slow reader never stalls. Closing the iterator stops the search."""
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        session = self._open(events.put)
        loop = asyncio.new_event_loop()
        driving = loop.create_task(self._drive(session))

        def work() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([driving]))
            events.put(None)

        thread = threading.Thread(target=work, name="search", daemon=True)
        thread.start()
        try:
            yield from iter(events.get, None)
            driving.result()
        finally:
            with suppress(RuntimeError):  # the loop has closed already
                loop.call_soon_threadsafe(driving.cancel)
            thread.join()

    def _open(self, listener: Callable[[Event], None]) -> "Session":
        from .launch import Launch

        bench = self._bench
        self.graph  # noqa: B018 (a team that cannot be built is refused first)
        self._bench = Resources(self.settings, bench.run_secret)  # for a later launch, since this one closes its own
        return Launch(bench, self.out, self._resuming, listener)

    async def _drive(self, session: "Session") -> None:
        from .scheduler import Scheduler

        try:
            with closing(session):
                session.emit("started", session.headline())
                try:
                    await Scheduler(session, self.graph).run()
                finally:
                    with suppress(OSError, sqlite3.Error):  # a full disk is reported by its own error
                        run_folder.write_best(session.ledger, self.out)
        except Exception as error:
            raise _run_error(error) from error
        session.emit("finished", str(self.out))


def _run_error(error: BaseException) -> RunError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, sqlite3.Error):
        return RunError(f"Cannot write to the run's store: {error}.")
    if isinstance(error, EXPECTED_ERRORS) and not isinstance(error, OSError):  # that one may come from a user's role
        return RunError(str(error))
    return RunError("".join(traceback.format_exception(error, limit=-4)).rstrip())
