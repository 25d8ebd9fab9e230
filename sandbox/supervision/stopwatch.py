"""Times a call by what the process could use of it, so that a busy or suspended machine costs a candidate nothing."""

import os
import time
from contextlib import suppress

_LONGEST_GAP = 0.25  # between two readings. After a longer one the supervisor was suspended, as by Ctrl-Z
_OWN_THREAD = "/proc/thread-self"


class Stopwatch:
    """Wall time, less suspensions and waits for a core. It is at least the CPU time, and at most the wall time.

    So a process that crowds the cores with its own threads gains nothing. Read it several times a second.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu = 0.0
        self._waits: dict[str, float] = {}  # for a core, by thread, as last read

    def start(self) -> None:
        self._began = self._last_reading = time.monotonic()
        self._usable, self._cpu_before = 0.0, self._cpu_seconds()
        self._new_wait(f"/proc/{self._pid}/task/{self._pid}")
        self._new_wait(_OWN_THREAD)

    def read(self, all_threads: bool = False) -> float:
        threads = [str(self._pid)]
        if all_threads:
            with suppress(OSError):
                threads = os.listdir(f"/proc/{self._pid}/task") or threads  # noqa: PTH208
        # Threads wait side by side, so the longest wait counts. The calling thread needs a core too.
        waited = max(self._new_wait(f"/proc/{self._pid}/task/{thread}") for thread in threads)
        waited += self._new_wait(_OWN_THREAD)
        now = time.monotonic()
        self._usable = max(0, self._usable + min(now - self._last_reading, _LONGEST_GAP) - waited)  # none is banked
        self._last_reading = now
        return min(now - self._began, max(self._cpu_seconds() - self._cpu_before, self._usable))

    def computed_throughout(self) -> bool:
        return self._cpu_seconds() - self._cpu_before >= 0.9 * (time.monotonic() - self._began)

    def _cpu_seconds(self) -> float:
        with suppress(OSError):  # it may end at any moment
            self._cpu = time.clock_gettime(~self._pid << 3 | 2)  # the id that clock_getcpuclockid gives
        return self._cpu

    def _new_wait(self, thread: str) -> float:
        before, self._waits[thread] = self._waits.get(thread, 0), _waited(thread)
        return max(0, self._waits[thread] - before)


def _waited(thread: str) -> float:
    """Seconds in the kernel's run queue. It is 0 for an ended thread, and on a kernel that keeps no such figure."""
    try:
        with open(f"{thread}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the cost)
            return int(file.read(100).split()[1]) / 1e9
    except OSError:
        return 0.0
