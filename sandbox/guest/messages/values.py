"""The values that cross the boundary, as bytes: a length, a JSON tree, then the raw elements of each array.

In the tree, an object is either {"dict": {...}} or {"array" | "scalar" | "tensor": [dtype, shape]}.
Both sides use this file. `decode` takes hostile bytes, and raises nothing but ValueError for them.
"""

import json
import math
import sys
from typing import Any

import numpy as np

from .frames import MAX_BYTES, Bytes

MAX_JSON_BYTES = 16 << 20
MAX_DEPTH = 64
MAX_ARRAYS = 100_000
MAX_AXES = 32

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_DTYPES = {name: np.dtype(name) for name in _NAMES.split()}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_TENSOR_DTYPES = _DTYPES | {"bfloat16": np.dtype("int16")}  # numpy has no bfloat16, so its bits travel as integers
_PLAIN = {type(None), bool, int, float}
_TOO_DEEP = f"A value may be nested {MAX_DEPTH} deep at most."
_TOO_MUCH_JSON = f"A value may hold {MAX_JSON_BYTES >> 20} MB of plain data at most. Use arrays for bulk numbers."
_TOO_MANY_ARRAYS = f"A value may hold {MAX_ARRAYS:,} arrays at most."


def encode(value: Any) -> bytes:
    """Raises TypeError for a value of another type, and ValueError for one past a limit."""
    arrays: list[np.ndarray] = []
    tree = json.dumps(_flatten(value, arrays, 0), separators=(",", ":"), ensure_ascii=False).encode()
    if len(tree) > MAX_JSON_BYTES:
        raise ValueError(_TOO_MUCH_JSON)
    if len(arrays) > MAX_ARRAYS:
        raise ValueError(_TOO_MANY_ARRAYS)
    if 4 + len(tree) + sum(array.nbytes for array in arrays) > MAX_BYTES:
        raise ValueError(f"A value may take {MAX_BYTES >> 20} MB at most.")
    return b"".join([len(tree).to_bytes(4, "little"), tree, *(np.ascontiguousarray(array).data for array in arrays)])


def _flatten(value: Any, arrays: list[np.ndarray], depth: int) -> Any:
    if type(value) in _PLAIN or isinstance(value, str):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list | tuple):
        return [_flatten(item, arrays, depth + 1) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("Only a dict whose keys are strings can cross the sandbox's boundary.")
        return {"dict": {key: _flatten(item, arrays, depth + 1) for key, item in value.items()}}
    kind, dtype, array = _as_array(value)
    arrays.append(array)
    return {kind: [dtype, array.shape]}


def _as_array(value: Any) -> tuple[str, str, np.ndarray]:
    what = type(value).__name__
    torch = sys.modules.get("torch")
    if isinstance(value, np.ndarray | np.generic):
        if name := _DTYPE_NAMES.get(value.dtype):
            return "array" if isinstance(value, np.ndarray) else "scalar", name, np.asarray(value)
        what = f"{what} of {value.dtype}"
    elif torch and isinstance(value, torch.Tensor):
        name = str(value.dtype).removeprefix("torch.")
        if name in _TENSOR_DTYPES and value.layout == torch.strided and not (value.is_meta or value.is_nested):
            bits = value.detach().view(torch.int16) if name == "bfloat16" else value
            return "tensor", name, bits.numpy(force=True)
        what = f"{what} of {value.dtype}, {value.layout}, on {value.device}"
    raise TypeError(f"Only JSON values, numpy arrays and tensors can cross the sandbox's boundary, not {what}.")


def decode(data: Bytes) -> Any:
    size = int.from_bytes(data[:4], "little")
    if size > MAX_JSON_BYTES:
        raise ValueError(_TOO_MUCH_JSON)
    try:
        tree = json.loads(data[4 : 4 + size].decode())
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    reader = _Reader(data, 4 + size)
    value = reader.build(tree, 0)
    if reader.offset != len(data):
        raise ValueError("The message's length does not match its arrays.")
    return value


class _Reader:
    def __init__(self, data: Bytes, offset: int) -> None:
        self.data = data
        self.offset = offset
        self.arrays = 0

    def build(self, node: Any, depth: int) -> Any:
        if type(node) in _PLAIN:
            return node
        if isinstance(node, str):
            node.encode()  # refuses lone surrogates, which no file or database could store
            return node
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if isinstance(node, list):
            return [self.build(item, depth + 1) for item in node]
        match list(node.items()):
            case [("dict", dict(items))]:
                return {self.build(key, depth): self.build(item, depth + 1) for key, item in items.items()}
            case [("array", [str(name), list(shape)])] if name in _DTYPES:
                return self.array(_DTYPES[name], shape)
            case [("scalar", [str(name), []])] if name in _DTYPES:
                return self.array(_DTYPES[name], [])[()]
            case [("tensor", [str(name), list(shape)])] if name in _TENSOR_DTYPES:
                import torch

                return torch.from_numpy(self.array(_TENSOR_DTYPES[name], shape)).view(getattr(torch, name))
        raise ValueError("The message holds an object of no known kind.")

    def array(self, dtype: np.dtype, shape: list[Any]) -> np.ndarray:
        self.arrays += 1
        if self.arrays > MAX_ARRAYS:
            raise ValueError(_TOO_MANY_ARRAYS)
        if len(shape) > MAX_AXES or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError("An array's shape is malformed.")
        # Empty axes count as one: a shape of (10**15, 0) takes no bytes, but would hang whoever loops over it.
        if math.prod(size or 1 for size in shape) > MAX_BYTES:
            raise ValueError("An array's shape is too large.")
        flat = np.frombuffer(self.data, dtype, math.prod(shape), self.offset)
        self.offset += flat.nbytes
        return (flat.view(np.uint8) != 0 if dtype.kind == "b" else flat.copy()).reshape(shape)
