"""The source must compute what its graph does, since the graph is scored and the source is published."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....findings import Finding, Invalid
from ..guest.host import STREAMS
from .cells import jittered
from .explain import movement
from .harness import SCORING, CallSite, Harness, Mode, Observation
from .health import REFERENCE_SHAPE, Opened

# By whether the mode is bf16. There the graph rounds less often than the source, which can tip a hard router.
TOLERANCE = {False: 1e-3, True: 0.05}
EXCUSED_CELLS = {False: 0.02, True: 0.25}
EVAL_WITH_GRADIENTS = Mode(training=False, grad=True)  # compares gradients in fp32, whatever the run's precision

_FORWARD = (
    "The module must be the same function of one cell at every call and in every process. Draw random constants in "
    "`__init__`, from torch's own generator, and keep nothing that was computed from an input or a parameter."
)
_BACKWARD = (
    "The graph takes its gradient from the forward pass, and has no custom backward pass or hook. Write a surrogate "
    "gradient with `detach`, as in `soft + (hard - soft).detach()`."
)


def check_equivalence(harness: Harness, opened: list[Opened]) -> None:
    """At the first weights, and then with the noise that opens each module's gates."""
    for layer, noisy in enumerate(opened):
        harness.shake(layer, 0.0, 0)
        _check(harness, layer, SCORING, REFERENCE_SHAPE)
        harness.shake(layer, noisy.noise, noisy.seed)
        _check(harness, layer, harness.train_mode, (harness.training.batch, harness.training.length))
        _check(harness, layer, EVAL_WITH_GRADIENTS, REFERENCE_SHAPE)
        _check(harness, layer, SCORING, REFERENCE_SHAPE)


def _check(harness: Harness, layer: int, mode: Mode, shape: tuple[int, int]) -> None:
    """A difference must show twice, since a cell may sit on a router's boundary."""
    if (
        _difference(harness, layer, mode, shape) is not None
        and (found := _difference(harness, layer, mode, shape)) is not None
    ):
        raise Invalid(found)


def _difference(harness: Harness, layer: int, mode: Mode, shape: tuple[int, int]) -> Finding | None:
    site, cells = CallSite(layer, mode, harness.seed()), harness.cells(*shape)
    # A custom backward pass may clip or normalise, and so agree with the true gradient at some sizes only.
    scales = 10 ** harness.rng.uniform(-6, 6, (*shape, 1)).astype(np.float32)
    cells[:, :, STREAMS + 1 :] *= scales[..., None]
    source, graph = harness.run(site, cells), harness.run(replace(site, traced=True), cells)
    if source.draws != graph.draws:
        message = (
            f"Cells share their noise: the module drew {source.draws:,} random numbers at {site.describe(cells)}, but "
            f"{graph.draws:,} if each cell draws its own. Give every draw a B and a T axis, as `rand_like` does."
        )
        return Finding("noise", message, line=harness.line_of(r"rand|bernoulli|drop|sample|gumbel"))
    shaken: list[Observation] = []

    def differs(measure: Callable[[Observation], np.ndarray], excused: float) -> bool:
        """Beyond what a rounding error in the input does to the source itself."""
        excess = measure(graph) - TOLERANCE[mode.bf16]
        if np.mean(~(excess <= 0)) <= excused:
            return False
        shaken[:] = shaken or [harness.run(site, other) for other in jittered(harness, site, cells)]
        rounding = np.nan_to_num(np.max([measure(other) for other in shaken], axis=0))
        return np.mean(~(excess <= 4 * rounding)) > excused

    for name, values in source.signals.items():
        unit = scales if name == "input gradient" else 1
        if differs(lambda other: _movement(values / unit, other.signals[name] / unit), EXCUSED_CELLS[mode.bf16]):  # noqa: B023
            return _finding(harness, name, site.describe(cells))
    if mode.grad and differs(lambda other: _parameter_movement(source, other, mode), 0):
        return _finding(harness, "parameters' gradient", site.describe(cells))
    return None


def _movement(expected: np.ndarray, got: np.ndarray) -> np.ndarray:
    """A cell that overflows in the source has nothing to compare."""
    return np.where(np.isfinite(expected).all(2), movement(expected, got), 0)


def _parameter_movement(source: Observation, other: Observation, mode: Mode) -> np.ndarray:
    """Each parameter's error, relative to its own gradient and a share of the whole, below which lies only rounding."""
    expected, got = source.parameter_gradients, other.parameter_gradients
    if [values.shape for values in expected] != [values.shape for values in got]:
        return np.array([np.inf])
    sizes = np.array([0, *(np.linalg.norm(values.astype(float)) for values in expected)])
    errors = np.array([0, *(np.linalg.norm(a.astype(float) - b) for a, b in zip(expected, got, strict=True))])
    floor = (4 if mode.bf16 else 0.01) * np.linalg.norm(sizes) + 1e-12
    return errors / (sizes + floor) if np.isfinite(floor) else np.zeros(1)


def _finding(harness: Harness, signal: str, where: str) -> Finding:
    backward = signal.endswith("gradient")
    message = f"The source and its graph, traced on one cell, differ in the {signal} at {where}."
    line = harness.line_of(r"def backward|register_\w*hook") if backward else None
    return Finding("graph-mismatch", f"{message} {_BACKWARD if backward else _FORWARD}", line=line)
