"""Rewrites a recording with the allowed operators alone, and gives it the plain form that `cell_graph.reader` takes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from ..cell_graph import operators
from ..cell_graph.nested import find, substitute
from ..cell_graph.reader import call
from .recorder import Name, RecordedCall, Recorder, Recording

aten = torch.ops.aten
MAX_REWRITES = 5
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "clone", "lift_fresh"}
_FILLS = {"zeros": 0, "zero": 0, "empty": 0, "empty_strided": 0, "empty_permuted": 0, "ones": 1}
_FILLS_WITH = {"full": "fill_value", "scalar_tensor": "s"}
_RENAMED = {"unsafe_split.Tensor": "split.Tensor", "unsafe_split_with_sizes.default": "split_with_sizes.default"}
_WHOLE_REDUCTIONS = {
    "sum.default": "sum.dim_IntList",
    "mean.default": "mean.dim",
    "max.default": "amax.default",
    "min.default": "amin.default",
}
# Where torch has no decomposition, or one into operators that are not allowed.
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: lambda bias, a, b, beta=1, alpha=1: _scaled(a @ b, alpha) + _scaled(bias, beta),
    aten.copy.default: lambda target, source, *_: source.to(target.dtype).expand(target.shape).clone(),
    aten.fill.Scalar: lambda target, value: torch.full_like(target, value),
    aten.fill.Tensor: lambda target, value: value.to(target.dtype).expand(target.shape).clone(),
    aten.masked_fill.Scalar: lambda x, mask, value: torch.where(mask, x.new_full((), value), x),
    aten.masked_fill.Tensor: lambda x, mask, value: torch.where(mask, value.to(x.dtype), x),
    aten._cdist_forward.default: lambda a, b, p, _: torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1),
    aten.prod.default: lambda x, dtype=None: x.flatten().prod(0, dtype=dtype),
    aten.any.default: lambda x: x.flatten().any(0),
    aten.all.default: lambda x: x.flatten().all(0),
    aten._conj.default: torch.conj_physical,
    aten._neg_view.default: torch.neg,
    aten.embedding.default: lambda table, indices, *_: table[indices],
    aten.native_group_norm.default: lambda *arguments: _group_norm(*arguments),
    aten.log_sigmoid_forward.default: lambda x: (-torch.nn.functional.softplus(-x), x.new_zeros(0)),
}
_DECOMPOSITIONS[aten.baddbmm.default] = _DECOMPOSITIONS[aten.addmv.default] = _DECOMPOSITIONS[aten.addmm.default]


def simplified(recording: Recording) -> Recording:
    for _ in range(MAX_REWRITES):
        if recording.faults or not any(_needs_rewriting(made) for made in _needed(recording)):
            break
        recording = _replayed(recording)
    return recording


def plain_graph(recording: Recording, given: Callable[[str], str]) -> dict[str, Any]:
    """`given` names the cell, a parameter or a constant in the result."""
    if recording.faults:
        kind, line = recording.faults[0]
        return {"steps": [[kind, {}, line]], "output": "x"}
    names: dict[str, str] = {}

    def renamed(name: str) -> str:
        return names[name] if name in names else given(name)

    steps = []
    for made in _needed(recording):
        operator, arguments = _canonical(made)
        if (
            operator == "reshape.default"
            and steps
            and steps[-1][0] == operator
            and renamed(arguments["self"]) == f"v{len(steps) - 1}_0"
        ):
            plain = {"self": steps[-1][1]["self"], "shape": arguments["shape"]}
        else:
            plain = {key: _plain(value, renamed) for key, value in arguments.items()}
        names |= {name: f"v{len(steps)}_{position}" for position, name in enumerate(made.results)}
        steps.append([operator, plain, made.line])
    return {"steps": steps, "output": renamed(recording.output)}


def _needed(recording: Recording) -> list[RecordedCall]:
    """Without the calls whose results go nowhere."""
    wanted, kept = {recording.output}, []
    for made in reversed(recording.calls):
        if (
            wanted.intersection(made.results)
            or made.operator._schema.is_mutable
            or made.operator.namespace == "cliffguard"
        ):
            wanted.update(find(made.arguments, Name))
            kept.append(made)
    return kept[::-1]


def _needs_rewriting(made: RecordedCall) -> bool:
    return made.operator._schema.is_mutable or _decomposition(made) is not None


def _decomposition(made: RecordedCall) -> Callable[..., Any] | None:
    operator = made.operator
    if operator in _DECOMPOSITIONS:
        return _DECOMPOSITIONS[operator]
    if operator._schema.is_mutable or operators.allowed(_canonical(made)[0]):
        return None
    return decomposition_table.get(operator)


def _replayed(recording: Recording) -> Recording:
    """Recorded again, with in-place operators made pure and unknown ones decomposed."""
    given = {name: tensor.detach().clone() for name, tensor in recording.given.items()}
    variable = [tensor for name, tensor in given.items() if not name.startswith("c")]
    recorder = Recorder(given, variable, follow_autograd=False)

    def run(*tensors: Tensor) -> Tensor:
        values: dict[str, Tensor] = dict(zip(given, tensors, strict=True))
        for made in _needed(recording):
            arguments = substitute(made.arguments, Name, values.__getitem__)
            recorder.line = made.line
            returned = call(made.operator, arguments, _decomposition(made))
            values |= zip(made.results, find(returned, Tensor), strict=False)
        recorder.line = next((made.line for made in recording.calls if made.operator._schema.is_mutable), None)
        return values[recording.output]

    with torch.no_grad(), recorder:
        output = torch.func.functionalize(run)(*given.values())
    if any(made.operator is aten.copy_.default for made in recorder.recording.calls):
        recorder.fault("copy_")
    return recorder.finish(output)


def _canonical(made: RecordedCall) -> tuple[str, dict[str, Any]]:
    """One spelling for each family of operators."""
    operator, arguments = made.operator.__name__, made.arguments
    if made.operator.namespace != "aten":
        return (operators.BRANCH if made.operator.namespace == "cliffguard" else str(made.operator)), arguments
    family = operator.partition(".")[0].removeprefix("new_").removesuffix("_like")
    result = next(iter(made.results.values()), torch.zeros(()))
    shaped = {"size": list(result.shape), "dtype": result.dtype}
    if family in _RESHAPES and operator != "view.dtype":
        return "reshape.default", {"self": arguments["self"], "shape": list(result.shape)}
    if family in ("t", "transpose"):
        order, (first, second) = list(range(result.ndim)), (arguments.get("dim0", 0), arguments.get("dim1", -1))
        if order:
            order[first], order[second] = order[second], order[first]
        return "permute.default", {"self": arguments["self"], "dims": order}
    if family in _FILLS or family in _FILLS_WITH:
        return "full.default", shaped | {
            "fill_value": _FILLS[family] if family in _FILLS else arguments[_FILLS_WITH[family]]
        }
    if family in ("rand", "randn"):
        return f"{family}.default", shaped
    if operator in _WHOLE_REDUCTIONS:
        return _WHOLE_REDUCTIONS[operator], arguments | {"dim": []}
    if family == "randint":
        bounds = {"low": arguments.get("low", 0), "high": arguments["high"]}
        return "randint.low", shaped | bounds
    return _RENAMED.get(operator, operator), arguments


def _plain(value: Any, renamed: Callable[[Name], str]) -> Any:
    if isinstance(value, list):
        return [_plain(item, renamed) for item in value]
    if isinstance(value, Name):
        return {"tensor": renamed(value)}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    return value if isinstance(value, bool | int | float | str) else None  # devices and layouts are the reader's choice


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    return tensor if factor == 1 else tensor * factor


def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, rows: int, channels: int, size: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    grouped = x.reshape(rows, groups, -1)
    y, mean, inverse_deviation = torch.native_layer_norm(grouped, grouped.shape[-1:], None, None, eps)
    y = y.reshape(rows, channels, size)
    y = y if weight is None else y * weight[:, None]
    y = y if bias is None else y + bias[:, None]
    return y.reshape(x.shape).to(x.dtype), mean, inverse_deviation
