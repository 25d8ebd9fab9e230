"""The one queue for the sandbox's slots."""

import asyncio
import math
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")
IN_TURN = -math.inf


class JobQueue:
    """Runs blocking jobs on as many threads as there are slots, so a job that has started never waits for one."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._threads = ThreadPoolExecutor(slots, "slot")
        self._waiting: queue.PriorityQueue[tuple[float, int, Future[Any], Callable[[], Any]]] = queue.PriorityQueue()
        self._arrivals = count()

    def submit(self, job: Callable[[], T], rank: float = IN_TURN) -> Future[T]:
        """A job with a `rank` waits until no other does, the lowest rank first. Until then it can be cancelled."""
        future: Future[T] = Future()
        self._waiting.put((rank, next(self._arrivals), future, job))
        self._threads.submit(self._run_next)
        return future

    async def run(self, job: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.submit(partial(job, *arguments)))

    def map(self, job: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        """The results, in order."""
        futures = [self.submit(partial(job, item)) for item in items]
        return (future.result() for future in futures)

    def close(self) -> None:
        """Waits for the jobs that have started, and cancels the others."""
        self._threads.shutdown(cancel_futures=True)
        while not self._waiting.empty():
            self._waiting.get()[2].cancel()

    def _run_next(self) -> None:
        *_, future, job = self._waiting.get()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:  # whoever waits for the job raises it
                future.set_exception(error)
