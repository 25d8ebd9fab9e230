"""The circle-packing task."""

from collections.abc import Sequence
from pathlib import Path

from ...answers import as_array, describe
from ...candidate import Candidate
from ...findings import Finding, Invalid
from ...loading import task_literature
from ...task import Score, Task
from .atoms import ATOMS, STARTS
from .geometry import sum_of_radii
from .parts import N

BEST_KNOWN = 2.635983085  # 2.6359830849..., rounded up


def score(candidate: Candidate) -> Score:
    answer = candidate.call("construct_packing")
    # Programs written for other frameworks return their own sum as a third value. It is never read.
    if not (isinstance(answer, list) and len(answer) in (2, 3)):
        raise Invalid(Finding("answer", f"construct_packing() must return (centers, radii), not {describe(answer)}."))
    centers, radii = as_array(answer[0], (N, 2), "`centers`"), as_array(answer[1], (N,), "`radii`")
    total = sum_of_radii(centers, radii)
    # In full, so that a lucky random search leaves a packing that anyone can check.
    circles = [(x, y, r) for (x, y), r in zip(centers.tolist(), radii.tolist(), strict=True)]
    return Score(total, f"The circles, as (x, y, radius): {circles}")


def implausible(total: float, starting: Sequence[float]) -> str | None:
    return f"A sum of {total:.10f} would beat the best known, {BEST_KNOWN}." if total > BEST_KNOWN else None


def task(options: object) -> Task:
    return Task(
        name="circle-packing",
        preamble=Path(__file__).with_name("preamble.md").read_text(encoding="utf-8"),
        starts=STARTS,
        metric="sum_of_radii",
        direction="max",
        score=score,
        implausible=implausible,
        atoms=ATOMS,
        needs_originality=False,
        literature=task_literature("circle-packing"),
    )
