"""What a run stores besides its nodes."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from ..benchmarks import Finding, Split
from ..benchmarks.holes.report import CheckReport
from ..sandbox import Device

USER = "user"  # the observer of a note that is a hint
Trust = Literal["sealed", "contained", "unconfined"]
TRUST: dict[Trust, str] = {  # what each level means, the strongest first
    "sealed": "Scores were computed where no candidate's code runs.",
    "contained": "The evaluator ran candidates itself, in a sandbox. The machine was safe; scores could be forged.",
    "unconfined": "Candidates ran with no sandbox. They could reach the machine, the answers and the scores.",
}


def weakest(*levels: Trust) -> Trust:
    return max(levels, key=list(TRUST).index)


def trust_sentence(level: Trust) -> str:
    return f"Trust level: {level}. {TRUST[level]}"


def measure(metric: str, data_name: str) -> str:
    """The metric's name, with the data that it was measured on."""
    return f"{metric} on {data_name}" if data_name else metric


class Threshold(BaseModel):
    """The score that a reviewer must give."""

    reviewer: str
    score: int
    for_soundness: bool = False  # a lower score makes the node faulty, not merely no winner
    for_starts: bool = True

    def is_met(self, mark: int | None) -> bool:
        return (mark or 0) >= self.score


class Rules(BaseModel):
    """All that the winner rule needs besides nodes and decisions."""

    direction: Literal["min", "max"]
    directions: dict[str, Literal["min", "max"]] = {}  # of the further metrics that place a node on the Pareto front
    population: int = 8
    thresholds: list[Threshold] = []

    def loss(self, metric: float) -> float:
        """The metric, turned so that lower is better."""
        return metric if self.direction == "min" else -metric

    def losses(self, metric: float, metrics: Mapping[str, float]) -> tuple[float, ...]:
        """The same for the metric and for each further one that has a direction."""
        further = (
            metrics[name] if direction == "min" else -metrics[name] for name, direction in self.directions.items()
        )
        return self.loss(metric), *further


class Ending(BaseModel):
    """Why a run's latest launch is over."""

    reason: Literal["nodes", "target", "time", "cost", "interrupted", "error", "killed"]
    message: str
    error: str = ""  # for the user alone: it may hold paths, or the scorer's source

    @classmethod
    def of_all_nodes(cls) -> "Ending":
        return cls(reason="nodes", message="The run ended with all of its nodes.")

    @classmethod
    def of_interruption(cls) -> "Ending":
        return cls(reason="interrupted", message="The run was stopped before its end.")


class RunInfo(BaseModel):
    """What a run is a run of: its task, its rules, and the settings that it was last launched with."""

    task: str
    metric: str
    data_name: str
    seeds: int
    identity: dict[str, Any]
    rules: Rules
    settings: dict[str, Any]
    versions: dict[str, str]
    started_at: float
    device: Device | None = None  # on which candidates run
    folder: str | None = None  # where the run lay when its settings' paths were stored
    trust: Trust = "sealed"  # the weakest of all its launches
    mounts: dict[str, str] | None = None  # a digest of each. An earlier release kept none, until a resume adds them
    may_lack_sources: bool = False  # format 1 left parts of helper packages out of `identity`, until a resume adds them
    task_worked_at: float = 0  # a node or the task's own program got through it after this time
    task_broke: bool = False  # and stopped the last launch, so the failures since it last worked say nothing
    confirmable: bool = True  # whether the task has fresh seeds or a test split
    check: CheckReport | None = None  # of the task, for holes, as the search began
    ending: Ending | None = None

    @property
    def measure(self) -> str:
        return measure(self.metric, self.data_name)


class Decision(BaseModel):
    """A change to a node's standing after its verdict. `rulings.py` says what each action does."""

    node: int
    action: Literal["approve", "hold", "revoke", "restore", "doubt", "pass", "acquit"]
    why: str = ""
    findings: list[Finding] = []  # set when a gate revoked the node
    seed: int | None = None  # on which those were found, so that the node must pass that very job to be restored
    split: Split | None = None  # on which it was being scored; None for the probes
    gates: str = ""  # for a doubt that an audit raised, the digest of its task, whose gates may be newer than the run's
    at: float


class Note(BaseModel):
    """What an observer, or the user, wrote for the operators."""

    observer: str
    node: int  # after whose verdict it was written
    text: str


class Call(BaseModel):
    """One reply of a model, and what it cost."""

    node: int | None
    role: str
    model: str
    messages: list[tuple[str, str]]  # (speaker, text)
    reply: str
    truncated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None  # None when the model has no known price
    message: dict[
        str, Any
    ] = {}  # LangChain's whole message, with tool calls and metadata. Plain text is only in `reply`


class Cost(BaseModel):
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None  # None when no call had a price

    @classmethod
    def total(cls, costs: Collection["Cost"]) -> "Cost":
        priced = [cost.dollars for cost in costs if cost.dollars is not None]
        counts = {key: sum(getattr(cost, key) for cost in costs) for key in ("calls", "input_tokens", "output_tokens")}
        return cls(**counts, dollars=sum(priced) if priced else None)


class Difference(BaseModel):
    """One metric minus another, paired by seed, with its interval."""

    verdict: Literal["improvement", "indistinguishable", "untested", "worse", "failed"]
    difference: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def is_gain(self) -> bool:
        return self.verdict in ("improvement", "untested")


class AblationResult(BaseModel):
    """Whether a leader's gain needs the part that an ablation takes away."""

    name: str  # of that part
    description: str
    verdict: Literal["needed", "not_needed", "not_shown", "failed"]
    without: Difference | None = None  # the ablated leader minus the baseline
    contribution: Difference | None = None  # the leader minus the ablated leader
    diff: str = ""  # what was taken out, if a model did that


class Comparison(Difference):
    """A leader's metric minus the baseline's."""

    node: int
    reason: str = ""  # why it failed
    revoked: bool = False  # for that failure. The revocation then decides its standing, since it can be undone
    ablations: list[AblationResult] = []


class Confirmation(BaseModel):
    """One use of the test split."""

    number: int
    baseline: int
    leaders: list[int]
    seeds: list[int]
    split: Split
    confidence: float  # of each interval
    comparisons: list[Comparison] = []  # empty until every training is done
    starts: list[int] | None = None  # those that were sound. A gain says nothing about one that became so later
    outdone: list[int] = []  # the other starting nodes that were measured on these seeds, and did no better
    rematches: dict[int, float] = {}  # the difference, on these seeds, of nodes that gained in an earlier look
    problem: str = ""  # why the baseline could not be measured. The look then stays open
