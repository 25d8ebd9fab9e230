"""Packing programs composed from the pieces in `parts.py`, and the starting nodes."""

from ...programs import Atoms, Axis, Program, Recipe, function_atom, function_sources, knob, summary
from . import parts

BASIN_HOPPING = "doi:10.1021/jp970984n"
MECHANISMS = [
    Axis(
        "layout", [function_atom(f) for f in (parts.grid, parts.staggered, parts.rings, parts.spiral, parts.scattered)]
    ),
    Axis("relax", [function_atom(f) for f in (parts.unmoved, parts.penalty, parts.multipliers)]),
    Axis(
        "move", [function_atom(parts.restart), function_atom(parts.hop, BASIN_HOPPING), function_atom(parts.relocate)]
    ),
]
KNOBS = [knob("rounds", "It runs {} rounds.", 4, 10, 20), knob("seed", "Its random seed is {}.", *range(8))]

_PROGRAM = """\
import numpy as np
from numpy import ndarray
from numpy.random import Generator

N = {count}


{functions}

def construct_packing():
    rng = np.random.default_rng({seed})
    first = np.column_stack([{layout}(rng), np.full(N, 0.04)])
    best = fitted({relax}(first))
    for _ in range({rounds}):
        trial = fitted({relax}({move}(best, first, rng)))
        if trial[:, 2].sum() > best[:, 2].sum():
            best = trial
    return best[:, :2], best[:, 2]
"""


def compose(recipe: Recipe) -> Program:
    names = [recipe[axis.name] for axis in MECHANISMS]
    return Program(
        "-".join(names),
        _PROGRAM.format(count=parts.N, functions=function_sources(parts, ["fitted", *names]), **recipe),
        summary([*MECHANISMS, *KNOBS], recipe),
        "A local search: perturb, relax, make feasible, and keep the packing with the largest sum of radii.",
        dict(recipe),
    )


ATOMS = Atoms([*MECHANISMS, *KNOBS], compose)
_FIRST = {axis.name: axis.atoms[0].name for axis in ATOMS.axes}
STARTS = [compose(_FIRST), compose(_FIRST | {"layout": "rings", "relax": "penalty"})]
