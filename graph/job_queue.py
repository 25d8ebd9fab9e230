"""The queue for the sandbox's slots, as the event loop sees it."""

import asyncio
from bisect import insort
from collections.abc import Callable
from concurrent.futures import Executor
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")


class Slots:
    def __init__(self, pool: Executor, size: int) -> None:
        self._pool, self._size = pool, size
        self._jobs = 0  # running or queued
        self._standing_by: list[tuple[float, int, asyncio.Event]] = []
        self._arrivals = count()

    async def run(self, job: Callable[..., T], *arguments: Any) -> T:
        """Jobs are served in order."""
        self._jobs += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(job, *arguments))
        finally:
            self._jobs -= 1
            self._wake()

    async def spare(self, rank: float, unless: Callable[[], bool]) -> None:
        """Waits until a slot has nothing else to do, the lowest rank first. To take that slot, call `run` at once."""
        woken = asyncio.Event()
        insort(self._standing_by, place := (rank, next(self._arrivals), woken))
        try:
            while (self._jobs >= self._size or self._standing_by[0] is not place) and not unless():
                woken.clear()
                await woken.wait()
        finally:
            self._standing_by.remove(place)
            self._wake()

    def reconsider(self) -> None:
        """Has all who stand by look at their `unless` again."""
        for *_, woken in self._standing_by:
            woken.set()

    def _wake(self) -> None:
        if self._standing_by:
            self._standing_by[0][2].set()
