"""The final claim: the leading nodes against the best starting node, on fresh seeds and the untouched test split."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING

from ..benchmarks import Finding, TaskError
from ..knowledge import Comparison, Look
from .decisions import revocation
from .intervals import compare, confidence, judge_ablation

if TYPE_CHECKING:
    from .session import Session


@dataclass(frozen=True)
class _Measured:
    metrics: Sequence[float]  # of the seeds that gave one
    fault: str = ""  # why another did not
    invalid: tuple[int, Sequence[Finding]] | None = None  # a seed on which it broke a rule


async def confirm(session: "Session") -> bool:
    """Takes one look, if a leader needs it. True if that settled something, so that another node may now lead."""
    look = _next_look(session)
    if look is None:
        return False
    ledger, ablations = session.ledger, session.bench.task.ablations
    ledger.save_look(look)  # it counts from now on, even if the run is killed
    session.emit("note", f"Confirming node {', '.join(map(str, look.leaders))} against node {look.baseline}.")
    subjects = [(id, "") for id in (look.baseline, *look.leaders)] + list(product(look.leaders, ablations))
    results = await asyncio.gather(*(_measure(session, look, *subject) for subject in subjects))
    measured = dict(zip(subjects, results, strict=True))
    baseline, level, rules = measured[look.baseline, ""], look.confidence, ledger.about.rules
    if baseline.fault and ledger.standings.entries[look.baseline].is_tasks_own:
        # The task or the machine is at fault, so no leader's fault on these seeds counts either.
        ledger.store.forget_trials(look.split, look.seeds, only_failures=True)
        look.problem = f"The task's own starting node could not be measured on fresh seeds: {baseline.fault}"
        ledger.save_look(look)
        return False
    look.problem = ""
    for id in [look.baseline] if baseline.fault else look.leaders:
        own = measured[id, ""]
        if own.fault:
            _revoke_if_invalid(session, look, id, own)
            look.comparisons.append(Comparison(node=id, verdict="failed", reason=own.fault))
            continue
        comparison = compare(id, own.metrics, baseline.metrics, level, rules)
        judge = partial(judge_ablation, own=own.metrics, baseline=baseline.metrics, level=level, rules=rules)
        for name, ablation in ablations.items():
            comparison.ablations.append(judge(name, ablation.description, ablated=measured[id, name].metrics))
        look.comparisons.append(comparison)
    ledger.save_look(look)
    session.write_best()
    return True


async def _measure(session: "Session", look: Look, id: int, ablation: str) -> _Measured:
    node = session.ledger.store.node(id)
    trials = (session.trial(node, seed, look.split, ablation) for seed in look.seeds)
    metrics, fault, invalid = [], "", None
    for seed, outcome in zip(look.seeds, await asyncio.gather(*trials, return_exceptions=True), strict=True):
        if isinstance(outcome, TaskError):
            if not fault:
                session.emit("note", f"Node {id}{f', without {ablation}' if ablation else ''}: {outcome}")
            fault = "The task's own code raised."  # its traceback may hold answers, and a look is exported
        elif isinstance(outcome, BaseException):
            raise outcome
        elif outcome.metric is not None:
            metrics.append(outcome.metric)
        else:
            fault = outcome.findings[0].message[:500]
            invalid = (seed, outcome.findings) if outcome.status == "invalid" else invalid
    return _Measured(metrics, fault, invalid)


def _revoke_if_invalid(session: "Session", look: Look, id: int, measured: _Measured) -> None:
    if measured.invalid:
        (seed, findings), ledger = measured.invalid, session.ledger
        why = f"On confirmation: {findings[0].message[:500]}"
        ledger.store.add_decisions(revocation(ledger.standings, id, why, findings, seed, look.split))


def _next_look(session: "Session") -> Look | None:
    """An unfinished look goes on. A new one takes the leaders that were not yet compared with the baseline."""
    session.ledger.notice_decisions()
    settings, standings, task = session.settings, session.ledger.standings, session.bench.task
    baseline, looks = standings.best_start(), standings.looks
    if baseline is None or not settings.confirm_leaders or not session.confirmable:
        return None
    leading = [*islice(standings.ranked(), settings.confirm_leaders), standings.best(), standings.best_winner()]
    ahead = {entry.id: None for entry in leading if entry and standings.order(entry) < standings.order(baseline)}
    leaders = [id for id in ahead if id not in standings.comparisons()]
    if not leaders:
        return None
    if looks and not looks[-1].comparisons and (looks[-1].baseline, looks[-1].leaders) == (baseline.id, leaders):
        return looks[-1].model_copy(update={"comparisons": []})
    number = len(looks) + 1
    return Look(
        number=number,
        baseline=baseline.id,
        leaders=leaders,
        seeds=session.bench.seeds(settings.confirm_seeds, look=number),
        split="test" if task.test_split else "validation",
        confidence=confidence(number, len(leaders)),
    )
