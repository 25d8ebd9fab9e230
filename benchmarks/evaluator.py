"""Runs a task's probes and scorer, and decides whose fault each failure is."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Literal, TypeVar

from ..sandbox import CandidateError, Sandbox, SandboxError, Slot
from .candidate import Candidate, Split
from .crashes import crash_finding as crash_finding
from .findings import Finding, Invalid
from .inputs import user_traceback
from .programs import Program
from .task import Probe, Score, Scorer, Task
from .turns import turn

T = TypeVar("T")
Ask = Callable[[str, str | None], str]  # a prompt, and a model or None, to the reply
_CHECK_ANSWERS = (
    "\nIf an answer of the wrong type or shape caused this, ask for it with "
    "`candidate.array(function, ..., shape=...)`, which makes such a candidate invalid."
)


class TaskError(Exception):
    """The task's own code raised or returned nonsense. That is never a verdict on the candidate, nor a score."""


@dataclass(frozen=True)
class Outcome:
    """One seed's result. `metric` is set only when `status` is "scored"."""

    status: Literal["scored", "invalid", "failed"]
    metric: float | None = None
    findings: Sequence[Finding] = ()
    feedback: str = ""
    curve: Sequence[tuple[int, float]] = ()
    seconds: float = 0.0
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Admission:
    """The gates' verdict on a program. If it has no findings and the task translates, it has the translation."""

    findings: list[Finding]
    translation: str = ""
    passed: Sequence[Finding] = field(default=(), compare=False)  # what the probes checked, if all passed


class Evaluator:
    """Its methods block until a slot is free, and may be called from many threads.

    They take a Program, or a string: the main file's text, with any other files as in the task's first start.
    """

    def __init__(
        self,
        task: Task,
        sandbox: Sandbox,
        secret: str | None = None,
        asks: Callable[[str], Ask] | None = None,
        watching: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`secret` keys `candidate.rng`, and is the user's unless given. `asks(job)` serves a job's `candidate.ask`.

        The task's own code runs inside `watching()`.
        """
        self._asks, self._watching = asks, watching
        self.task = task
        self.sandbox = sandbox
        self.secret = secret
        # Compiling a candidate would print its SyntaxWarnings, and `catch_warnings` is not safe in threads.
        warnings.filterwarnings("ignore", module="<candidate>")

    def admit(self, code: Program | str, seed: int) -> Admission:
        """Runs the probes until one fails. They share one translation, which is made last if none asked for it."""
        try:
            self.task.layout.check(code)
            return _twice_if_in_doubt(partial(self._run_probes, code, seed))
        except Invalid as error:
            return Admission([error.finding])
        except CandidateError as error:
            return Admission([self._crash(error, code)])

    def _run_probes(self, code: Program | str, seed: int) -> Admission:
        translation, passed = "", []
        for probe in self.task.probes:
            with self._candidate(code, seed, "validation", translation, "gates") as candidate:
                findings = _findings(probe, candidate)
                if failed := [finding for finding in findings if not finding.passed]:
                    return Admission(failed)
                passed += findings or [Finding(_name(probe), _purpose(probe), passed=True)]
                translation = candidate.known_translation
        if self.task.translate and not translation:
            with self._candidate(code, seed, "validation", "", "gates") as candidate:
                translation = candidate.translation
        return Admission([], translation, passed)

    def check(self, code: Program | str, seed: int) -> list[Finding]:
        """The findings of `admit`: none if the candidate passes."""
        return self.admit(code, seed).findings

    def score(
        self,
        code: Program | str,
        seed: int,
        split: Split = "validation",
        scorer: Scorer | None = None,
        translation: str = "",
    ) -> Outcome:
        """One seed. Without the `translation` from `admit`, a scorer that asks for it has it made afresh."""
        seconds = 0.0  # for which a slot was held

        def run_scorer() -> Score:
            nonlocal seconds
            with self._candidate(code, seed, split, translation, f"{split} {seed}") as candidate:
                started = time.perf_counter()
                try:
                    return _score(scorer or self.task.score, candidate)
                finally:
                    seconds += time.perf_counter() - started

        try:
            if code or not scorer:  # a reference line has no program
                self.task.layout.check(code)
            score = _twice_if_in_doubt(run_scorer)
            if not math.isfinite(score.metric):
                raise Invalid(Finding("numerics", f"{self.task.metric} is {score.metric}."))
            metrics = _finite_metrics(score, {} if scorer else self.task.directions)
        except Invalid as error:
            return Outcome("invalid", findings=[error.finding], seconds=seconds)
        except CandidateError as error:
            return Outcome("failed", findings=[self._crash(error, code)], seconds=seconds)
        return Outcome("scored", score.metric, (), score.feedback, score.curve, seconds, metrics)

    def _crash(self, error: CandidateError, code: Program | str) -> Finding:
        layout = self.task.layout
        texts = layout.all_texts(code)
        return crash_finding(error, texts if layout.tree else texts[layout.main], layout.main)

    def _new_candidate(
        self, slot: Slot, program: Program | str, seed: int, split: Split, translation: str, ask: Ask | None
    ) -> Candidate:
        task, layout = self.task, self.task.layout
        files = layout.files_of(program)
        candidate = Candidate(
            slot,
            files[layout.main],
            seed,
            split,
            task.timeout,
            task.allow_nonfinite,
            self.secret,
            task.translate and partial(_translation, task.translate),
            translation,
            workspace=layout.workspace(program) if program else None,  # a reference line has no program
            baseline=(task.starts[0].code, layout.workspace(task.starts[0])),
            ask=ask,
        )
        candidate.files = files  # without the second name that a lone Python file has there
        return candidate

    @contextmanager
    def _candidate(
        self, program: Program | str, seed: int, split: Split, translation: str, job: str
    ) -> Iterator[Candidate]:
        task = self.task
        with (
            _stopping_at_a_fault(self._asks(job)) if self._asks else nullcontext() as ask,
            self.sandbox.slot() as slot,
            closing(self._new_candidate(slot, program, seed, split, translation, ask)) as candidate,
            nullcontext() if task.thread_safe else turn(),
            self._watching(),
        ):
            try:
                yield candidate
            except (Invalid, CandidateError, SandboxError, TaskError):
                raise
            except (Exception, SystemExit) as error:
                advice = "" if isinstance(error, OSError | ImportError) else _CHECK_ANSWERS
                raise TaskError(f"The code of task {task.name!r} raised:\n{user_traceback(error)}{advice}") from error


@contextmanager
def _stopping_at_a_fault(ask: Ask) -> Iterator[Ask]:
    """A fault of the account or the cap is neither the candidate's nor the task's, whatever the task made of it."""
    faults: list[Exception] = []

    def watched(prompt: str, model: str | None) -> str:
        if not isinstance(prompt, str) or not isinstance(model, str | None):
            raise TypeError(
                f"ask() takes a prompt and a model's name as strings, not {prompt!r:.80} and {model!r:.80}."
            )
        try:
            return ask(prompt, model)
        except Exception as error:
            faults.append(error)
            raise

    try:
        yield watched
    finally:
        if faults:
            raise next((fault for fault in faults if not isinstance(fault, Invalid)), faults[0])


def _twice_if_in_doubt(job: Callable[[], T]) -> T:
    try:
        return job()
    except CandidateError as error:
        if not error.in_doubt:
            raise
    return job()


def _findings(probe: Probe, candidate: Candidate) -> list[Finding]:
    result: Any = probe(candidate)
    if result is None:
        return []
    findings: list[Any] = list(result) if isinstance(result, Iterable) and not isinstance(result, str) else [result]
    for finding in findings:
        if not isinstance(finding, Finding):
            raise TaskError(
                f"The probe {_name(probe)} returned {finding!r:.80}. To pass, a probe returns None. "
                'To fail, it raises `Invalid("why")` or returns a Finding.'
            )
    return findings


def _translation(translate: Callable[[Candidate], str], candidate: Candidate) -> str:
    earlier_faults = len(candidate.faults)
    text: Any = translate(candidate)
    if len(candidate.faults) > earlier_faults:  # as with a score, a crash that was caught is still a crash
        raise candidate.faults[earlier_faults]
    if not isinstance(text, str) or not text:
        raise TaskError(
            f"The translator {_name(translate)} returned {text!r:.80}. It must return text that is not empty. "
            'To reject a candidate, it raises `Invalid("why")`.'
        )
    return text


def _score(scorer: Scorer, candidate: Candidate) -> Score:
    result = scorer(candidate)
    if candidate.faults:  # `except Exception: return 0.0` must not turn a crash into a score
        raise candidate.faults[0]
    score = result if isinstance(result, Score) else Score(result)
    metric: Any = score.metric
    if getattr(metric, "shape", None) == ():
        metric = metric.item()
    if isinstance(metric, bool) or not isinstance(metric, Real):
        raise TaskError(
            f"The scorer {_name(scorer)} returned {metric!r:.80}. It must return one number, or "
            '`Score(number, feedback)`. To reject a candidate, it raises `Invalid("why")`.'
        )
    try:
        metrics = {str(name): float(value) for name, value in score.metrics.items()}
    except (AttributeError, TypeError, ValueError):
        raise TaskError(f"`Score.metrics` must hold names with numbers, not {score.metrics!r:.200}.") from None
    curve = [(int(step), float(loss)) for step, loss in score.curve]
    return Score(float(metric), str(score.feedback), curve, metrics)


def _finite_metrics(score: Score, required: Iterable[str]) -> dict[str, float]:
    """Those with a direction rank programs, so a program cannot go without one."""
    for name in required:
        if name not in score.metrics:
            raise TaskError(f"The task's `directions` name {name!r}, but its scorer's `Score.metrics` do not hold it.")
        if not math.isfinite(score.metrics[name]):
            raise Invalid(Finding("numerics", f"{name} is {score.metrics[name]}."))
    return {name: value for name, value in score.metrics.items() if math.isfinite(value)}


def _purpose(probe: Probe) -> str:
    """The first line of its docstring. A partial or a callable object has only its class's."""
    text = probe.__doc__ if hasattr(probe, "__name__") else ""
    return (text or "It reported no figures.").strip().partition("\n")[0]


def _name(function: Callable[[Candidate], Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)
