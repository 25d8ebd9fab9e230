"""Lets plain code follow async work as it goes."""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def stream_from_thread(work: Callable[[Callable[[T], None]], Coroutine[Any, Any, None]]) -> Generator[T, None, None]:
    """Yields what `work` sends, from an event loop in another thread. Closing the iterator cancels the work."""
    items: queue.SimpleQueue[T | None] = queue.SimpleQueue()
    loop, ended = asyncio.new_event_loop(), threading.Event()
    task = loop.create_task(work(items.put))

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))
            ended.set()
            items.put(None)

    threading.Thread(target=drive, name="cliffguard", daemon=True).start()
    try:
        while (item := items.get()) is not None:
            yield item
        task.result()
    finally:
        with suppress(RuntimeError):  # the loop has closed already
            loop.call_soon_threadsafe(task.cancel)
        ended.wait()
