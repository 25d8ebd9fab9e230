"""Measures the memory that a candidate keeps, in `self.state` or anywhere else that its own objects reach."""

import gc
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor


def bytes_held(roots: Iterable[Any], besides: Sequence[Tensor]) -> int:
    pending, total = list(roots), 0
    seen = {id(vars(module)): module for module in sys.modules.values() if _is_library(module)}
    storages = {tensor.untyped_storage().data_ptr() for tensor in besides}
    while pending:
        item = pending.pop()
        if id(item) in seen or _is_library(item):
            continue
        seen[id(item)] = item  # kept, so that its id is not used again
        if isinstance(item, Tensor):
            pending.append(vars(item))
            if item.is_sparse:
                pending += [item._indices(), item._values()]
            elif (storage := item.untyped_storage()).data_ptr() not in storages:
                storages.add(storage.data_ptr())
                total += storage.nbytes()
        else:
            total += sys.getsizeof(item)
            pending += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return total


def _is_library(item: Any) -> bool:
    if isinstance(item, ModuleType):
        return item.__name__ != "candidate"
    return isinstance(item, type | FunctionType) and item.__module__ != "candidate"
