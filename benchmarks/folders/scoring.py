"""Runs a folder's evaluator on one program, sealed or contained, and reads its result."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from ...sandbox import CandidateError, Tree, Workspace
from ..candidate import Candidate
from ..findings import Finding, Invalid
from ..handles import Handle
from ..task import Score
from . import guest, source
from .cargo import CARGO_HOME
from .contents import TaskFolder
from .go import GO_CACHE
from .needs import LIBRARY

SCORE = "combined_score"
STAGES = ("evaluate_stage1", "evaluate_stage2", "evaluate_stage3")
_MOST_TEXT, _MOST_FEEDBACK, _MOST_METRICS = 2000, 6000, 50
_ERROR_KEYS = ("error", "error_message", "error_type", "traceback", "full_traceback")


class NotSealable(Exception):
    """The evaluator did what a stand-in cannot serve. The message completes "The evaluator ..."."""


@dataclass
class Verdict:
    """What the evaluator's stages reported, merged."""

    numbers: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    rejection: str = ""  # why the evaluator itself refused the program, or what it raised
    traceback: str = ""  # of the evaluator, so for its owner's eyes only
    crashes: list[tuple[str, str]] = field(default_factory=list)  # the program's errors: message and traceback
    objects: list[str] = field(default_factory=list)  # where a starting program gave objects, and where arrays
    imported: bool = False
    answered: bool = False  # whether a sealed program gave any data, or used an object of the evaluator
    works_in_place: bool = False  # whether a sealed starting program changed its copy of the evaluator's data
    foreign_class: str = ""  # of an object that it gave, if the evaluator relies on a class that is not the program's
    caught: str = ""  # the first error in the evaluator's own functions, if they were traced

    def score(self, features: Collection[str] = ()) -> float:
        """Without a combined score, these frameworks take the mean of the metrics."""
        others = [value for name, value in self.numbers.items() if name not in features and name != "error"]
        return self.numbers.get(SCORE, sum(others) / len(others) if others else 0.0)

    def complaint(self, features: Collection[str] = ()) -> str:
        """These evaluators say that a program failed by naming an error, with a score of 0 or less."""
        has_error = any(name in self.texts for name in _ERROR_KEYS) and not self.score(features) > 0
        if not (self.rejection or has_error or not self.numbers):
            return ""
        return "\n".join(filter(None, [self.rejection, self.feedback()])) or "The evaluator gave no metric."

    def feedback(self) -> str:
        lines = (f"{name}: {_shortened(text, _MOST_TEXT)}" for name, text in self.texts.items())
        return _shortened("\n".join(lines), _MOST_FEEDBACK)


@dataclass(frozen=True)
class Habits:
    """What the starting program showed to be normal for this evaluator."""

    has_combined_score: bool
    errors: Collection[str]  # the types that the start raises too, and that the evaluator puts up with
    objects: list[str]
    start_score: float
    failure_score: float | None  # that a program which cannot run gets, if the evaluator names no error with it


class Evaluation:
    """The evaluator has a sandboxed process. When sealed, the program has another, and this relays between them."""

    def __init__(self, folder: TaskFolder, extra_files: Mapping[str, bytes]) -> None:
        self.folder = folder
        self._file = "submitted" + PurePosixPath(folder.start_name).suffix
        self._evaluators_tree = Tree({**folder.files, **extra_files}, folder.executable)
        self._programs_tree = Tree(folder.program_files)
        self._job = {
            "kind": folder.kind,
            "evaluator": folder.evaluator,
            "program": folder.inner(folder.path / self._file),
            "arguments": folder.config.arguments,
            "variables": folder.variables,
            "places": {str(path): folder.inner(path) for path in (folder.path, folder.data) if path},
            "library": LIBRARY,
            "cargo_home": CARGO_HOME,
            "go_cache": GO_CACHE,
            "moved": folder.moved,
            "shared_modules": folder.shared_modules,
            "defined": source.defined_names(source.parsed(folder.start_code)) if folder.is_python else [],
        }

    def score(self, candidate: Candidate, sealed: bool, habits: Habits) -> Score:
        features = self.folder.config.features
        try:
            verdict = self.run(candidate, sealed, objects=habits.objects)
        except NotSealable as error:
            raise Invalid(f"This program cannot be scored under seal: with it, the evaluator {error}.") from None
        complaint, metric = verdict.complaint(features), verdict.score(features)
        is_suspect = bool(complaint) or metric in (0, habits.failure_score)
        if is_suspect and self.folder.is_python and not (sealed and (complaint or verdict.crashes)):
            traced = self.traced(candidate, sealed, habits.objects)
            verdict.crashes = traced.crashes
            if traced.caught and not complaint and metric != habits.start_score:
                complaint = f"The evaluator caught an error, and gave {metric:g}. {traced.caught}"
        elif metric == habits.failure_score and metric > habits.start_score and not complaint:
            complaint = f"The evaluator gave {metric:g}, as it does to a program that cannot run."
        for message, traceback in verdict.crashes:
            if is_suspect or message.partition(":")[0] not in habits.errors:
                raise CandidateError("exception", message, traceback.replace(self._file, self.folder.start_name))
        if complaint or (habits.has_combined_score and SCORE not in verdict.numbers):
            message = complaint or f"The evaluator gave no {SCORE}.\n{verdict.feedback()}"
            raise Invalid(Finding("evaluator", message.replace(self._file, self.folder.start_name).strip()))
        metrics = {name: value for name, value in verdict.numbers.items() if name != SCORE}
        return Score(metric, verdict.feedback(), metrics=dict(list(metrics.items())[:_MOST_METRICS]))

    def traced(self, candidate: Candidate, sealed: bool = False, objects: list[str] | None = None) -> Verdict:
        """Runs a program again, to see what was raised. Tracing is slow, so no score or fault comes of it."""
        try:
            return self.run(candidate, sealed, traced=True, objects=objects)
        except (CandidateError, NotSealable):
            candidate.faults.clear()
            return Verdict()

    def run(
        self,
        candidate: Candidate,
        sealed: bool,
        seed: int | None = None,
        traced: bool = False,
        objects: list[str] | None = None,
    ) -> Verdict:
        """Sealed with no `objects`, it explores: any object is accepted, and even stages that were not earned run."""
        config, verdict = self.folder.config, Verdict()
        job = self._job | {"seed": seed, "traced": traced, "objects": objects}
        with self._evaluator(candidate, sealed, job, verdict) as run_stage:
            report = run_stage(STAGES[0] if config.thresholds else "evaluate")
            _merge(verdict, report)
            stages = report.get("stages", ())
            earned = True
            for stage, threshold in zip(STAGES[1:], config.thresholds if STAGES[0] in stages else (), strict=False):
                if stage not in stages:
                    break
                if earned and not (earned := not verdict.rejection and verdict.score() >= threshold):
                    verdict.texts["cascade"] = f"It did not reach {threshold:g}, so {stage} did not run."
                if earned:
                    _merge(verdict, run_stage(stage))
                elif sealed and objects is None:
                    verdict.objects = run_stage(stage)["objects"]
        return verdict

    @contextmanager
    def _evaluator(self, candidate: Candidate, sealed: bool, job: Mapping[str, Any], verdict: Verdict) -> Iterator[Any]:
        """Gives the function that runs one stage."""
        text = {} if sealed else {job["program"]: candidate.code}
        seconds, is_trial = self.folder.config.timeout, sealed and job["objects"] is None
        with ExitStack() as processes:
            # It runs on while it waits for the program, so that the time limits which it keeps itself work.
            workspace = Workspace(text, self._evaluators_tree, keeps_running=sealed)
            evaluator = processes.enter_context(candidate.fresh("", workspace=workspace))
            program = forward = None
            if sealed:
                workspace = Workspace({self._file: candidate.code}, self._programs_tree)
                program = processes.enter_context(candidate.fresh(candidate.code, workspace=workspace))
                back = _relay_to(evaluator, "relay:deliver", candidate.timeout)
                settings = self._file, job["shared_modules"], job["seed"], is_trial
                program.call(f"{guest.__name__}.program:connect", back, *settings)
                forward = _relay_to(program, "program:answer", candidate.timeout)
            evaluator.call(f"{guest.__name__}.runner:prepare", job, forward)

            def run_stage(function: str) -> dict[str, Any]:
                if program:
                    program.timeout = program.seconds + seconds
                with evaluator.within(seconds):
                    report = _checked(evaluator.call(f"{guest.__name__}.runner:run_stage", function))
                if sealed and report["breach"]:
                    raise NotSealable(report["breach"])
                return report

            yield run_stage
            if program and is_trial:
                program.timeout = program.seconds + seconds
                verdict.works_in_place, verdict.foreign_class = program.call(f"{guest.__name__}.program:conduct")


def _relay_to(process: Candidate, function: str, seconds: float) -> Handle:
    def relay(message: Any) -> bytes:
        if isinstance(message, bytes) and isinstance(
            answer := process.call(f"{guest.__name__}.{function}", message), bytes
        ):
            return answer
        raise CandidateError("protocol", "The program's process sent something other than a message.")

    return Handle(relay, seconds=2 * seconds)


def _checked(text: Any) -> dict[str, Any]:
    """A contained program could have written the report."""
    try:
        report = json.loads(text)
        crashes = [(_storable(message), _storable(traceback)) for message, traceback in report["crashes"]]
        tables = {name: dict(report.get(name) or {}) for name in ("metrics", "artifacts")}
        lists = {name: list(map(str, report.get(name, ()))) for name in ("stages", "objects")}
        return report | tables | lists | {"crashes": crashes, "breach": _storable(report["breach"])}
    except (TypeError, ValueError, KeyError, RecursionError):
        raise CandidateError("protocol", "The evaluator's process sent a malformed report.") from None


def _merge(verdict: Verdict, report: Mapping[str, Any]) -> None:
    metrics = dict(report["metrics"])
    artifacts = metrics.pop("artifacts") if isinstance(metrics.get("artifacts"), dict) else {}
    for name, value in metrics.items():
        if isinstance(value, int | float):
            verdict.numbers[_storable(name)[:100]] = float(value) if abs(value) < 1e308 else math.nan
    others = {name: value for name, value in metrics.items() if not isinstance(value, int | float)}
    for name, value in (others | artifacts | report["artifacts"]).items():
        if value not in (None, "", [], {}):
            verdict.texts[_storable(name)[:100]] = _storable(value if isinstance(value, str) else json.dumps(value))
    verdict.rejection = _shortened(_storable(report.get("raised") or report.get("rejection") or ""), _MOST_TEXT)
    verdict.traceback = _storable(report.get("traceback", ""))
    verdict.caught = _shortened(_storable(report.get("caught", "")), _MOST_TEXT)
    verdict.crashes, verdict.objects = report["crashes"], report["objects"]
    verdict.imported, verdict.answered = bool(report.get("imported")), bool(report.get("answered"))


def _storable(value: Any) -> str:
    return str(value).encode(errors="replace").decode().replace("\0", "")


def _shortened(text: str, most: int) -> str:
    text = text.strip()
    return text if len(text) <= most else f"{text[: most * 3 // 4]} [...] {text[-most // 4 :]}"
