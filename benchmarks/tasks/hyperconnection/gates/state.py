"""Nothing may carry over from one call to the next. Lazy constants may appear, and scratch attributes be rewritten."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....findings import Finding, Invalid
from .cells import check_cells
from .explain import TOLERANCE, movement
from .harness import CallSite, Harness, Observation, malformed

_HINT = (
    "Keep no counter, cache of activations or running statistic: a result depends on the input and parameters alone."
)


def check_state(harness: Harness, first: Mapping[CallSite, Observation], cells: np.ndarray) -> None:
    """After other inputs, `cells` must give their `first` readings again, and leave the same attributes."""
    after_first = _checksums(harness)
    for site in first:
        harness.run(site, _other_cells(cells))
    between = _checksums(harness)
    again = [harness.run(site, cells) for site in first]
    after_again = _checksums(harness)
    changed = [
        *_changed(after_first["own"], after_again["own"]),
        *_changed(after_first["shared"], between["shared"]),  # a global would reach the other layers
        *_changed(after_first["shared"], after_again["shared"]),
    ]
    suspects = changed or _changed(after_first["own"], between["own"])
    for (site, before), after in zip(first.items(), again, strict=True):
        _check_same(harness, site, cells, before, after, suspects)
        if changed and site.layer == 0:  # a leak beside the state, as in batch norm, is the graver news
            check_cells(harness, site, cells, [(2, 9)], after)
    if changed:
        message = f"The module carries state: its calls keep changing {_listed(changed)}. {_HINT}"
        raise Invalid(Finding("state", message, line=_line(harness, changed)))


def _other_cells(cells: np.ndarray) -> np.ndarray:
    """The same shape, other statistics, and only cells that the module is known to bear."""
    return np.roll(cells[[1] * len(cells)], 1, axis=1)


def _checksums(harness: Harness) -> dict[str, dict[str, Any]]:
    match harness.ask("Inspecting the module's attributes", "state"):
        case {"own": dict(own), "shared": dict(shared)} if all(
            type(value) is int for value in (*own.values(), *shared.values())
        ):
            return {"own": own, "shared": shared}
    raise malformed()


def _check_same(
    harness: Harness, site: CallSite, cells: np.ndarray, first: Observation, second: Observation, changed: list[str]
) -> None:
    for name, values in first.signals.items():
        # Both calls have one shape, so there is no rounding to allow for in bf16.
        if not (movement(values, second.signals[name]) <= TOLERANCE[False]).all():
            change = float(np.nan_to_num(np.abs(second.signals[name] - values)).max())
            cause = f" It changes {_listed(changed)}." if changed else ""
            message = (
                f"The module carries state: the same input and random seed gave another {name}, {change:.3g} apart, "
                f"after a call on other data, at {site.describe(cells)}.{cause} {_HINT}"
            )
            raise Invalid(Finding("state", message, max_abs_diff=change, line=_line(harness, changed)))


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return sorted({str(path)[:100] for path, _ in before.items() ^ after.items()})


def _listed(paths: list[str]) -> str:
    return ", ".join(f"`{path}`" for path in list(dict.fromkeys(paths))[:3])


def _line(harness: Harness, paths: list[str]) -> int | None:
    """Where the first of them is last assigned, or else last named."""
    names = re.findall(r"[^\W\d]\w*", paths[0].rpartition(": self.")[2]) if paths else []
    if not names:
        return None
    return harness.line_of(rf"\b{names[0]}\b([^=]*[^=!<>]=[^=]|\.\w+_\(|\.append\()") or harness.line_of(
        rf"\b{names[0]}\b"
    )
