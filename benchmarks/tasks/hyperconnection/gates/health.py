"""A module must be finite, let gradients through and use its branch, and must be so at the weights that are probed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....findings import Finding, Invalid
from ..guest.host import STREAMS
from .harness import TRAINING, CallSite, Harness, Mode, Observation

REFERENCE_SHAPE = (3, 7)  # sizes that no other axis has, so that a trace can tell which axis is which
NOISE_LEVELS = (0.3, 1.0)
FORGIVABLE = ("exception", "numerics")  # what odd weights or inputs can bring out of a valid module


@dataclass(frozen=True)
class Opened:
    """The noise on one module's parameters, and what the reference cells give with it."""

    noise: float
    seed: int
    readings: dict[CallSite, Observation]


def reference_cells(harness: Harness, scale: float = 1.0) -> np.ndarray:
    """Some come in pairs that differ in the branch's answer alone."""
    cells = harness.cells(*REFERENCE_SHAPE, scale)
    cells[:, 2:4, :STREAMS] = cells[:, 0:2, :STREAMS]
    return cells


def run_finite(harness: Harness, site: CallSite, cells: np.ndarray, look: bool = False) -> Observation:
    reading = harness.run(site, cells, look)
    for name, values in (*reading.signals.items(), *(("parameter gradient", g) for g in reading.parameter_gradients)):
        if not np.isfinite(values).all():
            message = (
                f"The {name} is NaN or infinite in {np.mean(~np.isfinite(values)):.0%} of its entries at "
                f"{site.describe(cells)}. Keep sqrt, log, division and atanh inside their domains, with an epsilon or "
                "a clamp. The streams start out identical, and sqrt has no finite gradient at 0."
            )
            raise Invalid(Finding("numerics", message, line=harness.trace("nan_line", site, cells)))
    return reading


def check_first_weights(harness: Harness, layer: int, mode: Mode, cells: np.ndarray) -> None:
    """Training starts here. The first module gets four copies of one embedding."""
    if layer == 0:
        cells = cells.copy()
        cells[1:, :, :STREAMS] = cells[1:, :, :1]
    run_finite(harness, CallSite(layer, mode, harness.seed()), cells)


def open_gates(harness: Harness, layer: int, modes: Sequence[Mode], cells: np.ndarray) -> Opened:
    """Add as much noise to the parameters as the module can bear in these modes.

    A leak behind a zero-initialised gate shows only then. Noise may also close a gate, or leave a function's domain.
    """
    level, seed = NOISE_LEVELS[layer % len(NOISE_LEVELS)], harness.seed()
    sites = [CallSite(layer, mode, harness.seed()) for mode in modes]
    errors: list[Invalid] = []
    for noise in (level, -level, level / 5, -level / 5, level / 25, -level / 25, level / 1000, 0.0):
        harness.shake(layer, noise, seed)
        try:
            return Opened(noise, seed, dict(zip(sites, _flowing(harness, sites, cells), strict=True)))
        except Invalid as error:
            if error.finding.check not in (*FORGIVABLE, "contract"):
                raise
            errors.append(error)
    # A closed gate can mask a breach of the contract without noise, and noise can cause any other fault.
    raise errors[0] if errors[0].finding.check == "contract" else errors[-1]


def _flowing(harness: Harness, sites: Sequence[CallSite], cells: np.ndarray) -> list[Observation]:
    readings = []
    for site in sites:
        reading = run_finite(harness, site, cells, look=site.mode == TRAINING and site.layer < 2)
        readings.append(reading)
        if fault := _flow_fault(reading):
            line = harness.line_of(r"\.detach\(|\.data\b|no_grad") if reading.blocked else None
            message = f"{fault} Seen at {site.describe(cells)}, also with noise on the parameters."
            raise Invalid(Finding("contract", message, line=line or harness.line_of(r"self\.branch\(")))
    return readings


def _flow_fault(reading: Observation) -> str | None:
    first, second = np.split(reading.signals["output"][:, :4], 2, axis=1)
    if (np.abs(first - second).max(2) <= 1e-5 * np.abs(first).max(2)).all():
        return "The output does not change with the branch's result. Write that result into the streams."
    if reading.blocked:
        return f"No gradient flows {reading.blocked}. Take `detach`, `.data` and `no_grad` off that path."
    return None
