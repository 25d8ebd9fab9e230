"""Settles whether a folder's evaluator can be sealed, by scoring the starting program both ways."""

import hashlib
import json
import logging
import math
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ...sandbox import CandidateError, Sandbox
from ..candidate import Candidate
from ..inputs import InputError
from ..secret import secret_file
from .guest import places
from .needs import advice
from .scoring import SCORE, Evaluation, Habits, NotSealable, Verdict

_MOST_SAMPLES = 4
_LEAST_NOISE = 0.02  # of the score, once two runs have differed
_NOTABLE_NOISE = 0.001  # of the score. Below it, further seeds are not worth their cost
_LIMITS = {"timeout": "timeout", "memory": "memory_gb"}
_CLOCK = re.compile(rb"perf_counter|\btime\.time\(|monotonic|timeit|process_time")
_SEEDING = re.compile(rb"random\.seed\(|manual_seed\(")
_IN_PLACE = "The starting program changes the evaluator's data in place, and such changes do not cross a seal."
_INSIST = 'To seal it all the same, set trust = "sealed" under [options].'
_BROKEN = "This program cannot run ( in any language.\n"


@dataclass
class _Trial:
    """One scoring of the starting program."""

    score: float = 0.0
    names: list[str] = field(default_factory=list)  # of its metrics
    errors: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    works_in_place: bool = False
    seconds: float = 0.0
    obstacle: str = ""  # why it gave no score, under seal or once broken


@dataclass(frozen=True)
class Settlement:
    sealed: bool
    habits: Habits
    note: str  # for the user, if there is anything to know
    noisy: bool = False


class Settling:
    """Its trials are kept on disk, so that a later command settles at once, and in the same way."""

    def __init__(
        self, evaluation: Evaluation, timeout: float, key: object, open_sandbox: Callable[[], Sandbox]
    ) -> None:
        self._evaluation, self._folder = evaluation, evaluation.folder
        self._timeout, self._open_sandbox = timeout, open_sandbox
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]
        self._file = secret_file().with_name("folders") / f"{digest}.json"
        self._trials = _load(self._file)
        self._cleanup = ExitStack()

    def settle(self, trust: str | None, noisy: bool | None) -> Settlement:
        """What the user has not chosen is found out."""
        with self._cleanup:
            return replace(self._settle_trust(trust), noisy=self._is_noisy() if noisy is None else noisy)

    def _settle_trust(self, wanted: str | None) -> Settlement:
        first = self._trial("contained", 0)
        broken = self._trial("broken", 0)
        failure = None if broken.obstacle or broken.score == first.score else broken.score
        contained = Habits(SCORE in first.names, (), [], first.score, failure)
        if wanted == "contained":
            return Settlement(False, contained, "")
        sealed = self._trial("sealed", 0) if self._folder.is_python else _Trial(obstacle="it is not Python")
        obstacle = sealed.obstacle or ("" if sealed.names == first.names else "its metrics differ under seal")
        if obstacle and wanted == "sealed":
            raise InputError(f"The program of {self._folder.path} cannot be sealed: {obstacle}.")
        if obstacle:
            return Settlement(False, contained, f"The program cannot be sealed: {obstacle}.")
        both = f"The starting program scores {sealed.score:.6g} sealed, and {first.score:.6g} contained."
        is_timed = any(map(_CLOCK.search, self._folder.evaluator_modules.values()))
        skew = " The evaluator reads a clock, and a sealed call's time includes its transfer." * is_timed
        if wanted is None and not self._agree():
            return Settlement(False, contained, f"The program is not sealed. {both}{skew} {_INSIST}")
        if wanted is None and sealed.works_in_place:
            return Settlement(False, contained, f"The program is not sealed. {_IN_PLACE} {_INSIST}")
        note = "" if _same(sealed.score, first.score) else both + skew
        if sealed.works_in_place:
            note += f" {_IN_PLACE}"
        if sealed.seconds > 2 * first.seconds + 2:
            note += f" An evaluation takes {sealed.seconds:.0f} s sealed, and {first.seconds:.1f} s contained."
        if any(map(_SEEDING.search, self._folder.evaluator_modules.values())):
            note += " The evaluator's global random seed does not reach a sealed program, which must set its own."
        return Settlement(True, replace(contained, errors=sealed.errors, objects=sealed.objects), note.strip())

    def _is_noisy(self) -> bool:
        """Whether the starting program scores differently on another seed."""
        first, again = (self._trial("contained", seed).score for seed in (0, 1))
        return not math.isclose(first, again, rel_tol=_NOTABLE_NOISE)

    def _agree(self) -> bool:
        """Whether the two ways' scores overlap. More are taken only while noise could still explain a gap."""
        sealed, contained = ([self._trial(way, 0).score] for way in ("sealed", "contained"))
        if _same(sealed[0], contained[0]):
            return True
        for seed in range(1, _MOST_SAMPLES):
            contained.append(self._trial("contained", seed).score)
            if _same(min(contained), max(contained)):
                return False
            if _overlap(sealed, contained):
                return True
            if (trial := self._trial("sealed", seed)).obstacle:
                return False
            if _overlap(sealed := [*sealed, trial.score], contained):
                return True
        return False

    def _trial(self, way: str, seed: int) -> _Trial:
        if (name := f"{way} {seed}") not in self._trials:
            with self._sandbox.slot() as slot:
                code = _BROKEN if way == "broken" else self._folder.start_code
                start = Candidate(slot, code, seed, "validation", self._timeout)
                scorers = {"sealed": self._sealed, "contained": self._contained, "broken": self._broken}
                began = time.monotonic()
                self._trials[name] = scorers[way](start)
                self._trials[name].seconds = time.monotonic() - began
            with suppress(OSError):  # the next command then settles afresh
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(json.dumps({name: asdict(trial) for name, trial in self._trials.items()}))
        return self._trials[name]

    @cached_property
    def _sandbox(self) -> Sandbox:
        sandbox = self._cleanup.enter_context(closing(self._open_sandbox()))
        logging.getLogger(__name__).warning("Scoring the starting program, once, to see if it can be sealed.")
        return sandbox

    def _contained(self, start: Candidate) -> _Trial:
        try:
            verdict = self._evaluation.run(start, sealed=False, seed=start.seed)
            trial, problem = self._as_trial(verdict)
            if self._folder.is_python and (problem or trial.score == 0):
                crashes = self._evaluation.traced(start).crashes
                problem = "\n".join(filter(None, [problem, *(message for message, _ in crashes[:1])]))
            problem = problem and verdict.traceback + problem
        except CandidateError as error:
            mend = f"Raise the option `{_LIMITS[error.fault]}`." if error.fault in _LIMITS else error.output[-1000:]
            trial, problem = _Trial(), f"{error}\n{mend}".strip()
        if problem:
            what = f"The evaluator of {self._folder.path} fails on its starting program, {self._folder.start_name}"
            raise InputError(f"{what}:\n{problem}\n{advice(problem)}".strip())
        return trial

    def _broken(self, program: Candidate) -> _Trial:
        try:
            trial, problem = self._as_trial(self._evaluation.run(program, sealed=False, seed=program.seed))
        except CandidateError as error:
            return _Trial(obstacle=error.fault)
        return replace(trial, obstacle=_first_line(problem))

    def _sealed(self, start: Candidate) -> _Trial:
        try:
            verdict = self._evaluation.run(start, sealed=True, seed=start.seed)
        except NotSealable as error:
            return _Trial(obstacle=f"the evaluator {error}")
        except CandidateError as error:
            return _Trial(obstacle=f"it fails under seal ({_first_line(str(error))})")
        trial, problem = self._as_trial(verdict)
        if verdict.crashes and (problem or trial.score == 0):
            problem = verdict.crashes[0][0]
        if not verdict.imported:
            trial.obstacle = "the evaluator does not import it"
        elif problem:
            trial.obstacle = f"it fails under seal ({_first_line(problem)})"
        elif verdict.foreign_class:
            trial.obstacle = f"the evaluator relies on the {verdict.foreign_class} that it gives, which could be a fake"
        elif route := places.shared_with_an_array(verdict.objects):
            trial.obstacle = f"{route.lstrip('.')} gives both arrays and objects, so an object could pose as an array"
        elif not verdict.answered:
            trial.obstacle = "it returns nothing, so it may have to change its arguments, which would cross as copies"
        return trial

    def _as_trial(self, verdict: Verdict) -> tuple[_Trial, str]:
        features = self._folder.config.features
        errors = [message.partition(":")[0] for message, _ in verdict.crashes]
        objects = places.of_objects(verdict.objects)
        trial = _Trial(verdict.score(features), sorted(verdict.numbers), errors, objects, verdict.works_in_place)
        return trial, verdict.complaint(features) or ("" if math.isfinite(trial.score) else "The score is not finite.")


def _load(file: Path) -> dict[str, _Trial]:
    try:
        return {name: _Trial(**trial) for name, trial in json.loads(file.read_text()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-9)


def _overlap(some: list[float], others: list[float]) -> bool:
    slack = _LEAST_NOISE * abs(max(others))
    return min(some) <= max(others) + slack and min(others) <= max(some) + slack


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:200].rstrip(".")
