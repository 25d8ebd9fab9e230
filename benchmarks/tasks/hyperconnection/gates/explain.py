"""Turns a mismatch into a finding that teaches: which invariance broke, a dependency map, and the line.

This costs many calls, so it runs only after a failure. The verdict never depends on it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....findings import Finding, Invalid
from ....probes import window
from ..guest.host import STREAMS
from .harness import CallSite, Harness
from .health import FORGIVABLE, REFERENCE_SHAPE

TOLERANCE = {False: 1e-5, True: 2e-2}  # of a cell's largest entry, by whether the mode is bf16
BATCH, TIME = 0, 1

_UNPACK = (
    'Unpack with rearrange(residuals, "(b s) t d -> b t s d", s=4) and pack with the reverse, never with a view or '
    "reshape that merely fits."
)
_LESSONS = {
    "future-leak": (
        "Leak from the future: changing only the positions after {edge} moved the {signal} at earlier positions",
        "The model can read the tokens that it must predict. Reduce, normalise, roll and select "
        "over streams or features only, never over T; mind default axes, such as F.normalize's dim=1.",
    ),
    "batch-leak": (
        "Leak across the batch: changing only the other samples moved the {signal} of sample {edge}",
        "Take no statistics over B.",
    ),
    "time-mixing": (
        "Mixing over time: changing only the positions before {edge} moved the {signal} at later positions",
        "Even causal mixing is the branch's job: compute each position from its own four streams alone.",
    ),
}


@dataclass(frozen=True)
class Mismatch:
    site: CallSite
    signal: str
    source: np.ndarray  # the cells as first run
    cells: np.ndarray  # as dealt
    excess: np.ndarray  # (B, T): above 0 where a dealt cell's result differs
    largest: float


def movement(expected: np.ndarray, got: np.ndarray) -> np.ndarray:
    """For each cell, the largest change as a fraction of its largest entry."""
    return np.abs(got - expected).max(2) / (np.abs(expected).max(2) + 1e-6)


def explain(harness: Harness, found: Mismatch) -> Finding:
    worst = np.unravel_index(np.argsort(-found.excess, axis=None)[:3], found.excess.shape)
    small = found.source.shape[:2] == REFERENCE_SHAPE
    arrangements = [(found.source, [range(size) for size in REFERENCE_SHAPE])] if small else []
    for cells, suspects in [*arrangements, (found.cells, [[*axis.tolist(), 0] for axis in worst])]:
        try:
            if (finding := _Inquiry(harness, found, cells).leak(*suspects)) is not None:
                return finding
        except Invalid as error:
            if error.finding.check not in FORGIVABLE:
                break
    return _place_dependence(harness, found)


class _Inquiry:
    """Changes one part of an input at a time, in place, and sees what else moves."""

    def __init__(self, harness: Harness, found: Mismatch, cells: np.ndarray) -> None:
        self.harness, self.site, self.signal, self.cells = harness, found.site, found.signal, cells
        self.base = self._read(cells)
        self.others = harness.cells(*cells.shape[:2])

    def leak(self, samples: list[int] | range, positions: list[int] | range) -> Finding | None:
        for scale in (1, 100):  # the second for a faint leak
            self.others *= np.float32(scale)
            for check, axis, edge, kept in self._questions(samples, positions):
                got = self._read(self._changed(axis, ~kept))
                moved = movement(self.base, got).swapaxes(0, axis)[kept]
                if (moved > TOLERANCE[self.site.mode.bf16]).any():
                    largest = float(np.nanmax(np.abs(got - self.base).swapaxes(0, axis)[kept]))
                    return self._finding(check, axis, edge, kept, largest)
        return None

    def _questions(
        self, samples: list[int] | range, positions: list[int] | range
    ) -> Iterator[tuple[str, int, int, np.ndarray]]:
        """The gravest first: (check, axis, edge, the indices to keep)."""
        batch, time = (np.arange(size) for size in self.cells.shape[:2])
        yield from (("future-leak", TIME, t, time <= t) for t in positions if t < time[-1])
        yield from (("batch-leak", BATCH, b, batch == b) for b in samples if len(batch) > 1)
        yield from (("time-mixing", TIME, t, time >= t) for t in positions if t > 0)

    def _finding(self, check: str, axis: int, edge: int, kept: np.ndarray, largest: float) -> Finding:
        unit, shown = ("sample", "position")[axis], window(len(kept), edge)
        readings = (self._read(self._changed(axis, np.arange(len(kept)) == index)) for index in shown)
        columns = [np.abs(got - self.base).max((1 - axis, 2))[shown] for got in readings]
        variants = [self.cells, self._changed(axis, ~kept), self._changed(axis, kept)]
        what, hint = _LESSONS[check]
        masks = [kept, kept.repeat(STREAMS)] if axis == BATCH else [kept]  # samples also lie on the packed axis
        line = self.harness.trace("mixing_line", self.site, variants, [mask.tolist() for mask in masks])
        if not line or re.search(
            r"view|reshape|rearrange|flatten|chunk|repeat", self.harness.process.code.split("\n")[line - 1]
        ):
            hint += f" {_UNPACK}"
        if self.signal == "input gradient":
            hint = "The forward pass is clean, but the backward pass must also treat each cell alone."
        message = (
            f"{what.format(edge=edge, signal=self.signal)} by up to {largest:.3g}, at "
            f"{self.site.describe(self.cells)}. {hint} The map shows {unit}s {shown[0]} to {shown[-1]}."
        )
        return Finding(check, message, False, largest, line, dependency_map=_as_map(columns), map_axis=unit)

    def _changed(self, axis: int, which: np.ndarray) -> np.ndarray:
        return np.where(np.expand_dims(which, (1 - axis, 2, 3)), self.others, self.cells)

    def _read(self, cells: np.ndarray) -> np.ndarray:
        return self.harness.run(self.site, cells).signals[self.signal]


def _place_dependence(harness: Harness, found: Mismatch) -> Finding:
    """No cell reads another, so the result depends on where the cell stands, or on the shape."""
    batch, length = found.source.shape[:2]
    alike = np.ascontiguousarray(np.broadcast_to(found.source[:1, :1], found.source.shape))
    message = (
        f"Cells are not treated alike: the {found.signal} of one cell moved by up to {found.largest:.3g} when it went "
        f"from a batch of B={batch}, T={length} to another place at {found.site.describe(found.cells)}. Use neither "
        "the position's or sample's index, nor T or B."
    )
    line = harness.trace("variation_line", found.site, alike, length) or harness.trace(
        "variation_line", found.site, alike, batch
    )
    return Finding("time-mixing", message, max_abs_diff=found.largest, line=line)


def _as_map(columns: list[np.ndarray]) -> list[list[float]]:
    return [[float(f"{value:.3g}") for value in row] for row in np.nan_to_num(np.stack(columns, axis=1))]
