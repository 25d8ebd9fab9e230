"""The supervisor's line to one sandboxed process. Whatever arrives on it may be hostile."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from ..guest.linux.kernel import syscall
from ..guest.messages import frames
from ..guest.messages.frames import HEADER, Kind
from ..protocol import CandidateError, Fault
from .stopwatch import Stopwatch

MAX_THREADS = 256
_WATCH_SECONDS = 0.05
_MOST_LEFT_BEHIND = 0.25  # of the memory limit
_FAULTS: dict[int, Fault] = {Kind.EXCEPTION: "exception", Kind.MEMORY: "memory", Kind.UNSENDABLE: "protocol"}


class Disconnected(Exception):
    """The process is gone, or closed its end."""


class Channel:
    def __init__(self, fork: Callable[[list[int]], int], memory: int) -> None:
        """`fork` gets the child's ends of the channel and of its output, and returns its process id."""
        with ExitStack() as ours, ExitStack() as theirs:
            self._socket, their_socket = socket.socketpair()
            ours.enter_context(self._socket)
            theirs.enter_context(their_socket)
            self._pipe, their_pipe = os.pipe()
            ours.callback(os.close, self._pipe)
            theirs.callback(os.close, their_pipe)
            self.pid = fork([their_socket.fileno(), their_pipe])
            self._pidfd = syscall("pidfd_open", self.pid)  # unlike an id, it can never come to mean another process
            ours.callback(os.close, self._pidfd)
            self._descriptors = ours.pop_all()
        self._socket.setblocking(False)
        os.set_blocking(self._pipe, False)
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)
        self._memory = memory
        self._baseline: int | None = None
        self._stopwatch = Stopwatch(self.pid)
        self._timeout = self._next_reading = self._next_watch = 0.0
        self._tail = b""

    @property
    def output(self) -> str:
        return _text(self._tail)

    def exchange(self, request: frames.Bytes, timeout: float) -> tuple[frames.Bytes, float]:
        """The answer, and the seconds charged for it. Between calls the process is stopped, with all of its threads."""
        self._stopwatch.start()
        self._timeout, self._next_reading = timeout, time.monotonic() + min(timeout, _WATCH_SECONDS)
        self._signal(signal.SIGCONT)
        try:
            self._send(frames.pack(request))
            kind, size = HEADER.unpack(frames.read_exactly(self._read, HEADER.size))
            if kind != Kind.VALUE and kind not in _FAULTS:
                raise CandidateError("protocol", "The process wrote something other than an answer to its channel.")
            if size > (frames.MAX_BYTES if kind == Kind.VALUE else 10 * frames.MAX_TEXT):
                raise CandidateError("protocol", f"The process announced an answer of {size:,} bytes, past the limit.")
            body = frames.read_exactly(self._read, size)
        except (ConnectionError, EOFError):
            raise Disconnected from None
        finally:
            self._signal(signal.SIGSTOP)
        if self._baseline is None:
            self._baseline = _usage(self.pid)[0]  # the first exchange precedes the candidate's code
        if kind == Kind.VALUE:
            return body, self._stopwatch.read()
        self._drain()
        message, _, traceback = body.partition(b"\0")
        raise CandidateError(_FAULTS[kind], _text(message), _text(traceback))

    def forget_output(self) -> None:
        self._drain()
        self._tail = b""

    def has_room(self) -> bool:
        """Whether most of its memory is free. What earlier jobs left must not push a later one past the limit."""
        try:
            return _usage(self.pid)[0] - (self._baseline or 0) < _MOST_LEFT_BEHIND * self._memory
        except Disconnected:
            return False

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        ending = select.poll()  # waiting here spares the parent, which every slot needs, from doing so
        ending.register(self._pidfd, select.POLLIN)
        ending.poll(10_000)
        self._drain()
        self._descriptors.close()

    def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._wait(select.POLLOUT)
            rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]

    def _read(self, size: int) -> bytes:
        self._wait(select.POLLIN)
        return self._socket.recv(size)

    def _wait(self, event: int) -> None:
        self._poller.register(self._socket, event)
        while True:
            if (now := time.monotonic()) >= self._next_reading:
                self._next_reading = now + min(self._time_left(), _WATCH_SECONDS)
            if self._baseline is not None and now >= self._next_watch:
                self._next_watch = now + _WATCH_SECONDS
                self._watch(self._baseline)
            ready = dict(self._poller.poll(1000 * (self._next_reading - now)))
            if self._pipe in ready and not self._drain():
                self._poller.unregister(self._pipe)
            if self._socket.fileno() in ready:
                return

    def _time_left(self) -> float:
        if (left := self._timeout - self._stopwatch.read(all_threads=True)) > 0:
            return left
        message = f"The call took longer than the {max(self._timeout, 0):.3g} s that it had."
        raise CandidateError("timeout", message, in_doubt=not self._stopwatch.computed_throughout())

    def _watch(self, baseline: int) -> None:
        """Where rlimits fall short: root is exempt from the one on threads, and CUDA cannot bear that on memory."""
        memory, threads = _usage(self.pid)
        if memory - baseline > self._memory:
            raise CandidateError("memory", f"The process took more than its {self._memory / 2**30:.3g} GB of memory.")
        if threads > MAX_THREADS:
            raise CandidateError("memory", f"The process started more than {MAX_THREADS} threads.")

    def _drain(self) -> bool:
        """Keep the tail of what was printed. False once no more can come."""
        try:
            chunk = os.read(self._pipe, 1 << 16)
        except BlockingIOError:
            return True
        self._tail = (self._tail + chunk)[-frames.MAX_TEXT :]
        return bool(chunk)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            syscall("pidfd_send_signal", self._pidfd, number)


def _usage(pid: int) -> tuple[int, int]:
    """The bytes that a process holds, open in-memory files included, and its threads."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        raise Disconnected from None
    status = {name: rest for name, *rest in map(bytes.split, lines)}
    if b"RssAnon:" not in status:
        raise Disconnected  # its main thread has ended
    memory = 1024 * sum(int(status[name][0]) for name in (b"RssAnon:", b"RssShmem:", b"VmPTE:", b"VmSwap:"))
    with suppress(OSError):  # it may close a file, or end, at any moment
        for file in Path(f"/proc/{pid}/fd").iterdir():
            if str(file.readlink()).startswith("/memfd:"):
                memory += 512 * file.stat().st_blocks
    return memory, int(status[b"Threads:"][0])


def _text(data: frames.Bytes) -> str:
    return data.decode(errors="replace").replace("\0", "")
