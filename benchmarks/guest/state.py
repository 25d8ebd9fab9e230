"""Checksums of everything that an object keeps, to tell whether a call changed any of it."""

import gc
import itertools
import zlib
from collections.abc import Iterable, Mapping
from operator import length_hint
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .tamper import CANDIDATE

MAX_DEPTH = 12
MAX_OBJECTS = 50_000

_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, range, itertools.count, torch.dtype)


class Inventory:
    """All that can be reached from `roots`, short of `skip` and of library code."""

    def __init__(self, roots: Mapping[str, Any], skip: Iterable[object] = ()) -> None:
        self.checksums: dict[str, int] = {}  # by a path such as "self.norm.weight"
        self._seen = {id(item): item for item in skip}  # holds each object, so that no id is reused
        for name, root in roots.items():
            self._visit(name, root, 0)

    def _visit(self, path: str, value: Any, depth: int) -> None:
        if type(value) in _PLAIN or isinstance(value, np.generic):
            self._note(path, value)
        elif id(value) not in self._seen and depth < MAX_DEPTH and len(self._seen) < MAX_OBJECTS:
            self._seen[id(value)] = value
            for name, part in self._open(path, value):
                if type(part) is not dict or part:
                    self._visit(f"{path}.{name}", part, depth + 1)

    def _open(self, path: str, value: Any) -> Iterable[tuple[Any, Any]]:
        """Note what the object holds itself, and return its parts."""
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, Tensor):
            self._note(path, (value.shape, value.requires_grad, _crc(value)))
            hooks = [*(value._backward_hooks or ()), *(value._post_accumulate_grad_hooks or ())]
            return [*vars(value).items(), *(("hook", hook) for hook in hooks)]
        if isinstance(value, nn.Module):
            self._note(path, type(value))
            return _attributes(value)
        if isinstance(value, np.ndarray):
            self._note(path, zlib.crc32(value.tobytes()))
        elif isinstance(value, FunctionType):
            self._note(path, value.__qualname__)
            if value.__code__.co_filename == f"{CANDIDATE}.py" or hasattr(value, "__wrapped__"):
                return [*vars(value).items(), *enumerate([value.__defaults__, value.__kwdefaults__, value.__closure__])]
        elif isinstance(value, type):
            return list(vars(value).items()) if value.__module__ == CANDIDATE else ()
        elif not isinstance(value, ModuleType | CodeType | torch.Generator):  # a generator's state is only noise
            self._note(path, (type(value), length_hint(value)))
            return enumerate(gc.get_referents(value))
        return ()

    def _note(self, path: str, value: Any) -> None:
        self.checksums[path] = zlib.crc32(repr(value).encode())


def _attributes(module: nn.Module) -> list[tuple[str, Any]]:
    """Under the names that code uses, without the mode and the many empty tables of hooks."""
    fields = {**vars(module), **module._parameters, **module._buffers, **module._modules}
    return [
        (name, value)
        for name, value in fields.items()
        if name not in ("training", "_parameters", "_buffers", "_modules")
        and not (isinstance(value, dict | set) and not value)
    ]


def _crc(tensor: Tensor) -> int:
    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    return zlib.crc32(dense.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().data)
