"""Reads a traced module as hostile input. It either returns a checked `Layer`, or raises `Refusal`.

A traced layer is {"parameters": [tensor], "constants": [tensor], "training": graph, "scoring": graph}, and a graph is
{"steps": [[operator, {argument: value}, line]], "output": name}. A value is plain data, {"dtype": name},
{"complex": [real, imaginary]} or {"tensor": name}. The names are x (the cell), p0, c0, and v3_0 (step 3's result 0).

Nothing that a graph says about shapes is believed: each step runs here, on one cell.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import budget, operators
from .budget import Refusal
from .nested import find, substitute
from .operators import BRANCH

STREAMS = 4
MAX_AXES = 10
MAX_LIST = 256
DTYPES = {
    name: getattr(torch, name)
    for name in "bool uint8 int32 int64 bfloat16 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}
_WORDS = ("none", "tanh", "floor", "trunc", "reduced", "complete", "r", "L", "U")  # all that an operator may be told
_PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "generator", "non_blocking")  # ours to choose


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph, as it is for one cell."""

    example: Tensor
    per_cell: bool  # False if all cells share it, as they do a parameter

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.example.shape)

    @property
    def size(self) -> int:
        return self.example.numel()

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype


@dataclass(frozen=True)
class Operation:
    operator: str
    arguments: dict[str, Any]  # by name, in the operator's order; tensors are Values
    results: list[Value]

    @property
    def inputs(self) -> list[Value]:
        return find(self.arguments, Value)

    @property
    def per_cell(self) -> bool:
        return any(value.per_cell for value in (*self.inputs, *self.results))


@dataclass(frozen=True)
class Graph:
    cell: Value
    steps: list[Operation]
    output: Value


@dataclass(frozen=True)
class Layer:
    parameters: list[Value]
    constants: list[Value]
    training: Graph
    scoring: Graph


def read_layer(traced: Any, dim: int, bf16: bool) -> Layer:
    match traced:
        case {"parameters": list(parameters), "constants": list(constants), "training": training, "scoring": scoring}:
            tensors = [*parameters, *constants]
        case _:
            raise _malformed("it is no layer")
    if len(tensors) > budget.MAX_STEPS or not all(isinstance(tensor, Tensor) and _fits(tensor) for tensor in tensors):
        raise _malformed("its tensors are too many, or of no allowed kind")
    if not all(tensor.is_floating_point() or tensor.is_complex() for tensor in parameters):
        raise _malformed("a parameter holds integers")
    budget.check_stored(tensors, 0, dim)
    own = [[Value(tensor, per_cell=False) for tensor in group] for group in (parameters, constants)]
    named = {f"{letter}{i}": value for letter, group in zip("pc", own, strict=True) for i, value in enumerate(group)}
    layer = Layer(
        *own,
        training=_read_graph(training, named, dim, torch.bfloat16 if bf16 else torch.float32, may_draw=True),
        scoring=_read_graph(scoring, named, dim, torch.float32, may_draw=False),
    )
    steps = [*layer.training.steps, *layer.scoring.steps]
    literals = {number for step in steps for number in find(step.arguments, int | float | complex)}
    budget.check_stored(tensors, len(literals), dim)
    return layer


def _read_graph(traced: Any, own: dict[str, Value], dim: int, branch_dtype: torch.dtype, may_draw: bool) -> Graph:
    match traced:
        case {"steps": list(traced_steps), "output": str(output)}:
            budget.check_length(len(traced_steps))
        case _:
            raise _malformed("it has no steps or no output")
    generator = torch.Generator().manual_seed(0)
    cell = Value(torch.randn(STREAMS, 1, dim, generator=generator), per_cell=True)
    answer = Value(torch.randn(1, 1, dim, generator=generator).to(branch_dtype), per_cell=True)
    named, steps, meter = {"x": cell, **own}, [], budget.Meter(dim)
    for index, traced_step in enumerate(traced_steps):
        match traced_step:
            case [str(operator), dict(arguments), int() | None as line]:
                try:
                    step = _read_step(operator, arguments, named, answer, meter.limit)
                    if operator in operators.RANDOM and not may_draw:
                        raise Refusal("noise", "Evaluation is not deterministic. Draw noise only `if self.training`.")
                    inputs, results = ([value.example for value in part] for part in (step.inputs, step.results))
                    meter.add(operator, inputs, results, step.per_cell)
                except Refusal as refusal:
                    refusal.line = line
                    raise
            case _:
                raise _malformed(f"step {index} is no step")
        steps.append(step)
        named |= {f"v{index}_{position}": value for position, value in enumerate(step.results)}
    if (calls := sum(step.operator == BRANCH for step in steps)) != 1:
        raise Refusal("contract", f"forward must call self.branch exactly once, but made {calls} calls.")
    result = named.get(output)
    if result is None or not result.per_cell or (result.shape, result.dtype) != (cell.shape, cell.dtype):
        raise Refusal("contract", "forward must compute a tensor of its input's shape and dtype from its input.")
    return Graph(cell, steps, result)


def _read_step(name: str, traced: dict[str, Any], named: dict[str, Value], answer: Value, limit: int) -> Operation:
    if name == BRANCH:
        h = _argument(traced.get("h"), named)
        if not (isinstance(h, Value) and h.shape == answer.shape and h.dtype.is_floating_point):
            raise Refusal("contract", "The branch must get a floating-point tensor of shape (B, T, D).")
        return Operation(BRANCH, {"h": h}, [answer])
    if (operator := operators.allowed(name[:100])) is None:
        raise _untraceable(name[:100])
    arguments = {}
    for slot in operator._schema.arguments:
        if slot.name in _PLACEMENT:
            continue
        if slot.name not in traced and not slot.has_default_value():
            raise _malformed(f"{name} lacks its {slot.name}")
        value = _argument(traced.get(slot.name, slot.default_value), named)
        _check_argument(name, slot, value, limit)
        arguments[slot.name] = value
    _check_operands(name, arguments)
    try:
        returned = call(operator, substitute(arguments, Value, lambda value: value.example))
    except (RuntimeError, TypeError, ValueError, IndexError, OverflowError, MemoryError) as error:
        raise Refusal("untraceable", f"`{name}` fails on one cell: {str(error)[:200]}") from None
    tensors = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not 0 < len(tensors) <= MAX_LIST or not all(isinstance(t, Tensor) and _fits(t) for t in tensors):
        raise _malformed(f"{name} gives too many tensors or axes")
    per_cell = name in operators.RANDOM or any(value.per_cell for value in find(arguments, Value))
    # An empty tensor holds nothing of its cell, and torch's rules for mapping one are unreliable.
    return Operation(name, arguments, [Value(tensor, per_cell and tensor.numel() > 0) for tensor in tensors])


def call(operator: Any, arguments: dict[str, Any], stand_in: Callable[..., Any] | None = None) -> Any:
    """Calls the operator, or a function with its signature, with arguments that are all named."""
    by_position = [slot.name for slot in operator._schema.arguments if not slot.kwarg_only and slot.name in arguments]
    rest = {name: value for name, value in arguments.items() if name not in by_position}
    return (stand_in or operator)(*(arguments[name] for name in by_position), **rest)


def _argument(traced: Any, named: dict[str, Value], nested: bool = False) -> Any:
    match traced:
        case None | bool() | float():
            return traced
        case int() if abs(traced) < 2**63:
            return traced
        case str() if traced in _WORDS:
            return traced
        case list() if not nested and len(traced) <= MAX_LIST:
            return [_argument(item, named, nested=True) for item in traced]
        case {"tensor": str(name)} if name in named:
            return named[name]
        case {"dtype": str(name)} if name in DTYPES:
            return DTYPES[name]
        case {"complex": [float(real), float(imaginary)]}:
            return complex(real, imaginary)
    raise _malformed("an argument is of no allowed kind")


def _check_argument(name: str, slot: Any, value: Any, limit: int) -> None:
    """torch would take a tensor for a size, a number for a list or a dtype, and a mask for an index."""
    kind, tensors = str(slot.real_type), find(value, Value)
    if (value is None and "Optional" not in kind.partition("[")[0]) or (
        value is not None
        and (
            (tensors and "Tensor" not in kind)
            or isinstance(value, list) != ("List" in kind)
            or isinstance(value, torch.dtype) != ("ScalarType" in kind)
        )
    ):
        raise _malformed(f"the {slot.name} of {name} has the wrong type")
    if slot.name == "indices" and any(index.dtype in (torch.bool, torch.uint8) for index in tensors):
        raise _untraceable("boolean_index")
    if isinstance(value, list) and slot.name in ("size", "shape", "repeats", "pad"):
        sizes = [abs(size) for size in value if type(size) is int and size]
        if (max(sizes, default=0) if slot.name == "pad" else math.prod(sizes)) > limit:
            raise Refusal("budget", "This line makes a tensor that is far too large for one cell.")


def _check_operands(name: str, arguments: dict[str, Any]) -> None:
    """What torch's own checks let through: forms with a second meaning, and those that crash or never end."""
    tensors, axes = find(arguments, Value), arguments.get("dim", arguments.get("dims"))
    ranks = {max(1, len(tensor.shape)) for tensor in tensors}
    if name in operators.ALONG_AXES and name != "select_scatter.default" and len(ranks) > 1:
        raise _malformed(f"the tensors of {name} differ in their number of axes")
    if axes == [] and name.startswith(("flip", "var", "std")):
        raise _malformed(f"{name} names no axis")
    if name in ("index_select.default", "index_add.default", "topk.default") and not all(t.shape for t in tensors):
        raise _malformed(f"{name} needs tensors that have an axis")
    if name.startswith("_fft"):
        shape = tensors[0].shape if tensors else ()
        length = arguments.get("last_dim_size")
        if not (
            axes
            and all(type(axis) is int and 0 <= axis < len(shape) for axis in axes)
            and len(set(axes)) == len(axes)
            and (length is None or (type(length) is int and length > 0 and length // 2 + 1 == shape[axes[-1]]))
        ):
            raise _malformed(f"{name} has the wrong axes")
    if name.partition(".")[0] in ("div", "remainder", "fmod") and not any(t.dtype.is_floating_point for t in tensors):
        true_division = name.startswith("div") and arguments.get("rounding_mode") is None
        if not true_division and (isinstance(arguments["other"], Value) or arguments["other"] == -1):
            raise _untraceable("integer_division")
    if name == "convolution.default":
        if len(ranks := {len(arguments[key]) + 2 for key in ("stride", "padding", "dilation")}) > 1 or any(
            len(tensor.shape) not in ranks for tensor in tensors[:2]
        ):
            raise _malformed("a convolution needs a stride, padding and dilation for each axis")
        if math.prod(tensor.size for tensor in tensors[:2]) > 2**32:
            raise Refusal("budget", "This convolution is far too large for one cell.")


def _fits(tensor: Tensor) -> bool:
    return tensor.ndim <= MAX_AXES and min(tensor.shape, default=0) >= 0 and tensor.dtype in DTYPES.values()


def _untraceable(name: str) -> Refusal:
    check = "state" if name == "copy_" else "untraceable"
    return Refusal(check, f"The module cannot be traced. {operators.how_to_rewrite(name)}")


def _malformed(why: str) -> Refusal:
    return Refusal("untraceable", f"The traced graph is malformed: {why}.")
