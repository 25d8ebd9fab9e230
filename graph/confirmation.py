"""The final claim: the leading nodes against the best starting node, on fresh seeds and the untouched test split."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING

from ..benchmarks import Finding, TaskError
from ..knowledge import Comparison, Confirmation
from .audit import check_job
from .decisions import revocation
from .intervals import compare, confidence, judge_ablation

if TYPE_CHECKING:
    from .launch import Launch


@dataclass
class _Measured:
    metrics: list[float] = field(default_factory=list)  # of the seeds that gave one
    fault: str = ""  # why another did not
    seed: int = 0  # that one
    breaches: Sequence[Finding] = ()  # if it broke a rule there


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
    baseline, level, rules = measured[look.baseline, ""], look.confidence, ledger.info.rules
    if problem := await _fault_of_the_task(
        session, look, {id: own for (id, part), own in measured.items() if not part}
    ):
        ledger.store.forget_trials(look.split, look.seeds, only_failures=True)  # they say nothing about any node
        look.problem = f"The task's own starting node could not be measured on fresh seeds: {problem}"
        ledger.save_look(look)
        return False
    look.problem = ""
    for id in [look.baseline] if baseline.fault else look.leaders:
        own = measured[id, ""]
        if own.fault:
            if own.breaches:
                why = f"On confirmation: {own.fault}"
                ledger.store.add_decisions(revocation(ledger.standings, id, why, own.breaches, own.seed, look.split))
            look.comparisons.append(Comparison(node=id, verdict="failed", reason=own.fault, revoked=bool(own.breaches)))
            continue
        comparison = compare(id, own.metrics, baseline.metrics, level, rules)
        judge = partial(judge_ablation, own=own.metrics, baseline=baseline.metrics, level=level, rules=rules)
        for name, ablation in ablations.items():
            comparison.ablations.append(judge(name, ablation.description, ablated=measured[id, name].metrics))
        look.comparisons.append(comparison)
    ledger.save_look(look)
    session.write_best()
    return True


async def _fault_of_the_task(session: "Session", look: Confirmation, measured: Mapping[int, _Measured]) -> str:
    """A node's failure counts only if the task's own program still gets through the same seed."""
    if measured[look.baseline].fault and session.ledger.standings.entries[look.baseline].is_tasks_own:
        return measured[look.baseline].fault
    for seed, fault in {own.seed: own.fault for own in measured.values() if own.fault}.items():
        try:
            await session.slots.run(check_job, session.bench, seed, look.split)
        except TaskError as error:
            session.emit("note", str(error))
            return fault
    return ""


async def _measure(session: "Session", look: Confirmation, id: int, ablation: str) -> _Measured:
    node, measured = session.ledger.store.node(id), _Measured()
    trials = (session.trial(node, seed, look.split, ablation) for seed in look.seeds)
    for seed, outcome in zip(look.seeds, await asyncio.gather(*trials, return_exceptions=True), strict=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, TaskError):
            raise outcome
        if not isinstance(outcome, TaskError) and outcome.metric is not None:
            measured.metrics.append(outcome.metric)
        elif measured.fault:
            continue
        elif isinstance(outcome, TaskError):
            session.emit("note", f"Node {id}{f', without {ablation}' if ablation else ''}: {outcome}")
            # Its traceback may hold answers, and a look is exported.
            measured.fault, measured.seed = "The task's own code raised.", seed
        else:
            measured.fault, measured.seed = outcome.findings[0].message[:500] or "It failed.", seed
            measured.breaches = outcome.findings if outcome.status == "invalid" else ()
    return measured


def _next_look(session: "Session") -> Confirmation | None:
    """An unfinished look goes on. A new one takes the leaders that were not yet compared with the baseline."""
    session.ledger.notice_decisions()
    settings, standings, task = session.settings, session.ledger.standings, session.bench.task
    baseline, looks = standings.best_start(), standings.looks
    if baseline is None or not settings.confirm_leaders or not session.confirmable:
        return None
    leading = [*islice(standings.contenders(), settings.confirm_leaders), standings.best(), standings.best_winner()]
    ahead = {entry.id: None for entry in leading if entry and standings.order(entry) < standings.order(baseline)}
    leaders = [id for id in ahead if id not in standings.comparisons()]
    if not leaders:
        return None
    if looks and not looks[-1].comparisons and (looks[-1].baseline, looks[-1].leaders) == (baseline.id, leaders):
        return looks[-1].model_copy(update={"comparisons": []})
    number = len(looks) + 1
    return Confirmation(
        number=number,
        baseline=baseline.id,
        leaders=leaders,
        seeds=session.bench.seeds(settings.confirm_seeds, look=number),
        split="test" if task.test_split else "validation",
        confidence=confidence(number, len(leaders)),
    )
