"""A Python function under construction, with one variable for each tensor.

Only allowed operators' names, numbers and our own variables reach its source.
"""

import math
import re
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

import torch

Shape = tuple[int, ...]
CellAxis = Literal["first", "last"] | None  # None for a tensor that all cells share


@dataclass(frozen=True)
class Variable:
    name: str
    shape: Shape  # without the cells' axis
    dtype: torch.dtype
    cells: CellAxis


class Code(str):
    """Text that goes into the function as it is."""


class Function:
    def __init__(self) -> None:
        self._lines: list[tuple[list[str], str]] = []  # the names assigned, and the expression
        self._known: dict[str, list[str]] = {}
        self._numbers = count()

    def assign(self, expression: str, results: int = 1, random: bool = False) -> list[str]:
        """The names of its results. An expression that was written before is not computed again."""
        if random or expression not in self._known:
            self._known[expression] = [f"v{next(self._numbers)}" for _ in range(results)]
            self._lines.append((self._known[expression], expression))
        return self._known[expression]

    def variable(self, expression: str, shape: Shape, dtype: torch.dtype, cells: CellAxis) -> Variable:
        return Variable(self.assign(expression)[0], shape, dtype, cells)

    def method(self, source: Variable, call: str, **changes: Any) -> Variable:
        return replace(source, name=self.assign(f"{source.name}.{call}")[0], **changes)

    def reshaped(self, source: Variable, shape: Shape) -> Variable:
        if source.shape == shape:
            return source
        return self.method(source, f"reshape({sizes(shape, source.cells)})", shape=shape)

    def cast(self, source: Variable, dtype: torch.dtype) -> Variable:
        return source if source.dtype == dtype else self.method(source, f"to({dtype})", dtype=dtype)

    def moved(self, source: Variable, cells: CellAxis) -> Variable:
        """With its cells' axis there. A shared tensor stays as it is."""
        if source.cells in (None, cells):
            return source
        if math.prod(source.shape) == 1:
            return self.method(source, f"reshape({sizes(source.shape, cells)})", cells=cells)
        axes = "0, -1" if cells == "last" else "-1, 0"
        return self.method(source, f"movedim({axes}).contiguous()", cells=cells)

    def broadcastable(self, source: Variable, cells: CellAxis) -> Variable:
        """A shared tensor, ready to meet those that have their cells' axis there."""
        shared_and_last = source.cells is None and cells == "last" and source.shape
        return self.method(source, "unsqueeze(-1)") if shared_and_last else source

    def expanded(self, source: Variable, shape: Shape, cells: CellAxis) -> Variable:
        """Broadcast to this shape. A shared tensor is given a cells' axis, unless `cells` is None."""
        if (source.shape, source.cells) == (shape, cells):
            return source
        return self.method(
            self.broadcastable(source, cells), f"expand({sizes(shape, cells)})", shape=shape, cells=cells
        )

    def body(self, output: Variable) -> str:
        """Without the lines that the output does not need."""
        needed, kept = {output.name}, [f"return {output.name}"]
        for names, expression in reversed(self._lines):
            if needed.intersection(names):
                needed.update(re.findall(r"\bv\d+\b", expression))
                kept.append(f"{', '.join(names)} = {expression}")
        numbers: dict[str, str] = {}
        text = "".join(f"    {line}\n" for line in ["n = len(x)", *reversed(kept)])
        return re.sub(r"\bv\d+\b", lambda name: numbers.setdefault(name[0], f"v{len(numbers)}"), text)


def sizes(shape: Shape, cells: CellAxis) -> Code:
    parts = [*["n"] * (cells == "first"), *map(str, shape), *["n"] * (cells == "last")]
    return Code(f"[{', '.join(parts)}]")


def literal(value: Any) -> str:
    if isinstance(value, Variable):
        return value.name
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return value if isinstance(value, Code) else repr(value)
