"""The statistics of confirmation: what paired scores on fresh seeds allow us to claim."""

import math
import sys
from collections.abc import Sequence
from statistics import fmean, mean, stdev

from ..knowledge import AblationResult, Comparison, Difference, Rules

FALSE_CLAIMS = 0.05  # the chance that a run ever confirms an improvement that is none
ROUNDING = 1e-6  # of the metric. A steady error in a float32's last digit would pass a t test
_SMALLEST_GAIN = 1e-14  # an error of this size in place of 0 is rounding too
_JITTER = 1e-4  # of the metric. A score that moves less, as with a small charge for time, is not moved by its seed
_NEGLIGIBLE_SHARE = 0.05  # of the whole gain, for what one part contributes


def confidence(look: int, compared: int) -> float:
    """Look k may spend 1/(k(k+1)) of the risk, which sums to 1 over all looks. Only one tail makes a claim."""
    return 1 - 2 * FALSE_CLAIMS / (look * (look + 1)) / compared


def is_steady(scores: Sequence[float]) -> bool:
    """Whether the seed changes next to nothing."""
    return math.isclose(min(scores), max(scores), rel_tol=_JITTER)


def paired(own: Sequence[float], other: Sequence[float], level: float, rules: Rules, margin: float = 0) -> Difference:
    """A paired t interval. To count as better or worse, all of it must lie beyond rounding and `margin`."""
    from scipy.special import stdtrit

    # A power of two scales exactly, and keeps the largest metrics from overflowing.
    unit = 2.0 ** (math.frexp(max(map(abs, [*own, *other])))[1] - 1)
    differences = [mine / unit - theirs / unit for mine, theirs in zip(own, other, strict=True)]
    centre, count = fmean(differences), len(differences)
    half_width = float(stdtrit(count - 1, (1 + level) / 2)) * stdev(differences) / math.sqrt(count)
    rounding = ROUNDING * fmean(abs(score / unit) for score in other)
    gain, needed = -rules.loss(centre), half_width + max(rounding, margin / unit)
    if gain < -needed:
        verdict = "worse"
    elif gain <= max(needed, _SMALLEST_GAIN / unit):
        verdict = "indistinguishable"
    elif is_steady(own) and is_steady(other):  # six copies of one measurement, which may have been lucky
        verdict = "untested"
    else:
        verdict = "improvement"
    difference, low, high = (_finite(unit * value) for value in (centre, centre - half_width, centre + half_width))
    return Difference(verdict=verdict, difference=difference, low=low, high=high)


def _finite(value: float) -> float:
    return max(-sys.float_info.max, min(value, sys.float_info.max))


def compare(node: int, own: Sequence[float], baseline: Sequence[float], level: float, rules: Rules) -> Comparison:
    return Comparison(node=node, **paired(own, baseline, level, rules).model_dump())


def judge_ablation(
    name: str,
    description: str,
    *,
    own: Sequence[float],
    ablated: Sequence[float],
    baseline: Sequence[float],
    level: float,
    rules: Rules,
) -> AblationResult:
    """Whether the gain of `own` over `baseline` needs what was taken away. `ablated` lacks the seeds that failed."""
    if len(ablated) < len(own):
        return AblationResult(name=name, description=description, verdict="failed")
    negligible = abs(_NEGLIGIBLE_SHARE * mean(own) - _NEGLIGIBLE_SHARE * mean(baseline))
    without, contribution = paired(ablated, baseline, level, rules), paired(own, ablated, level, rules, negligible)
    if without.verdict == "improvement":
        verdict = "not_needed"
    elif paired(own, baseline, level, rules).verdict == contribution.verdict == "improvement":
        verdict = "needed"
    else:
        verdict = "not_shown"
    return AblationResult(
        name=name, description=description, verdict=verdict, without=without, contribution=contribution
    )
