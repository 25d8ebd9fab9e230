"""The Sandbox protocol on top of any back end: slots, restarts, and values in place of bytes."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from . import guest
from .guest.messages import values
from .guest.messages.frames import Bytes
from .protocol import CandidateError, Device, SandboxError

_CLOSED = "The sandbox is closed."
_BLOCK_ENDED = "This process was used after its block had ended."
_CHILD = f"{guest.__name__}.child"
_UPKEEP_SECONDS = 30  # for our own calls to a resident process, between jobs


class Worker(Protocol):
    """A Supervisor, or a line to one. It is made without waiting for its warm parent."""

    def start(self, modules: Mapping[str, str], gpu: str | None) -> int: ...
    def exchange(self, handle: int, request: Bytes, timeout: float) -> tuple[Bytes, float]: ...
    def reuse(self, handle: int) -> bool: ...
    def stop(self, handle: int) -> None: ...
    def close(self) -> None: ...


class LazyWorker:
    """Makes a worker at its first use, and another when that one has died."""

    def __init__(self, make: Callable[[], Worker]) -> None:
        self._make = make
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        self.closed = False

    def worker(self, dead: Worker | None = None) -> Worker:
        with self._lock:
            if self.closed:
                raise SandboxError(_CLOSED)
            if dead is self._worker:
                self._discard()
            self._worker = self._worker or self._make()
            return self._worker

    def close(self) -> None:
        self.closed = True
        with self._lock:
            self._discard()

    def _discard(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


@dataclass
class _Process:
    lazy_worker: LazyWorker
    worker: Worker
    handle: int
    seconds: float = 0.0
    ended: CandidateError | SandboxError | None = None
    unanswered: int = 0  # calls that failed, were interrupted or are in flight

    def call(self, target: str, args: Sequence[Any], kwargs: Mapping[str, Any], timeout: float) -> Any:
        if self.lazy_worker.closed:
            raise SandboxError(_CLOSED)
        if self.ended:
            raise self.ended
        request = values.encode([target, list(args), dict(kwargs)])
        self.unanswered += 1
        try:
            reply, seconds = self.worker.exchange(self.handle, request, timeout)
            answer = _decode(reply)
        except (CandidateError, SandboxError) as error:
            if isinstance(error, SandboxError) or error.fault != "exception":
                self.end(error)
            if self.lazy_worker.closed:
                raise SandboxError(_CLOSED) from None
            raise
        self.unanswered -= 1
        self.seconds += seconds
        return answer

    def end(self, cause: CandidateError | SandboxError) -> None:
        if not self.ended:
            self.ended = cause
            self.worker.stop(self.handle)


def _decode(reply: Bytes) -> Any:
    try:
        return values.decode(reply)
    except ValueError as error:
        raise CandidateError("protocol", f"The process sent a malformed answer: {error}") from None


@dataclass(eq=False)
class WorkerSlot:
    lazy_worker: LazyWorker
    device: Device
    gpu: str | None = None  # one of this machine's; a Ray worker has just one, and knows which
    alone: Callable[[], AbstractContextManager[None]] = nullcontext  # set by its pool
    _idle: _Process | None = field(default=None, init=False)  # the resident process, between blocks
    _idle_lock: threading.Lock = field(default_factory=threading.Lock, init=False)  # any thread may close the pool

    @contextmanager
    def spawn(self, modules: Mapping[str, str]) -> Iterator[_Process]:
        process = self._start(modules)
        try:
            yield process
        finally:
            process.end(SandboxError(_BLOCK_ENDED))

    @contextmanager
    def resident(self) -> Iterator[_Process]:
        process = self._wake_resident() or self._start({})
        try:
            yield process
        finally:
            self._keep_resident(process)

    def end_resident(self) -> None:
        if process := self._take_idle():
            process.end(SandboxError(_CLOSED))

    def _start(self, modules: Mapping[str, str]) -> _Process:
        worker = self.lazy_worker.worker()
        try:
            handle = worker.start(modules, self.gpu)
        except SandboxError:
            worker = self.lazy_worker.worker(dead=worker)
            handle = worker.start(modules, self.gpu)
        return _Process(self.lazy_worker, worker, handle)

    def _take_idle(self) -> _Process | None:
        with self._idle_lock:
            process, self._idle = self._idle, None
            return process

    def _wake_resident(self) -> _Process | None:
        """The idle process, if it is fit for another job. What befell it while idle is no job's fault."""
        if (process := self._take_idle()) is None:
            return None
        fit = False
        try:
            with suppress(CandidateError, SandboxError):
                process.call(f"{_CHILD}:seed", [], {}, _UPKEEP_SECONDS)  # also shows that it is alive
                fit = process.worker.reuse(process.handle)
        finally:
            if not fit:
                process.end(SandboxError(_BLOCK_ENDED))
        return process if fit else None

    def _keep_resident(self, process: _Process) -> None:
        try:
            if process.unanswered:  # even an exception counts: a failed CUDA assert spoils every later call
                return
            with suppress(CandidateError, SandboxError):
                process.call(f"{_CHILD}:release_memory", [], {}, _UPKEEP_SECONDS)
                with self._idle_lock:
                    if not (self._idle or self.lazy_worker.closed):  # of nested blocks, only one keeps its process
                        self._idle = replace(process)  # a copy, so that this block's handle cannot reach the next job
                        process.ended = SandboxError(_BLOCK_ENDED)
        finally:
            process.end(SandboxError(_BLOCK_ENDED))  # does nothing if it was kept


class Pool:
    def __init__(self, kind: str, slots: Sequence[WorkerSlot]) -> None:
        self.kind = kind
        self.device: Device = slots[0].device
        self.slots = len(slots)
        self._all_slots = slots
        self._lazy_workers = {slot.lazy_worker for slot in slots}
        self._free = list(reversed(slots))  # a stack, so that a light load keeps to workers that are already warm
        self._neighbours = {slot: [s for s in slots if s.gpu and s.gpu == slot.gpu and s is not slot] for slot in slots}
        self._clearing: list[WorkerSlot] = []  # these have their GPU to themselves, or wait for that
        self._changed = threading.Condition()
        self._refusal = ""
        for slot in slots:
            slot.alone = partial(self._alone, slot)

    @contextmanager
    def slot(self) -> Iterator[WorkerSlot]:
        slot = self._take()
        try:
            yield slot
        finally:
            self._give(slot)

    def close(self) -> None:
        self._refuse(_CLOSED)
        with ExitStack() as closing:
            for slot in self._all_slots:
                closing.callback(slot.end_resident)  # these run last, when no worker can keep them waiting
            for lazy_worker in self._lazy_workers:
                lazy_worker.closed = True  # all at once, since removing a container takes a moment
                closing.callback(lazy_worker.close)

    @contextmanager
    def _alone(self, slot: WorkerSlot) -> Iterator[None]:
        def cleared() -> bool:
            later = self._clearing[self._clearing.index(slot) + 1 :]  # they stand still until this one is done
            return all(other in self._free or other in later for other in self._neighbours[slot])

        try:
            with self._changed:
                self._clearing.append(slot)
                self._changed.notify_all()
                self._wait_for(cleared)
            yield
        finally:
            with self._changed:
                self._clearing.remove(slot)
                self._changed.notify_all()

    def _take(self) -> WorkerSlot:
        def usable() -> list[WorkerSlot]:
            barred = {other for slot in self._clearing for other in self._neighbours[slot]}
            return [slot for slot in reversed(self._free) if slot not in barred]

        with self._changed:
            self._wait_for(usable)
            free = set(self._free)
            slot = min(usable(), key=lambda slot: sum(other not in free for other in self._neighbours[slot]))
            self._free.remove(slot)
            return slot

    def _give(self, slot: WorkerSlot) -> None:
        with self._changed:
            self._free.append(slot)
            self._changed.notify_all()

    def _wait_for(self, ready: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._refusal or ready())
        if self._refusal:
            raise SandboxError(self._refusal)

    def _refuse(self, reason: str) -> None:
        with self._changed:
            self._refusal = reason
            self._changed.notify_all()
