"""Notices a candidate that changes its process: library functions, hooks, random generators or global settings.

    watch = Watch()  # before the candidate is imported
    ...
    watch.changes()  # one sentence for each change; empty if there is none

Covered: the libraries that a trainer calls, the guest code itself, and reading the call stack, the heap or files.
Not covered: a change that is undone before the next look, and a candidate that first disables the watch.
"""

import gc
import os
import random
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from operator import is_
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch

CANDIDATE = "candidate"  # the module name of the code under test

_LIBRARIES = re.compile(
    r"builtins|time|math|random|json|os|numpy|numpy\.random|einops|safetensors\.torch|cliffguard\..*"
    r"|torch(\.(_C|_C\._nn|_VF|_tensor|functional|linalg|fft|special|random|cuda|amp.*|autograd|autograd\.grad_mode"
    r"|autograd\.function|optim.*|nn|nn\.(functional|init|parameter|modules.*|utils|utils\.clip_grad)))?"
)
# torch wraps some of its own functions when an optimizer is first made, or its compiler first imported.
_SELF_PATCHING = re.compile(r".*/torch/(optim/optimizer|_compile|_dynamo/\w+)\.py")
_KERNEL = re.compile(r"aten/.*/(CPU|CUDA|Auto\w*|Composite\w*|)")
_PRYING = {
    "sys._getframe": "reads the call stack",
    "sys._current_frames": "reads the call stack",
    "object.__getattr__": "reads the call stack",
    "gc.get_objects": "searches the heap",
    "gc.get_referrers": "searches the heap",
    "gc.get_referents": "searches the heap",
    "sys.settrace": "installs a trace function",
    "sys.setprofile": "installs a profile function",
    "sys.addaudithook": "installs an audit hook",
    "object.__setattr__": "rewrites a library function",
    "_thread.start_new_thread": "starts a thread",
    "open": "opens a file",
}
_GO_BETWEENS = {"inspect", "traceback", "threading", "pathlib", "os"}  # what these do, their caller did
_ABSENT = object()


class Watch:
    """A snapshot of the process. Make one a process, after the host has chosen its settings and started CUDA."""

    def __init__(self) -> None:
        self.line: int | None = None  # the candidate's line of the first change, where it was caught in the act
        self._spaces = [(name, space, dict(space)) for name, space in _namespaces()]
        self._settings = _settings()
        self._modes = _modes()
        self._caught: list[str] = []
        self._seed: int | None = None
        self._seed_of_draw: dict[float, int] = {}
        self._auditing = False
        sys.addaudithook(self._audit)

    def seed(self, seed: int) -> None:
        """Seed the global generators. From here on, any other seeding counts as a change."""
        self._check_generators()
        self._seed = seed
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def changes(self, midway: bool = False) -> list[str]:
        """What differs from the snapshot. `midway` is for a look from inside a call, where grad mode may differ."""
        if self._seed is not None and torch.initial_seed() != self._seed:
            self._catch("reseeds the global random generator")
        before, now = self._settings, _settings()
        if not midway:
            before, now = before | self._modes, now | _modes()
        return [
            *self._caught,
            *(f"changes {name}" for name in before if before[name] != now[name]),
            *(change for space in self._spaces for change in _edits(*space)),
        ]

    def _check_generators(self) -> None:
        """Two seeds that end in the same draw mean that someone else set the generator's state."""
        if self._seed is None:
            return
        draws = random.random(), np.random.random(), torch.rand((), dtype=torch.float64).item()
        repeated = any(self._seed_of_draw.setdefault(draw, self._seed) != self._seed for draw in draws)
        if repeated or torch.initial_seed() != self._seed:
            self._catch("reseeds the global random generator")

    def _catch(self, deed: str, line: int | None = None) -> None:
        if deed not in self._caught:
            self._caught.append(deed)
            self.line = self.line or line

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _PRYING or self._auditing:
            return
        if event == "object.__getattr__" and not args[1].endswith("_frame"):
            return
        if event == "object.__setattr__" and getattr(args[0], "__module__", None) == CANDIDATE:
            return
        self._auditing = True  # looking at the stack is itself an event
        try:
            frame: FrameType | None = sys._getframe().f_back
            while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
                frame = frame.f_back
            if frame and _is_candidate(frame):
                self._catch(_PRYING[event], candidate_line(frame))
        finally:
            self._auditing = False


def candidate_line(frame: FrameType | None) -> int | None:
    """The innermost line of the candidate's source on this stack."""
    while frame and frame.f_code.co_filename != f"{CANDIDATE}.py":
        frame = frame.f_back
    return frame.f_lineno if frame else None


def _is_candidate(frame: FrameType) -> bool:
    """Its own code, or a string that it passed to `eval`."""
    author = frame.f_back if frame.f_code.co_filename == "<string>" and frame.f_back else frame
    return author.f_code.co_filename == f"{CANDIDATE}.py"


def _namespaces() -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if _LIBRARIES.fullmatch(name):
            yield name, vars(module)
            for value in list(vars(module).values()):
                # Classes written in C cannot be changed, and torch._C has hundreds.
                if _is_class_of(value, name) and name != "torch._C":
                    yield f"{name}.{value.__name__}", vars(value)


def _is_class_of(value: Any, module: str) -> bool:
    return issubclass(type(value), type) and value.__module__ == module


def _edits(name: str, space: Mapping[str, Any], before: dict[str, Any]) -> Iterator[str]:
    if len(space) == len(before) and all(map(is_, space.values(), before.values())):
        return
    for key in sorted(space.keys() | before.keys()):
        old, new = before.get(key, _ABSENT), space.get(key, _ABSENT)
        if old is not new and not _is_housekeeping(key, old, new):
            yield f"{'adds' if old is _ABSENT else 'replaces'} {name}.{key}"


def _is_housekeeping(key: str, old: Any, new: Any) -> bool:
    """Whether libraries make this kind of change to themselves: lazy imports, private flags, their own wrappers."""
    if _SELF_PATCHING.fullmatch(getattr(getattr(new, "__code__", None), "co_filename", "")):
        return True
    if old is _ABSENT:
        return isinstance(new, ModuleType) or (key.startswith("__") and not callable(new)) or key.startswith("___")
    return key.startswith("_") and not callable(old) and not isinstance(old, ModuleType)


def _settings() -> dict[str, Any]:
    from torch.nn.modules import module
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    hooks = [value for name, value in vars(module).items() if name.startswith("_global_") and isinstance(value, dict)]
    return {
        "torch's global module hooks": [list(table) for table in hooks],
        "torch's global optimizer hooks": [*_global_optimizer_pre_hooks, *_global_optimizer_post_hooks],
        "torch's operator kernels": _kernels(len(torch.library._impls)),
        "torch's stack of function modes": torch._C._len_torch_function_stack(),
        "torch's default dtype": torch.get_default_dtype(),
        "torch's number of threads": torch.get_num_threads(),
        "torch's matmul precision": torch.backends.cuda.matmul.fp32_precision,
        "torch's choice of algorithms": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        "torch's anomaly mode": torch.is_anomaly_enabled(),
        "the trace or profile function": (sys.gettrace(), sys.getprofile()),
        "the garbage collector": (gc.isenabled(), list(gc.callbacks)),
        "the environment": {key: value for key, value in os.environ.items() if not key.startswith("TORCHINDUCTOR_")},
    }


@lru_cache(maxsize=1)
def _kernels(registered: int) -> set[str]:
    """Python overrides of torch's own operators. There are thousands of others, so look again only for a new count."""
    return set(filter(_KERNEL.fullmatch, torch.library._impls))


def _modes() -> dict[str, Any]:
    """Settings that the probes or honest code change inside a `with` block."""
    return {
        "torch's stack of dispatch modes": torch._C._len_torch_dispatch_stack(),
        "torch's grad mode": torch.is_grad_enabled(),
        "torch's autocast mode": (torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")),
    }
