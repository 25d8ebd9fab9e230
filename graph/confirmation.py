"""The final claim: leading winners against the best starting node, on fresh seeds and the untouched test split."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from ..benchmarks import TaskError
from ..knowledge import AblationResult, Comparison, Difference, Look, Rules
from .decisions import revoke_on_findings

if TYPE_CHECKING:
    from .session import Session

FALSE_CLAIMS = 0.05  # the chance that a run ever confirms an improvement that is none
# What a part contributes counts only beyond these shares of the metric, and of the whole gain.
_ROUNDING, _NEGLIGIBLE_SHARE = 1e-6, 0.05


def confidence(look: int, compared: int) -> float:
    """Look k may spend 1/(k(k+1)) of the risk, which sums to 1 over all looks. Only one tail makes a claim."""
    return 1 - 2 * FALSE_CLAIMS / (look * (look + 1)) / compared


def paired(own: Sequence[float], other: Sequence[float], level: float, rules: Rules, margin: float = 0) -> Difference:
    """A paired t interval. To count as better or worse, all of it must lie more than `margin` from zero."""
    from scipy.special import stdtrit

    differences = [mine - theirs for mine, theirs in zip(own, other, strict=True)]
    mean, count = fmean(differences), len(differences)
    half_width = float(stdtrit(count - 1, (1 + level) / 2)) * stdev(differences) / math.sqrt(count)
    gain, needed = -rules.loss(mean), half_width + margin
    verdict = "improvement" if gain > needed else "worse" if gain < -needed else "indistinguishable"
    return Difference(verdict=verdict, difference=mean, low=mean - half_width, high=mean + half_width)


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
    # A program that equals its ablation still differs from it by rounding, and a steady 1e-7 would pass a t test.
    negligible = max(_ROUNDING * abs(fmean(own)), _NEGLIGIBLE_SHARE * abs(fmean(own) - fmean(baseline)))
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


async def confirm(session: "Session") -> None:
    look = _next_look(session)
    if look is None or look.comparisons:
        return
    store = session.ledger.store
    store.save_look(look)  # it counts from now on, even if the run is killed
    session.emit("note", f"Confirming node {', '.join(map(str, look.leaders))} against node {look.baseline}.")
    ablations, level, rules = session.bench.task.ablations, look.confidence, session.ledger.about.rules
    subjects = [(id, "") for id in (look.baseline, *look.leaders)] + list(product(look.leaders, ablations))
    measured = await asyncio.gather(*(_metrics(session, look, *subject) for subject in subjects))
    metrics = dict(zip(subjects, measured, strict=True))
    baseline = metrics[look.baseline, ""]
    for id in look.leaders:
        own = metrics[id, ""]
        if not len(own) == len(baseline) == len(look.seeds):
            look.comparisons.append(Comparison(node=id, verdict="failed"))
            continue
        comparison = compare(id, own, baseline, level, rules)
        judge = partial(judge_ablation, own=own, baseline=baseline, level=level, rules=rules)
        for name, ablation in ablations.items():
            comparison.ablations.append(judge(name, ablation.description, ablated=metrics[id, name]))
        look.comparisons.append(comparison)
    store.save_look(look)


async def _metrics(session: "Session", look: Look, id: int, ablation: str) -> list[float]:
    """Those of the look's seeds that gave one. An ablated node is another program, so its faults are not the node's."""
    store = session.ledger.store
    node = store.node(id)
    trials = (session.trial(node, seed, look.split, ablation) for seed in look.seeds)
    try:
        outcomes = await asyncio.gather(*trials)
    except TaskError as error:
        if not ablation:
            raise
        session.emit("note", f"Node {id}, without {ablation}: {error}")
        return []
    if not ablation and (invalid := next((outcome for outcome in outcomes if outcome.status == "invalid"), None)):
        revoke_on_findings(store, id, invalid.findings, "On confirmation")
    return [outcome.metric for outcome in outcomes if outcome.metric is not None]


def _next_look(session: "Session") -> Look | None:
    """None if there is nothing to compare. The last look stands while its nodes still lead."""
    session.ledger.notice_decisions()
    settings, standings, task = session.settings, session.ledger.standings, session.bench.task
    baseline = standings.best_start()
    if baseline is None or not (task.test_split or session.ledger.about.seeds > 1):
        return None
    ahead = [
        e.id for e in standings.winners(settings.confirm_leaders) if standings.order(e) < standings.order(baseline)
    ]
    looks = session.ledger.store.looks()
    if looks and looks[-1].baseline == baseline.id and set(ahead) <= set(looks[-1].leaders):
        return looks[-1]
    if not ahead:
        return None
    number = len(looks) + 1
    return Look(
        number=number,
        baseline=baseline.id,
        leaders=ahead,
        seeds=session.bench.seeds(settings.confirm_seeds, look=number),
        split="test" if task.test_split else "validation",
        confidence=confidence(number, len(ahead)),
    )
