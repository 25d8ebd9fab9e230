"""What a module may store and compute. Both are counted on its graph, so no verdict depends on a clock."""

import math
from collections.abc import Sequence

from torch import Tensor

from . import operators

NUMBERS_PER_DIM = 160
FREE_NUMBERS = 1024  # for tables that do not grow with `dim`, such as the 24 permutation matrices
MAX_STEPS = 2000
COST_PER_DIM, FREE_COST = 200, 8000
# The unit of cost is one number that an operator produces or reduces, for one cell.
MULTIPLY_ADDS_A_UNIT = 4
OPERATOR_COST = 24  # for starting one at all, whatever its size
DECOMPOSITION_COST = 16  # times n cubed: they run one small matrix at a time
SHARING_CELLS = 256  # what depends on the parameters alone is computed once for a whole batch


class Refusal(Exception):
    def __init__(self, check: str, message: str) -> None:
        super().__init__(message)
        self.check = check
        self.line: int | None = None


def stored_limit(dim: int) -> int:
    return NUMBERS_PER_DIM * dim + FREE_NUMBERS


def cost_limit(dim: int) -> int:
    return COST_PER_DIM * dim + FREE_COST


def check_stored(tensors: Sequence[Tensor], literals: int, dim: int) -> None:
    """A 64-bit or complex element counts as the 32-bit numbers that it could hold."""
    count = literals + sum(tensor.numel() * max(1, tensor.element_size() // 4) for tensor in tensors)
    if count > stored_limit(dim):
        raise Refusal(
            "budget",
            f"The module holds {count:,} numbers in its parameters and constants, and the budget is "
            f"{stored_limit(dim):,}. Use narrower projections.",
        )


def check_length(steps: int) -> None:
    if steps > MAX_STEPS:
        raise Refusal(
            "budget",
            f"The module's graph has {steps:,} operators, and the budget is {MAX_STEPS:,}. "
            "Use fewer iterations or a closed form, and no Python loop over features.",
        )


class Meter:
    """Adds up a graph's cost. That bounds its memory too, since every number that it makes is paid for."""

    def __init__(self, dim: int) -> None:
        self.limit = cost_limit(dim) * MULTIPLY_ADDS_A_UNIT  # no product could afford a larger tensor
        self.cost = 0.0
        self._dim = dim

    def add(self, operator: str, inputs: Sequence[Tensor], results: Sequence[Tensor], per_cell: bool) -> None:
        if work := _cost(operator, inputs, results):
            self.cost += OPERATOR_COST + work / (1 if per_cell else SHARING_CELLS)
        if self.cost > cost_limit(self._dim) or any(_size(result) > self.limit for result in results):
            raise Refusal(
                "budget",
                f"By this line, the module's compute has passed its budget of {cost_limit(self._dim):,} units a cell. "
                f"A unit is one number produced, or {MULTIPLY_ADDS_A_UNIT} multiply-adds, and each operator adds "
                f"{OPERATOR_COST}. "
                "Use fewer passes over the streams, fewer iterations and smaller products.",
            )


def _cost(operator: str, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> float:
    if operator in ("reshape.default", "detach.default"):
        return 0
    if operator in ("permute.default", "expand.default") and _long_axes(inputs[0]) == _long_axes(results[0]):
        return 0  # it moves nothing. Any other view is paid for in full: a copy follows it, forward or backward
    made = sum(map(_size, results))
    if operator in operators.PRODUCTS:
        return made + made * inputs[0].shape[-1] / MULTIPLY_ADDS_A_UNIT
    if operator == "convolution.default":  # an upper bound, for a transposed one too
        return made + max(made, _size(inputs[0])) * _size(inputs[1][0])
    if operator in operators.DECOMPOSITIONS:
        return DECOMPOSITION_COST * max(made, *map(_size, inputs)) * max(inputs[0].shape[-2:])
    return max([made, *map(_size, inputs)])


def _long_axes(tensor: Tensor) -> list[tuple[int, int]]:
    return [(size, stride) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1]


def _size(tensor: Tensor) -> int:
    """An empty axis counts as one, since a loop over the others still takes time."""
    return math.prod(size or 1 for size in tensor.shape)
