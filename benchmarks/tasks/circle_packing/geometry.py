"""Checks a packing in rational arithmetic. Each float counts as the exact number it is, so there is no tolerance."""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np

from ...findings import Finding, Invalid

_ADVICE = "The check is exact: shrink every radius a little, as in `radii * (1 - 1e-12)`, once the packing fits."


def sum_of_radii(centers: np.ndarray, radii: np.ndarray) -> float:
    """Raises `Invalid` unless the circles lie in the unit square and do not overlap. They may touch."""
    circles = [tuple(map(Fraction, circle)) for circle in np.column_stack([centers, radii]).tolist()]
    for index, (x, y, r) in enumerate(circles):
        if r < 0:
            raise Invalid(Finding("radius", f"Circle {index} has the negative radius {float(r):.3g}."))
        if (clearance := min(x, y, 1 - x, 1 - y)) < r:
            excess = float(min(r - clearance, 10**300))
            raise Invalid(Finding("outside", f"Circle {index} passes the square's edge by {excess:.3g}. {_ADVICE}"))
    for (i, (xi, yi, ri)), (j, (xj, yj, rj)) in combinations(enumerate(circles), 2):
        squared_distance = (xi - xj) ** 2 + (yi - yj) ** 2
        if (excess := (ri + rj) ** 2 - squared_distance) > 0:
            depth = float(excess / (ri + rj + Fraction(math.sqrt(squared_distance))))  # precise even when tiny
            raise Invalid(Finding("overlap", f"Circles {i} and {j} overlap by {depth:.3g}. {_ADVICE}"))
    return float(sum(r for _, _, r in circles))
