"""Writes a checked graph as one Python function that applies it to `n` cells at once.

Each per-cell tensor gains an axis for the cells, which no line reduces, indexes or merges. So cells meet only in the
branch. Rare operators go through `torch.vmap`. The rules here write the others directly, which is faster:

- A reshape or a rounding to bf16 is written only where an operator needs it, so a value may stay in fp32.
- Small tensors have their cells last, since torch's kernels are slow along a short axis.
- Norms and divisions of large tensors get gradients that take fewer passes than torch's own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from . import operators
from .function import CellAxis, Code, Function, Shape, Variable, literal, sizes
from .nested import substitute
from .reader import Graph, Layer, Operation, Value

SMALL = 32  # numbers a cell
NARROW = 8  # columns, up to which a product gains nothing from bf16
_SOFTMAXES = ("_softmax.default", "_log_softmax.default")


def write_function(layer: Layer, graph: Graph) -> str:
    """The body of `def f(x, branch, p, c)`, where x is (n, streams, dim), and p and c are lists of tensors."""
    return _Mapper(layer, graph).body()


class _Mapper:
    def __init__(self, layer: Layer, graph: Graph) -> None:
        self.graph, self.function = graph, Function()
        self.made_by = {value: step for step in graph.steps for value in step.results}
        # A variable holds its value's numbers in order, but perhaps in another shape or a wider dtype.
        self.variables = {graph.cell: Variable("x", _squeezed(graph.cell.shape), graph.cell.dtype, "first")}
        for letter, values in (("p", layer.parameters), ("c", layer.constants)):
            self.variables |= {v: Variable(f"{letter}[{i}]", v.shape, v.dtype, None) for i, v in enumerate(values)}

    def body(self) -> str:
        for step in self.graph.steps:
            if any(value.size for value in step.results):
                self.variables |= zip(step.results, self._write(step), strict=True)
            self.variables |= {value: self._empty(value) for value in step.results if not value.size}
        return self.function.body(self._get(self.graph.output, "first", _squeezed(self.graph.output.shape)))

    def _write(self, step: Operation) -> Sequence[Variable]:
        name, result = step.operator, step.results[0]
        if name == operators.BRANCH:
            h = self._for_each_cell(step.inputs[0], "first", result.shape[-1:], torch.float32)
            return [self.function.variable(f"branch({h.name}).to({result.dtype})", h.shape, result.dtype, "first")]
        if (view := self._view(step)) is not None:
            return [view]
        if not step.per_cell:
            return self._call(step, None)
        if name in operators.RANDOM_FACTORIES:
            return self._call(step, "first", size=sizes(result.shape, "first"))
        if operators.is_pointwise(name) or name in operators.RANDOM_POINTWISE:
            return [self._pointwise(step)]
        if name in operators.PRODUCTS:
            return [self._product(step)]
        if name in operators.DECOMPOSITIONS:
            return self._decomposition(step)
        if name in operators.ALONG_AXES:
            step, axes = self._with_named_axes(step)
            special = self._sum_of_squares(step, axes) or self._single_index(step, axes[0])
            return [special] if special else self._along_axes(step, axes)
        if name == "native_layer_norm.default" and not any(value.per_cell for value in step.inputs[1:]):
            return self._call(step, "first")
        return self._vmapped(step)

    def _empty(self, value: Value) -> Variable:
        expression = f"x.new_zeros({sizes(value.shape, None)}, dtype={value.dtype})"
        return self.function.variable(expression, value.shape, value.dtype, None)

    def _view(self, step: Operation) -> Variable | None:
        """The steps that compute nothing."""
        value, result = step.arguments.get("self"), step.results[0]
        if not isinstance(value, Value):
            return None
        source = self.variables[value]
        match step.operator:
            case "reshape.default":
                return source
            case "detach.default":
                return self.function.method(source, "detach()")
            case "_to_copy.default":
                postponed = (source.dtype, result.dtype) == (torch.float32, torch.bfloat16)
                return (
                    source if postponed else self.function.cast(self.function.cast(source, value.dtype), result.dtype)
                )
            case "expand.default" if value.size != result.size:
                source = self.function.reshaped(source, _padded(value.shape, len(result.shape)))
                return self.function.expanded(source, result.shape, source.cells)
            case "expand.default":
                return source
            case "permute.default":
                return self._permuted(source, value.shape, step.arguments["dims"])
        return None

    def _permuted(self, source: Variable, shape: Shape, order: Sequence[int]) -> Variable:
        long_axes = [axis for axis, size in enumerate(shape) if size != 1]
        order = [long_axes.index(axis % len(shape)) for axis in order if shape[axis] != 1]
        if order == sorted(order):
            return source
        source = self.function.reshaped(source, _squeezed(shape))
        full = {None: order, "first": [0, *(axis + 1 for axis in order)], "last": [*order, len(order)]}[source.cells]
        return self.function.method(source, f"permute({full})", shape=tuple(source.shape[axis] for axis in order))

    def _pointwise(self, step: Operation) -> Variable:
        (result,), cells = step.results, _best_axis(step)
        shape, dtype, operands = _squeezed(result.shape), result.dtype, {}
        if dtype == torch.bfloat16 and any(self.variables[value].dtype == torch.float32 for value in step.inputs):
            dtype = torch.float32
        tensors = {name: value for name, value in step.arguments.items() if isinstance(value, Value)}
        only = self.variables[step.inputs[0]] if len(tensors) == 1 and step.inputs[0].per_cell else None
        if only:  # any arrangement of its numbers will do
            shape, cells = only.shape, only.cells
        unexpanded = {name: self._before_expansion(value) for name, value in tensors.items()}
        if any(value.size == result.size for value in unexpanded.values()):  # then broadcasting does it
            tensors = unexpanded
        for name, value in tensors.items():
            pairs = zip(_padded(value.shape, len(result.shape)), result.shape, strict=True)
            own_shape = tuple(size for size, full in pairs if full != 1) if value.per_cell or value.shape else ()
            # Operands of mixed dtypes take a slow path, and a number with a cells' axis would promote otherwise.
            converts = dtype.is_floating_point and value.dtype.is_floating_point
            operand = self._get(value, cells, shape if only else own_shape, dtype if converts else value.dtype)
            if step.operator in operators.RANDOM:
                operands[name] = self.function.expanded(operand, shape, cells)
            else:
                operands[name] = self.function.broadcastable(operand, cells)
        if _is_square(step) and operands["self"].dtype == dtype:
            return self.function.variable("{0} * {0}".format(operands["self"].name), shape, dtype, cells)
        if step.operator == "div.Tensor" and len(operands) == 2 and dtype.is_floating_point:
            top, bottom = operands["self"], operands["other"]
            if top.dtype == bottom.dtype == dtype and math.prod(bottom.shape) < SMALL < math.prod(top.shape):
                return self.function.variable(f"Divide.apply({top.name}, {bottom.name})", shape, dtype, cells)
        variable = replace(self._call(step, cells, **operands)[0], shape=shape, dtype=dtype)
        uncertain = any(operand.dtype not in (dtype, torch.bool) for operand in operands.values())
        return self.function.method(variable, f"to({dtype})") if uncertain and dtype != torch.bool else variable

    def _product(self, step: Operation) -> Variable:
        """As (groups, rows, inner) times (groups, inner, columns)."""
        (left, right), (result,) = step.inputs, step.results
        groups, rows, inner = _padded(left.shape, 3)
        columns = right.shape[-1] if len(right.shape) > 1 else 1
        lead, cells, write = (groups,) * (groups != 1), _best_axis(step), self.function.variable
        dtype = torch.float32 if result.dtype == torch.bfloat16 else result.dtype
        if groups == 1 and not right.per_cell and (cells == "first" or rows == 1) and inner > 1:  # a linear layer
            dtype = result.dtype if min(inner, columns) > NARROW and cells == "first" else dtype
            a = self._get(left, cells, _squeezed((rows, inner)), dtype)
            b = self._get(right, cells, (inner, columns), dtype)
            expression = f"{a.name} @ {b.name}" if cells == "first" else f"{b.name}.T @ {a.name}"
            return write(expression, (*a.shape[:-1], columns), dtype, cells)
        if groups == columns == 1 and not left.per_cell:  # the same, written the other way round
            a, b = self._get(left, cells, (rows, inner), dtype), self._get(right, cells, (inner,), dtype)
            return write(
                f"{b.name} @ {a.name}.T" if cells == "first" else f"{a.name} @ {b.name}", (rows,), dtype, cells
            )
        if cells == "first" and min(rows, inner, columns) > 1:
            a = self._for_each_cell(left, cells, (*lead, rows, inner), dtype)
            b = self._for_each_cell(right, cells, (*lead, inner, columns), dtype)
            return write(f"{a.name}.contiguous() @ {b.name}.contiguous()", (*lead, rows, columns), dtype, cells)
        # Too thin for a matrix kernel.
        a = self.function.broadcastable(self._get(left, cells, (*lead, rows, inner, 1), dtype), cells)
        b = self.function.broadcastable(self._get(right, cells, (*lead, 1, inner, columns), dtype), cells)
        if inner == 1:
            return write(f"{a.name} * {b.name}", (*lead, rows, 1, columns), dtype, cells)
        axis = len(lead) + 1 + (cells == "first")
        return write(f"({a.name} * {b.name}).sum({axis}, dtype={dtype})", (*lead, rows, columns), dtype, cells)

    def _decomposition(self, step: Operation) -> Sequence[Variable]:
        """These take stacks of matrices. With equal ranks, none can mistake the cells' axis for a matrix's."""
        shapes = [value.shape for value in step.inputs]
        if step.operator == "_linalg_solve_ex.default" and (len(shapes[1]) == 1 or shapes[1] == shapes[0][:-1]):
            shapes[1] += (1,)  # vectors, as columns
        if step.operator != "linalg_householder_product.default":
            shapes = [_padded(shape, max(map(len, shapes))) for shape in shapes]
        names = [name for name, value in step.arguments.items() if isinstance(value, Value)]
        operands = [self._for_each_cell(v, "first", shape) for v, shape in zip(step.inputs, shapes, strict=True)]
        return self._in_known_shapes(self._call(step, "first", **dict(zip(names, operands, strict=True))))

    def _with_named_axes(self, step: Operation) -> tuple[Operation, list[int]]:
        """Its axes, from the front. A step that names none would take in the cells' axis, so it is flattened."""
        key = "dim" if "dim" in step.arguments else "dims"
        named, stacks = step.arguments[key], step.operator == "stack.default"
        if named in (None, []) or not (
            stacks or step.operator == "select_scatter.default" or all(v.shape for v in step.inputs)
        ):
            flat = {value: Value(value.example.flatten(), value.per_cell) for value in (*step.inputs, *step.results)}
            self.variables |= {flat[value]: self.variables[value] for value in step.inputs}
            named = [0] if isinstance(named, list) or (named is None and not step.operator.startswith("arg")) else 0
            arguments = substitute(step.arguments, Value, flat.__getitem__) | {key: named}
            step = Operation(step.operator, arguments, [flat[value] for value in step.results])
        rank = len(step.inputs[0].shape) + stacks
        return step, [axis % rank for axis in (named if isinstance(named, list) else [named])]

    def _sum_of_squares(self, step: Operation, axes: list[int]) -> Variable | None:
        """A Euclidean norm, or the sum or mean of a square, over a large tensor."""
        value, result = step.inputs[0], step.results[0]
        if value.size <= SMALL or not value.dtype == result.dtype == torch.float32:
            return None
        square = self.made_by.get(value)
        if step.operator == "linalg_vector_norm.default" and step.arguments["ord"] == 2:
            finish = ""
        elif step.operator in ("sum.dim_IntList", "mean.dim") and square and _is_square(square):
            finish = ".square()" + f" / {value.size // result.size}" * (step.operator == "mean.dim")
            value = square.inputs[0]
        else:
            return None
        x = self._get(value, "first", dtype=result.dtype)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
        expression = f"Norm.apply({x.name}, {[axis + 1 for axis in axes]}){finish}"
        return self.function.variable(expression, shape, result.dtype, "first")

    def _single_index(self, step: Operation, axis: int) -> Variable | None:
        """One entry of a short axis. An unbind that serves all its entries has a far cheaper gradient."""
        value, arguments, cells = step.inputs[0], step.arguments, _best_axis(step)
        if step.operator not in ("select.int", "slice.Tensor") or not 1 < (size := value.shape[axis]) <= SMALL:
            return None
        if step.operator == "select.int":
            taken = [arguments["index"]]
        else:
            taken = range(size)[arguments["start"] : arguments["end"] : arguments["step"]]
        if len(taken) != 1:
            return None
        source = self._get(value, cells, dtype=self.variables[value].dtype)
        names = self.function.assign(f"{source.name}.unbind({axis + (cells == 'first')})", size)
        return replace(source, name=names[taken[0]], shape=(*value.shape[:axis], *value.shape[axis + 1 :]))

    def _along_axes(self, step: Operation, axes: list[int]) -> Sequence[Variable]:
        short_softmax = step.operator in _SOFTMAXES and math.prod(step.inputs[0].shape[axes[0] :]) <= SMALL
        cells = "last" if short_softmax else _best_axis(step)
        # Axes of size 1 are left out where the rank does not change, so that neighbouring steps need no reshape.
        changes: dict[str, Any] = {}
        values = [*step.inputs, *step.results]
        if "keepdim" in step.arguments:
            values, changes = step.inputs, {"keepdim": True}
        ranks = {len(value.shape) for value in values}
        idle = {
            a for a in range(min(ranks)) if len(ranks) == 1 and a not in axes and all(v.shape[a] == 1 for v in values)
        }

        def compact(shape: Shape) -> Shape:
            return tuple(size for axis, size in enumerate(shape) if axis not in idle)

        shifted = [axis - sum(other < axis for other in idle) + (cells == "first") for axis in axes]
        key = "dim" if "dim" in step.arguments else "dims"
        changes[key] = shifted if isinstance(step.arguments[key], list) else shifted[0]
        arguments = substitute(step.arguments, Value, lambda v: self._for_each_cell(v, cells, compact(v.shape)))
        if isinstance(index := step.arguments.get("index"), Value):  # torch misreads an expanded int32 index
            changes["index"] = self._for_each_cell(index, cells, compact(index.shape), torch.int64)
        results = self._call(step, cells, **arguments | changes)
        if "keepdim" in changes:
            reduced = tuple(1 if axis in axes else size for axis, size in enumerate(step.inputs[0].shape))
            return [replace(result, shape=compact(reduced)) for result in results]
        return [replace(result, shape=compact(result.shape)) for result in results]

    def _vmapped(self, step: Operation) -> Sequence[Variable]:
        mapped = [value for value in dict.fromkeys(step.inputs) if value.per_cell] or step.inputs[:1]
        inner = {value: Code(f"a{i}") for i, value in enumerate(mapped)}
        arguments = substitute(step.arguments, Value, lambda value: inner.get(value) or self._get(value, None))
        function = f"lambda {', '.join(inner.values())}: {_expression(step.operator, arguments)}"
        given = ", ".join(self._for_each_cell(value, "first").name for value in mapped)
        expression = f"torch.vmap({function}, randomness='different')({given})"
        return self._in_known_shapes(self._results(step, "first", expression))

    def _in_known_shapes(self, results: Sequence[Variable]) -> list[Variable]:
        """Later rules count axes, so a result with one more or fewer than on one cell could expose the cells' axis."""
        return [self.function.method(result, f"reshape({sizes(result.shape, 'first')})") for result in results]

    def _call(self, step: Operation, cells: CellAxis, /, **changes: Any) -> Sequence[Variable]:
        arguments = substitute(step.arguments | changes, Value, lambda value: self._get(value, cells))
        return self._results(step, cells, _expression(step.operator, arguments))

    def _results(self, step: Operation, cells: CellAxis, expression: str) -> Sequence[Variable]:
        if len(step.results) == 1 and "List" in str(operators.allowed(step.operator)._schema.returns[0].type):
            expression += "[0]"
        names = self.function.assign(expression, len(step.results), random=step.operator in operators.RANDOM)
        return [Variable(name, v.shape, v.dtype, cells) for name, v in zip(names, step.results, strict=True)]

    def _get(
        self, value: Value, cells: CellAxis, shape: Shape | None = None, dtype: torch.dtype | None = None
    ) -> Variable:
        """By default in the value's own shape and dtype."""
        variable = self.function.cast(self.function.moved(self.variables[value], cells), dtype or value.dtype)
        return self.function.reshaped(variable, value.shape if shape is None else shape)

    def _for_each_cell(
        self, value: Value, cells: CellAxis, shape: Shape | None = None, dtype: torch.dtype | None = None
    ) -> Variable:
        variable = self._get(value, cells, shape, dtype)
        return self.function.expanded(variable, variable.shape, cells)

    def _before_expansion(self, value: Value) -> Value:
        step = self.made_by.get(value)
        return step.inputs[0] if step and step.operator == "expand.default" else value


def _expression(operator: str, arguments: dict[str, Any]) -> str:
    parts = []
    for slot in operators.allowed(operator)._schema.arguments:
        if slot.name == "device":
            parts.append("device=x.device")
        elif slot.name in arguments and not (slot.kwarg_only and _is_default(slot, arguments[slot.name])):
            parts.append(f"{slot.name}=" * slot.kwarg_only + literal(arguments[slot.name]))
    return f"aten.{operator}({', '.join(parts)})"


def _is_default(slot: Any, value: Any) -> bool:
    return slot.has_default_value() and value == slot.default_value


def _best_axis(step: Operation) -> CellAxis:
    return "last" if all(value.size <= SMALL for value in (*step.inputs, *step.results) if value.per_cell) else "first"


def _is_square(step: Operation) -> bool:
    arguments = step.arguments
    if step.operator == "mul.Tensor":
        return arguments["self"] is arguments["other"]
    return step.operator == "pow.Tensor_Scalar" and arguments["exponent"] == 2


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
