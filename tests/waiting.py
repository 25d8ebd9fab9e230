"""Waits that end: a test that would hang fails instead, and leaves no process behind."""

import subprocess
import time
from contextlib import contextmanager

PATIENCE = 120


def eventually(condition, pause=0.05, explain=str):
    """Calls `condition` until its result is true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {PATIENCE} s. {explain()}"
        time.sleep(pause)
    return result


@contextmanager
def started(command, **options):
    """A process that must end by itself once the block is over."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
            process.wait(PATIENCE)
        finally:
            process.kill()
