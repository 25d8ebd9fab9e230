"""The final claim: the leading nodes against the best starting node, on fresh seeds and the untouched test split."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from statistics import mean

from ..benchmarks import Finding, TaskError
from ..knowledge import Comparison, Confirmation, Ledger
from .decisions import THE_SEARCHS_OWN, revocation
from .intervals import compare, confidence, judge_ablation
from .jobs import BrokenTask, Jobs, seeds_of
from .progress import Progress
from .settings import Settings
from .trials import Trials


@dataclass
class _Measured:
    metrics: list[float] = field(default_factory=list)  # of the seeds that gave one
    fault: str = ""  # why another did not
    seed: int = 0  # that one
    task_broke: bool = False  # the task's own program failed there too
    breaches: Sequence[Finding] = ()  # if it broke a rule there


class Confirmer:
    """Each use of the test split is a look, as in sequential testing, and spends some of the run's risk.

    At look k with m nodes, each interval has the level 1 - 0.1 / (k (k + 1) m). A node is compared with a baseline
    once, and a launch takes up to three looks. Gains are ranked only on the same seeds, so when a later look finds
    one, the best node so far is measured on its seeds too. A failure counts only if the task's own start gets
    through that seed.

    A starting node's search score may be overfitted too. So before a gain is claimed, the other starting nodes are
    measured on the same seeds, and the one that does best there is the baseline from then on.

    A gain must exceed a millionth of the metric. It is `untested` if the seeds agree to 1 part in 10,000.
    An ablated part helps measurably if its whole interval lies further from zero than 5% of the gain.
    """

    def __init__(self, ledger: Ledger, jobs: Jobs, trials: Trials, progress: Progress, settings: Settings) -> None:
        self._ledger, self._jobs, self._trials, self._progress = ledger, jobs, trials, progress
        self._task, self._settings = jobs.task, settings

    async def look(self) -> bool:
        """Takes one look, if a leader needs it. True if that settled something, so that another node may now lead."""
        await self._rematch()  # a kill or a revocation may have left one open
        if (look := self._next_look()) is None:
            return False
        self._ledger.save_look(look)  # it counts from now on, even if the run is killed
        self._progress.note(f"Confirming node {', '.join(map(str, look.leaders))} against node {look.baseline}.")
        subjects = [(id, "") for id in (look.baseline, *look.leaders)] + [*product(look.leaders, self._task.ablations)]
        measured = await self._measure_all(look, subjects)
        look.starts = [entry.id for entry in self._ledger.standings.starts() if entry.sound]
        rivals = self._rivals(look, measured)
        measured |= await self._measure_all(look, [(id, "") for id in rivals if id != look.baseline])
        if fault := await self._fault_of_the_task(look, {id: own for (id, part), own in measured.items() if not part}):
            self._ledger.store.forget_trials(look.split, look.seeds, only_failures=True)  # they say nothing of a node
            look.problem = f"The task's own starting node could not be measured on fresh seeds: {fault}"
        else:
            losers = self._choose_baseline(look, {id: measured[id, ""] for id in rivals}) if rivals else []
            judged = [look.baseline] if measured[look.baseline, ""].fault else dict.fromkeys([*look.leaders, *losers])
            look.problem, look.comparisons = "", [self._judge(look, id, measured) for id in judged]
        self._ledger.save_look(look)
        await self._rematch()
        return not fault

    def _rivals(self, look: Confirmation, measured: Mapping[tuple[int, str], _Measured]) -> list[int]:
        """The starting nodes to choose the baseline from. They are worth their cost only if a leader shows a gain."""
        others = [entry.id for entry in self._ledger.standings.possible_baselines() if entry.id != look.baseline]
        if not others or (baseline := measured[look.baseline, ""]).fault:
            return []
        has_gain = any(
            compare(id, own.metrics, baseline.metrics, look.confidence, self._ledger.info.rules).is_gain
            for id in look.leaders
            if not (own := measured[id, ""]).fault
        )
        return [look.baseline, *others] if has_gain else []

    def _choose_baseline(self, look: Confirmation, starts: Mapping[int, _Measured]) -> list[int]:
        """Returns the starting nodes that need a verdict: those that failed, or are ahead of it in the search."""
        standings = self._ledger.standings
        losses = {id: standings.rules.loss(mean(own.metrics)) for id, own in starts.items() if not own.fault}
        look.baseline = min(losses, key=losses.__getitem__)
        look.outdone = [id for id in losses if id != look.baseline]
        order = {id: standings.order(standings.entries[id]) for id in starts}
        return [id for id, own in starts.items() if own.fault or order[id] < order[look.baseline]]

    async def _rematch(self) -> None:
        """Seeds may differ in scale. So the best node so far is measured on those of a later look that found a gain."""
        ledger = self._ledger
        while self._settings.confirm_leaders and (missing := ledger.standings.missing_rematch()):
            id, look = missing[0], ledger.standings.looks[missing[1] - 1].model_copy(deep=True)
            self._progress.note(f"Measuring node {id} on the seeds of look {look.number}.")
            own, baseline = await self._measure(look, id, ""), await self._measure(look, look.baseline, "")
            if fault := await self._fault_of_the_task(look, {id: own, look.baseline: baseline}):
                ledger.store.forget_trials(look.split, look.seeds, only_failures=True)
                self._progress.note(f"The task's own starting node failed there too, so a resume tries again: {fault}")
                return
            if own.fault:
                look.comparisons.append(self._judge(look, id, {(id, ""): own, (look.baseline, ""): baseline}))
            else:
                result = compare(id, own.metrics, baseline.metrics, look.confidence, ledger.info.rules)
                look.rematches[id] = result.difference or 0
            ledger.save_look(look)

    def _judge(self, look: Confirmation, id: int, measured: Mapping[tuple[int, str], _Measured]) -> Comparison:
        ledger, own, baseline = self._ledger, measured[id, ""], measured[look.baseline, ""].metrics
        if own.breaches:
            why = f"On confirmation: {own.fault}"
            ledger.store.add_decisions(
                revocation(ledger.standings, id, why, own.breaches, own.seed, look.split, THE_SEARCHS_OWN)
            )
        if own.fault:
            return Comparison(node=id, verdict="failed", reason=own.fault, revoked=bool(own.breaches))
        level, rules = look.confidence, ledger.info.rules
        comparison = compare(id, own.metrics, baseline, level, rules)
        judge = partial(judge_ablation, own=own.metrics, baseline=baseline, level=level, rules=rules)
        for name, ablation in self._task.ablations.items() if id in look.leaders else ():
            comparison.ablations.append(judge(name, ablation.description, ablated=measured[id, name].metrics))
        return comparison

    async def _fault_of_the_task(self, look: Confirmation, measured: Mapping[int, _Measured]) -> str:
        """A node's failure counts only if the task's own program still gets through the same seed."""
        for id, own in measured.items():
            if own.fault and (own.task_broke or self._ledger.standings.entries[id].is_tasks_own):
                return own.fault
        for seed, fault in {own.seed: own.fault for own in measured.values() if own.fault}.items():
            try:
                await self._jobs.queue.run(self._jobs.control, seed, look.split)
            except TaskError as error:
                self._progress.note(str(error))
                return fault
        return ""

    async def _measure_all(
        self, look: Confirmation, subjects: Sequence[tuple[int, str]]
    ) -> dict[tuple[int, str], _Measured]:
        results = await asyncio.gather(*(self._measure(look, *subject) for subject in subjects))
        return dict(zip(subjects, results, strict=True))

    async def _measure(self, look: Confirmation, id: int, ablation: str) -> _Measured:
        node, measured = self._ledger.node(id), _Measured()
        trials = (self._trials.run(node, seed, look.split, ablation) for seed in look.seeds)
        for seed, outcome in zip(look.seeds, await asyncio.gather(*trials, return_exceptions=True), strict=True):
            if isinstance(outcome, BaseException) and not isinstance(outcome, TaskError):
                raise outcome
            measured.task_broke |= isinstance(outcome, BrokenTask)
            if not isinstance(outcome, TaskError) and outcome.metric is not None:
                measured.metrics.append(outcome.metric)
            elif measured.fault:
                continue
            elif isinstance(outcome, TaskError):
                self._progress.note(f"Node {id}{f', without {ablation}' if ablation else ''}: {outcome}")
                # Its traceback may hold answers, and a look is exported.
                measured.fault, measured.seed = "The task's own code raised.", seed
            else:
                measured.fault, measured.seed = outcome.findings[0].message[:500] or "It failed.", seed
                measured.breaches = outcome.findings if outcome.status == "invalid" else ()
        return measured

    def _next_look(self) -> Confirmation | None:
        """An unfinished look goes on. A new one takes the leaders that were not yet compared with the baseline."""
        self._ledger.notice_decisions()
        standings, wanted = self._ledger.standings, self._settings.confirm_leaders
        baseline, looks = standings.best_start(), standings.looks
        if baseline is None or not wanted:
            return None
        leading = [*islice(standings.contenders(), wanted), standings.best(), standings.best_winner()]
        ahead = {entry.id: None for entry in leading if entry and standings.order(entry) < standings.order(baseline)}
        leaders = [id for id in ahead if id not in standings.comparisons()]
        if not leaders:
            return None
        if looks and not looks[-1].comparisons and (looks[-1].baseline, looks[-1].leaders) == (baseline.id, leaders):
            return looks[-1].model_copy()
        number = len(looks) + 1
        return Confirmation(
            number=number,
            baseline=baseline.id,
            leaders=leaders,
            seeds=seeds_of(self._settings, self._task, look=number),
            split="test" if self._task.test_split else "validation",
            confidence=confidence(number, len(leaders)),
        )
