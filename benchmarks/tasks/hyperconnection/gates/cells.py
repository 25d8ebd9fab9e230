"""The central probe: a cell must give the same result wherever it stands, and whatever stands beside it.

A few cells are run once. They are then dealt at random into other shapes, among strangers, some of them huge. Any
mixing over time or the batch, and any use of the position, T or B, changes a result, forward or backward.
Dropout and noise would tie a result to its place, so the guest holds them still.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....findings import Invalid
from .explain import TOLERANCE, Mismatch, explain, movement
from .harness import CallSite, Harness, Observation
from .health import FORGIVABLE, run_finite

Shape = tuple[int, int]
STRANGER = -1


@dataclass(frozen=True)
class Deal:
    cells: np.ndarray
    origin: np.ndarray  # (B, T): each cell's flat index among the source's cells, or STRANGER
    reading: Observation


def check_cells(
    harness: Harness, site: CallSite, cells: np.ndarray, shapes: Sequence[Shape], known: Observation | None = None
) -> None:
    """`known` is the reading of `cells` at this site, if there is one already."""
    reading = known or run_finite(harness, site, cells)
    for shape in shapes:
        trials = (_mismatch(harness, site, cells, reading, _deal(harness, site, cells, shape)) for _ in range(3))
        # In bf16, rounding alone can tip a hard router now and then, so there a mismatch must come three times.
        if (found := next(trials)) and (not site.mode.bf16 or all(trials)):
            raise Invalid(explain(harness, found))


def _deal(harness: Harness, site: CallSite, source: np.ndarray, shape: Shape) -> Deal:
    """Huge strangers magnify a faint leak. A module that cannot bear them gets ordinary ones, then none."""
    origin = harness.rng.integers(len(_flat(source)), size=shape)
    strange = harness.rng.permutation(origin.size).reshape(shape) < origin.size // 8
    for scale in (1000.0, 1.0) if harness.rng.random() < 0.75 else (1.0,):
        cells = _flat(source)[origin]
        cells[strange] = harness.cells(1, int(strange.sum()), scale)[0]
        try:
            if (reading := harness.run(site, cells)).finite:
                return Deal(cells, np.where(strange, STRANGER, origin), reading)
        except Invalid as error:
            if error.finding.check not in FORGIVABLE:
                raise
    cells = _flat(source)[origin]
    return Deal(cells, origin, run_finite(harness, site, cells))


def _mismatch(
    harness: Harness, site: CallSite, source: np.ndarray, reading: Observation, deal: Deal
) -> Mismatch | None:
    """A cell's change counts only if it is well above what a rounding error in its own input causes.

    That excuses a router at a tie, and an ill-conditioned solve.
    """
    shaken: list[Observation] = []
    for name, values in reading.signals.items():
        expected = _flat(values)[deal.origin]
        moved = np.where(deal.origin == STRANGER, 0, movement(expected, deal.reading.signals[name]))
        if (moved <= TOLERANCE[site.mode.bf16]).all():
            continue
        shaken = shaken or [harness.run(site, cells) for cells in jittered(harness, site, source)]
        rounding = np.nan_to_num(np.max([movement(values, other.signals[name]) for other in shaken], axis=0))
        excess = moved - TOLERANCE[site.mode.bf16] - 4 * rounding.ravel()[deal.origin]
        if not (excess <= 0).all():
            largest = float(np.abs(expected - deal.reading.signals[name])[~(excess <= 0)].max())
            return Mismatch(site, name, source, deal.cells, excess, largest)
    return None


def jittered(harness: Harness, site: CallSite, cells: np.ndarray) -> list[np.ndarray]:
    """In opposite pairs, so that a cell on a boundary crosses it."""
    size = 4e-3 if site.mode.bf16 else 3e-6
    errors = size * harness.rng.standard_normal((2, *cells.shape), np.float32)
    return [cells * (1 + sign * error) for error in errors for sign in (1, -1)]


def _flat(cells: np.ndarray) -> np.ndarray:
    return cells.reshape(-1, *cells.shape[2:])
