"""Runs a warm parent and its children on this machine. Every back end has one: here, in a container, or in an actor."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..guest.messages import frames
from ..protocol import START_SECONDS, CandidateError, SandboxError
from .bootstrap import Sources, bootstrap
from .channel import Channel, Disconnected

_SENT_BY_THE_MACHINE = (signal.SIGKILL, signal.SIGTERM)  # when it runs out of memory, or shuts down
_VARIABLES = {
    "HOME": "/nonexistent",
    "USER": "sandbox",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",  # each further arena would take 64 MB of the address-space limit
    "CUDA_VISIBLE_DEVICES": "",
    "CUDA_CACHE_DISABLE": "1",
    "USE_PYTORCH_KERNEL_CACHE": "0",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TORCHINDUCTOR_CACHE_DIR": "/",  # importing torch._dynamo creates this folder unless it exists
    "TORCHDYNAMO_DISABLE": "1",  # no compiler can start, so torch.compile runs its function eagerly
    "TORCH_DISABLE_NATIVE_JIT": "1",  # or on a GPU, torch would compile some of its own operators with Triton
}


class Supervisor:
    """Moves bytes to and from sandboxed processes, and enforces their limits. Threads may share it."""

    def __init__(
        self, sources: Sources, modules: Mapping[str, str], memory: int, gpu_memory_gb: float | None, torch: bool
    ) -> None:
        self._memory, self._gpu_memory_gb = memory, gpu_memory_gb
        self._lock = threading.Lock()
        self._channels: dict[int, Channel] = {}
        self._handles = count()
        self._roots: list[str] = []
        # Other entries of the path, such as the working folder or an editable install, are the user's own files.
        path = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
        arguments, order = bootstrap(
            sources,
            "guest.parent",
            path=path,
            modules=dict(modules),
            memory=memory,
            supervisor=os.getpid(),
            torch=torch or _names_torch(modules),
        )
        try:
            self._launch(arguments, order)
        except OSError as error:
            raise SandboxError(f"Cannot start the sandbox's parent process: {error}.") from error

    def _launch(self, arguments: list[str], order: bytes) -> None:
        libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        self._control, theirs = socket.socketpair()
        with theirs:
            self._parent = subprocess.Popen(
                [sys.executable, "-S", *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env=_VARIABLES | libraries,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self._control.sendall(order)

    def start(self, modules: Mapping[str, str], gpu: str | None) -> int:
        order = {
            "fork": gpu and {"name": gpu, "memory_gb": self._gpu_memory_gb},
            "torch": bool(gpu) or _names_torch(modules),
        }
        try:
            channel = Channel(lambda descriptors: self._ask(order, descriptors), self._memory)
        except OSError as error:
            raise SandboxError(f"Cannot start a sandboxed process: {error}.") from error
        handle = next(self._handles)
        self._channels[handle] = channel
        try:
            self.exchange(handle, json.dumps(dict(modules)).encode(), START_SECONDS)
        except CandidateError as error:
            raise SandboxError(f"A sandboxed process could not start: {error.output.strip() or error}") from None
        return handle

    def exchange(self, handle: int, request: frames.Bytes, timeout: float) -> tuple[frames.Bytes, float]:
        channel = self._channels[handle]
        try:
            return channel.exchange(request, timeout)
        except Disconnected:
            code = self._reap(handle)
            error = CandidateError("exit", _describe_exit(code), in_doubt=-code in _SENT_BY_THE_MACHINE)
        except CandidateError as raised:
            error = raised
            if error.fault != "exception":
                self._reap(handle)
        message, traceback, output = map(self._hide_paths, (str(error), error.traceback, channel.output))
        raise CandidateError(error.fault, message, traceback, output, error.in_doubt)

    def reuse(self, handle: int) -> bool:
        """Forget what a process has printed, and say whether it has room for another job."""
        channel = self._channels[handle]
        channel.forget_output()
        return channel.has_room()

    def stop(self, handle: int) -> None:
        if handle in self._channels:
            with suppress(SandboxError):  # a dead parent took its children along
                self._reap(handle)

    def close(self) -> None:
        if self._parent.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._parent.pid, signal.SIGKILL)
        with self._lock, self._control, self._parent:
            pass  # leaving the block waits for the parent, and closes what led to it

    def _reap(self, handle: int) -> int:
        """Kill a process and get its exit code. Only a living parent can tell it, so its death is never misread."""
        channel = self._channels.pop(handle)
        channel.close()
        return self._ask({"reap": channel.pid}, [])

    def _ask(self, order: dict[str, Any], descriptors: list[int]) -> int:
        with self._lock:
            try:
                self._roots = self._roots or sorted(self._answer(), key=len, reverse=True)
                socket.send_fds(self._control, [json.dumps(order).encode()], descriptors)
                return self._answer()
            except (OSError, EOFError, ValueError) as error:
                raise SandboxError(f"The sandbox's parent process ended. {self._last_words()}".strip()) from error
            except KeyboardInterrupt:
                self._parent.kill()  # its next answer would be taken for that of a later order
                raise

    def _answer(self) -> Any:
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        if not poller.poll(START_SECONDS * 1000):
            raise TimeoutError
        return json.loads(frames.receive(self._control.fileno()))

    def _last_words(self) -> str:
        self._parent.kill()
        stream = self._parent.stderr
        return "" if stream is None or stream.closed else stream.read().decode(errors="replace")[-1000:]

    def _hide_paths(self, text: str) -> str:
        for root in self._roots:
            text = text.replace(f"{root}/", "")
        return text


def _names_torch(modules: Mapping[str, str]) -> bool:
    return any("torch" in source for source in modules.values())


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"The process exited with status {code} before it answered."
    return f"The process ended by signal {-code} ({signal.strsignal(-code)}) before it answered."
