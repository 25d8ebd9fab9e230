"""`compare`: runs' leaders and users' files, measured side by side on seeds that no run has."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from ..benchmarks import Admission, Finding, InputError, Outcome, Program, Split, Task, TaskError
from ..knowledge import Difference, Ledger, Rules, Store
from ..knowledge.records import Trust, measure, weakest
from ..knowledge.run_file import FILE_NAME
from . import conditions, inheritance
from .intervals import FALSE_CLAIMS, paired
from .jobs import BrokenTask, Jobs
from .resources import Resources
from .settings import resolve

SEEDS = range(2**30, 2_000_000_000)  # above those of every search and confirmation, and below those of drafts
_MODEL_SETTINGS = ("model", "models", "base_url", "api_key_env", "max_cost")  # for a scorer that asks a model


@dataclass(frozen=True)
class Entrant:
    """One program of a comparison."""

    source: str  # a path, "RUN#NODE", or "task#NUMBER" for a starting program that no run gave
    program: Program
    node: int | None = None
    is_start: bool = False  # whether it may be the baseline
    lacks_review: bool = False  # its run has not yet found it sound
    scores: Sequence[float] = ()  # by seed. Empty if it has `findings`
    findings: Sequence[Finding] = ()
    verdict: str = ""  # "baseline", "invalid", "failed", or that of `against_baseline`
    against_baseline: Difference | None = None
    against_leader: Difference | None = None

    @property
    def metric(self) -> float | None:
        return mean(self.scores) if self.scores else None


@dataclass(frozen=True)
class SideBySide:
    """What `compare` found."""

    entrants: list[Entrant]  # the best metric first
    task: str
    preset: str | None
    measure: str
    direction: str
    seeds: list[int]
    split: Split
    confidence: float  # of each interval, so that all of them hold together 95 times in 100
    trust: Trust

    @property
    def baseline(self) -> Entrant | None:
        return next((entrant for entrant in self.entrants if entrant.verdict == "baseline"), None)


def compare(
    *paths: str | Path,
    top: int = inheritance.LEADERS,
    seeds: int = 6,
    note: Callable[[str], None] = lambda _: None,
    **settings: Any,
) -> SideBySide:
    """Each path is a run, which gives its `top` leaders, or a program. No run is changed."""
    if not (1 <= top <= 100 and 2 <= seeds <= 1000):
        raise InputError("A comparison takes 1 to 100 leaders of a run, and 2 to 1,000 seeds.")
    places = [Path(path).expanduser() for path in paths]
    if missing := [place for place in places if not place.exists()]:
        raise InputError(f"Cannot read {missing[0]}: No such file or directory.")
    if not (places := list({place.resolve(): place for place in places}.values())):
        raise InputError("Name the runs or the programs to compare.")
    runs = [place for place in places if (place / FILE_NAME).is_file()]
    chosen = inheritance.with_task_of(runs[0], settings, _MODEL_SETTINGS) if runs else resolve(settings)
    with closing(Resources(chosen)) as resources:
        task = resources.task
        entrants, levels = _entrants(places, runs, task, top)
        fresh = sorted(secrets.SystemRandom().sample(SEEDS, seeds))
        split: Split = "test" if task.test_split else "validation"
        distinct = {entrant.program.contents: entrant.program for entrant in entrants}
        note(f"Measuring {len(distinct)} programs on {seeds} fresh seeds each.")
        measured = dict(zip(distinct, _measure(resources.jobs, [*distinct.values()], fresh, split, note), strict=True))
    confidence = 1 - FALSE_CLAIMS / max(1, math.comb(len(distinct), 2))
    entrants = [_with_outcomes(entrant, measured[entrant.program.contents]) for entrant in entrants]
    return SideBySide(
        entrants=_ranked(entrants, confidence, Rules(direction=task.direction)),
        task=task.name,
        preset=task.identity.get("preset", chosen.preset),
        measure=measure(task.metric, task.data_name),
        direction=task.direction,
        seeds=fresh,
        split=split,
        confidence=confidence,
        trust=weakest(conditions.trust(task, chosen.sandbox), *levels),
    )


def _entrants(places: list[Path], runs: list[Path], task: Task, top: int) -> tuple[list[Entrant], list[Trust]]:
    """Also the trust level of each run. The task's starting programs come in unless two files can face each other."""
    entrants, levels = [], list[Trust]()
    for place in places:
        if place not in runs:
            entrants.append(Entrant(str(place), task.layout.read(place)))
            continue
        with closing(Store(place)) as store:
            conditions.require_same_task(ledger := Ledger(store), task)
            standings = ledger.standings
            levels.append(ledger.info.trust)
            starts = [e.id for e in standings.starts() if e.is_tasks_own or e.sound]
            starts = [id for id in starts if place == runs[0] and standings.entries[id].status != "revoked"]
            for id in dict.fromkeys([*starts, *inheritance.leaders(standings, top)]):
                program = inheritance.program_for(task.layout, ledger.node(id))
                lacks_review = standings.entries[id] in standings.awaiting_review()
                entrants.append(Entrant(f"{place}#{id}", program, id, id in starts, lacks_review))
    if not runs and len(places) == 1:
        entrants += [Entrant(f"task#{number}", start, is_start=True) for number, start in enumerate(task.starts)]
    if len(entrants) < 2:
        raise InputError(f"There is nothing to compare: no sound node was proposed in {', '.join(map(str, runs))}.")
    return entrants, levels


def _measure(
    jobs: Jobs, programs: list[Program], seeds: list[int], split: Split, note: Callable[[str], None]
) -> Iterator[list[Outcome]]:
    """The outcomes of each program, by seed. One that fails a gate is not scored."""

    def admit(program: Program) -> Admission:
        try:
            admission = jobs.admit(program, secrets.randbits(31))
        except TaskError as error:
            return Admission(_tripped_the_task(error))
        if admission.findings:
            jobs.control(None)
        return admission

    def score(program: Program, admission: Admission, seed: int) -> Outcome:
        if admission.findings:
            return Outcome("invalid", findings=admission.findings)
        try:
            outcome = jobs.score(program, seed, split, translation=admission.translation)
        except TaskError as error:
            return Outcome("failed", findings=_tripped_the_task(error))
        if outcome.metric is None:
            jobs.control(seed, split)  # a failure counts only if the task's own program gets through
        return outcome

    admitted = zip(programs, jobs.queue.map(admit, programs), strict=True)
    queued = [jobs.queue.map(partial(score, program, admission), seeds) for program, admission in admitted]
    for count, outcomes in enumerate(queued, 1):
        yield list(outcomes)
        note(f"Measured {count} of {len(programs)}.")


def _tripped_the_task(error: TaskError) -> list[Finding]:
    if isinstance(error, BrokenTask):
        raise error
    return [
        Finding("task-error", "The task's own code raised on this program's answer.")
    ]  # a traceback may hold answers


def _with_outcomes(entrant: Entrant, outcomes: list[Outcome]) -> Entrant:
    if failure := next((outcome for outcome in outcomes if outcome.metric is None), None):
        return replace(entrant, verdict=failure.status, findings=failure.findings)
    return replace(entrant, scores=[outcome.metric or 0.0 for outcome in outcomes])


def _ranked(entrants: list[Entrant], confidence: float, rules: Rules) -> list[Entrant]:
    """The baseline is the best starting program here, or else the first program that could be measured."""
    measured = [entrant for entrant in entrants if entrant.scores]
    if not measured:
        return entrants
    ranked = sorted(measured, key=lambda entrant: rules.loss(entrant.metric or 0))
    baseline = next((entrant for entrant in ranked if entrant.is_start), measured[0])

    def judged(own: Entrant) -> Entrant:
        to_baseline, to_leader = (
            None if own is other else paired(own.scores, other.scores, confidence, rules)
            for other in (baseline, ranked[0])
        )
        verdict = to_baseline.verdict if to_baseline else "baseline"
        return replace(own, verdict=verdict, against_baseline=to_baseline, against_leader=to_leader)

    return [*map(judged, ranked), *(entrant for entrant in entrants if not entrant.scores)]
