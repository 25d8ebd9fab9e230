"""Follows a candidate operator by operator, to find the line of a fault or to take its noise away."""

import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .tamper import CANDIDATE, candidate_line


class TracedValue(NamedTuple):
    line: int
    value: Tensor
    backward: bool


def trace(run: Callable[[], object]) -> list[TracedValue]:
    """Every tensor that the candidate's lines make during `run`, forward and backward."""
    recorder = _Recorder()
    with warnings.catch_warnings(action="ignore"), torch.autograd.set_detect_anomaly(True, check_nan=False), recorder:
        run()
    return recorder.steps


def first_nan(steps: Sequence[TracedValue]) -> int | None:
    """An infinity in the forward pass comes second, since masks are made of them."""
    faults = (s.line for s in steps if s.value.isnan().any() or (s.backward and s.value.isinf().any()))
    return next(faults, None) or next((step.line for step in steps if step.value.isinf().any()), None)


def first_mixing(
    base: Sequence[TracedValue],
    others_changed: Sequence[TracedValue],
    kept_changed: Sequence[TracedValue],
    masks: Sequence[Tensor],
) -> int | None:
    """The first line where the kept indices of an axis take in something of the others.

    Either one number depends on both groups, or a tensor still has the axis and holds the others' data at a kept index.
    `masks` marks the kept indices, for each length that the axis may have.
    """
    for step, other, own in zip(base, others_changed, kept_changed, strict=False):
        if not step.value.shape == other.value.shape == own.value.shape:
            continue
        moved = _differs(step.value, other.value)
        axes = [(axis, kept) for kept in masks if (axis := _axis(moved, len(kept))) is not None]
        if (moved & _differs(step.value, own.value)).any() or any(moved.movedim(a, 0)[kept].any() for a, kept in axes):
            return step.line
    return None


def first_variation(steps: Sequence[TracedValue], size: int) -> int | None:
    """The first line whose result varies along an axis of this size, although the input was the same all along it."""
    for line, value, _ in steps:
        if (axis := _axis(value, size)) is not None and _differs(value, value.narrow(axis, 0, 1)).any():
            return line
    return None


def _axis(value: Tensor, size: int) -> int | None:
    return value.shape.index(size) if value.shape.count(size) == 1 else None


def _differs(a: Tensor, b: Tensor) -> Tensor:
    return ~torch.isclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[TracedValue] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        value = result[0] if isinstance(result, tuple) else result
        forward_line = _forward_line()
        line = candidate_line(sys._getframe()) or forward_line
        if line and isinstance(value, Tensor) and value.layout == torch.strided and "empty" not in func.__name__:
            self.steps.append(TracedValue(line, value.detach().cpu().clone(), backward=forward_line is not None))
        return result


def _forward_line() -> int | None:
    """In the backward pass, the candidate's line whose gradient is being computed."""
    node: Any = torch._C._current_autograd_node()
    lines = re.findall(rf'"{CANDIDATE}\.py", line (\d+)', "".join(node.metadata.get("traceback_", ()) if node else ()))
    return int(lines[-1]) if lines else None


class Quiet(TorchDispatchMode):
    """Gives every element of a random draw the same value, so that dropout and noise treat all cells alike."""

    def __init__(self) -> None:
        super().__init__()
        self.draws = 0  # how many numbers

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.rstrip("_").removesuffix("_like").removesuffix("_functional")
        if name == "native_dropout":
            result = args[0] / (1 - args[1]), result[1].fill_(True)
        elif name == "multinomial":
            result = args[0].topk(args[1]).indices
        elif name == "randint":
            result.fill_([bound for bound in args if isinstance(bound, int)][-1] - 1)
        elif name in ("bernoulli", "rand", "randn", "uniform", "normal", "exponential"):
            result.fill_(1 if name == "bernoulli" else 0.6)
        else:
            return result
        self.draws += (result[0] if isinstance(result, tuple) else result).numel()
        return result
