"""One sandboxed process: it confines itself, then answers calls until it is killed."""

import ctypes
import errno
import gc
import json
import mmap
import os
import random
import resource
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from .importer import Importer
from .linux import landlock, seccomp
from .linux.kernel import PR_SET_PDEATHSIG, syscall
from .messages import frames, values
from .messages.frames import Kind

CHANNEL = 3
MAX_OPEN_FILES = 256
_OUT_OF_MEMORY = ("can't allocate memory", "Cannot allocate memory", "std::bad_alloc")
_PLUMBING = (f"{__package__}.", "<frozen importlib", str(Path(import_module.__code__.co_filename).parent))
_reserve: list[mmap.mmap] = []  # address space, given up to write the report once the rest has run out


class Gpu(TypedDict):
    name: str
    memory_gb: float | None


def confine(parent: int, cpu_rules: int, memory: int, gpu: Gpu | None) -> None:
    syscall("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    Path("/proc/self/oom_score_adj").write_text("1000")  # a machine short of memory ends a candidate, not the search
    _limit(resource.RLIMIT_CORE, 1)  # a limit of 0 would not stop a dump to a crash reporter
    _limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    _limit(resource.RLIMIT_SIGPENDING, 64)
    if gpu is None:
        _reserve.append(mmap.mmap(-1, 16 << 20, mmap.MAP_PRIVATE))
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _limit(resource.RLIMIT_AS, mapped + memory)
        landlock.enforce(cpu_rules)
    else:
        import torch

        # CUDA reserves terabytes of address space, so here the supervisor's watch is the limit on memory.
        _limit(resource.RLIMIT_FSIZE, memory)
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu["name"]
        os.close(cpu_rules)
        with suppress(OSError):  # torch has the better message for a missing driver
            ctypes.CDLL("libcuda.so.1")  # now, so that the rules cover its folder
        landlock.enforce(landlock.ruleset(cuda=True))
        torch.zeros(1, device="cuda")  # the driver starts with calls that the filter refuses
        if gpu["memory_gb"]:  # so that a greedy candidate runs out itself, and not its neighbour
            total_gb = torch.cuda.get_device_properties(0).total_memory / 2**30
            torch.cuda.set_per_process_memory_fraction(min(1.0, gpu["memory_gb"] / total_gb))
    seccomp.enforce(cuda=gpu is not None)


def _limit(kind: int, value: int) -> None:
    _, hard = resource.getrlimit(kind)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))


def seed() -> None:
    """Forked processes would otherwise all draw the same numbers."""
    random.seed()
    np.random.seed(random.getrandbits(32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random.getrandbits(63))
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(random.getrandbits(63))


def release_memory() -> None:
    """Hand back what a job has freed, before a resident process waits for the next."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()  # a kernel's fault is raised late, and must not meet the next job
        torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)


def serve() -> None:
    Importer(json.loads(frames.receive(CHANNEL))).install()
    frames.send(CHANNEL, b"")  # confined, and none of the candidate's code has run yet
    while True:
        frames.send(CHANNEL, *_answer(frames.receive(CHANNEL)))


def _answer(request: frames.Bytes) -> tuple[bytes, Kind]:
    try:
        result = _call(*values.decode(request))
    except BaseException as error:  # whatever the candidate raises is reported, SystemExit too
        return _report(error, Kind.EXCEPTION)
    try:
        return values.encode(result), Kind.VALUE
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        return _report(error, Kind.UNSENDABLE)


def _call(target: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    module, _, function = target.partition(":")
    return getattr(import_module(module), function)(*args, **kwargs)


def _report(error: BaseException, kind: Kind) -> tuple[bytes, Kind]:
    if _is_out_of_memory(error):
        kind = Kind.MEMORY
        _reserve.clear()
    summary = link = traceback.TracebackException.from_exception(error)
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
        link = link.__cause__ or link.__context__
    message = f"{type(error).__name__}: {summary}".removesuffix(": ")
    text = "".join(part[: frames.MAX_TEXT // 2] for part in summary.format())
    return f"{message[: frames.MAX_TEXT]}\0{text[-frames.MAX_TEXT :]}".encode(errors="replace"), kind


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)
