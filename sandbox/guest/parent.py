"""The warm parent: it imports numpy once, and torch if that is needed, and forks a process for each order.

Children inherit its memory, so no job's code or data passes through it. It hands each child a channel to the
supervisor, and never runs a threaded operation or touches CUDA, since neither survives a fork.
"""

import gc
import json
import os
import select
import signal
import socket
import struct
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NoReturn

from .importer import Importer
from .linux import landlock
from .linux.kernel import PR_SET_NO_NEW_PRIVS, syscall
from .messages import frames

if TYPE_CHECKING:
    from .child import Gpu

_ALWAYS = ("numpy.random", "einops", f"{__package__}.child")
_TORCH = ("torch", "torch._dynamo", "einops.layers.torch", "safetensors.torch")


def main(path: list[str], modules: dict[str, str], memory: int, supervisor: int, torch: bool) -> None:
    syscall("prctl", PR_SET_NO_NEW_PRIVS, 1)
    syscall("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # root keeps no capability
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignored it, there would be no exit codes
    sys.path += path
    importer = _compiled(modules)
    # Only loading torch shows whether it needs a module whose name a helper has taken, and that must show at once.
    torch = torch or any(find_spec(name.partition(".")[0]) for name in modules)
    _preload([*_ALWAYS, *(_TORCH if torch else ())], importer)
    rules = landlock.ruleset(cuda=False)
    control = socket.socket(fileno=0)
    frames.send_json(0, sys.path)
    # The socket alone would stay open in a process that the search had forked.
    while os.getppid() == supervisor:
        if not select.select([control], [], [], 1)[0]:
            continue
        order, descriptors, _, _ = socket.recv_fds(control, 4096, 2)
        match json.loads(order or "null"):
            case {"fork": gpu, "torch": wanted}:
                if wanted and "torch" not in sys.modules:
                    _preload(_TORCH, importer)
                frames.send_json(0, _fork(descriptors, rules, memory, gpu))
            case {"reap": pid}:
                frames.send_json(0, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            case _:
                break
    os._exit(0)


def _compiled(modules: dict[str, str]) -> Importer:
    tempfile.tempdir = "/tmp"  # libraries ask for its name, which Python would find by writing there
    importer = Importer(modules)
    for name in modules:
        importer.compile(name)
    return importer


def _preload(libraries: Sequence[str], helpers: Importer) -> None:
    """Meanwhile the helpers cannot be imported, so that none stands in for a module that a library needs."""
    gc.disable()
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not helpers]
    _refuse_taken_names(helpers.sources)  # the common case, found before the slow imports
    for name in libraries:
        import_module(name)
    _refuse_taken_names(helpers.sources)
    helpers.install()
    gc.enable()
    gc.freeze()  # a child's collector would touch, and so copy, every page


def _refuse_taken_names(modules: Mapping[str, str]) -> None:
    if taken := sorted(modules.keys() & sys.modules.keys()):
        sys.exit(f"A helper may not take the name of one of Python's modules. Rename {', '.join(taken)}.")


def _fork(descriptors: list[int], rules: int, memory: int, gpu: "Gpu | None") -> int:
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        _become_child(descriptors, parent, rules, memory, gpu)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _become_child(descriptors: list[int], parent: int, rules: int, memory: int, gpu: "Gpu | None") -> NoReturn:
    from . import child

    try:
        channel, output = descriptors
        null, rules = os.open(os.devnull, os.O_RDONLY), os.dup(rules)
        for target, source in enumerate((null, output, output, channel, rules)):
            os.dup2(source, target)
        os.closerange(child.CHANNEL + 2, 1024)
        child.confine(parent, child.CHANNEL + 1, memory, gpu)
        child.seed()
        child.serve()
    except BaseException:  # printed output is how the supervisor learns the cause
        traceback.print_exc(limit=0)
    finally:
        os._exit(1)
