"""The trusted side's handle on the guest rig. It checks every answer, and holds each call to the interface."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from einops import rearrange

from .....sandbox import CandidateError
from ....candidate import Candidate
from ....crashes import crash_finding
from ....findings import Finding, Invalid
from ...nanogpt.recipe import Training
from .. import guest
from ..guest.host import STREAMS

GUEST = f"{guest.__name__}.probe"
VOCAB = 32
MAX_TRACED_NUMBERS = 1_000_000  # a trace keeps every intermediate tensor


@dataclass(frozen=True)
class Mode:
    training: bool
    grad: bool
    bf16: bool = False

    def __str__(self) -> str:
        mode, gradients = "training" if self.training else "eval", "on" if self.grad else "off"
        return f"{mode} mode, gradients {gradients}, {'bf16 autocast' if self.bf16 else 'fp32'}"


TRAINING = Mode(training=True, grad=True)
SCORING = Mode(training=False, grad=False)


@dataclass(frozen=True)
class CallSite:
    """Which module is called, how, and with which random state."""

    layer: int
    mode: Mode
    seed: int
    traced: bool = False  # the module that was generated from its graph, in place of the source

    def describe(self, cells: np.ndarray) -> str:
        return f"layer_index {self.layer}, {self.mode}, B={cells.shape[0]}, T={cells.shape[1]}"


@dataclass(frozen=True)
class Observation:
    signals: dict[str, np.ndarray]  # "output", "branch input" and perhaps "input gradient", each (B, T, numbers)
    parameter_gradients: list[np.ndarray]
    blocked: str  # which gradient did not flow, if any
    draws: int  # how many random numbers it drew

    @property
    def finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self.signals.values())


class Harness:
    """One sandboxed process that holds the candidate's modules."""

    def __init__(self, process: Candidate, training: Training, rng: np.random.Generator) -> None:
        self.process, self.training, self.rng = process, training, rng
        self.alive = True
        self.train_mode = Mode(training=True, grad=True, bf16=training.precision == "bf16")  # as in this run

    def load(self, depth: int) -> None:
        with self._blaming("Importing the file and constructing EvoHyperConnection"):
            self.process.call(f"{GUEST}:load", asdict(self.training), VOCAB, self.process.device, depth)

    def shake(self, layer: int, noise: float, seed: int) -> None:
        """Sets the layer's parameters to their first values plus noise, in the source and in its graph."""
        self.ask("Adding noise to the parameters", "shake", layer, noise, seed)

    def ask(self, doing: str, method: str, *args: Any) -> Any:
        with self._blaming(doing):
            return self.process.call(f"{GUEST}:call", method, *args)

    def seed(self) -> int:
        return int(self.rng.integers(2**31))

    def cells(self, batch: int, length: int, scale: float = 1.0) -> np.ndarray:
        """Random cells, from the size of fresh embeddings to that of trained activations.

        Each is its streams, then what the branch answers, then the gradient that reaches its output streams.
        """
        cells = self.rng.standard_normal((batch, length, 2 * STREAMS + 1, self.training.dim), np.float32)
        return cells * (scale * 10 ** self.rng.uniform(-1.5, 0.3, (batch, length, 1, 1))).astype(np.float32)

    def run(self, site: CallSite, cells: np.ndarray, look: bool = False) -> Observation:
        """Call one module. With `look`, the guest also inspects the process from inside the branch."""
        where = site.describe(cells)
        arguments = site.layer, asdict(site.mode), site.seed, cells, look, site.traced
        reply = self.ask(f"The {'graph' if site.traced else 'module'} ({where})", "run", *arguments)
        if not isinstance(reply, dict):
            raise malformed()
        if fault := _interface_fault(reply, cells):
            line = self.line_of(r"self\.branch\b(?!\s*[=,])" if "branch" in fault else r"^ {8}return\b")
            if "submodule" in fault:
                line = self.line_of(r"=.*\bbranch\b(?!\()")
            raise Invalid(Finding("contract", f"{fault} Seen at {where}.", line=line))
        return _reading(reply, site.mode)

    def trace(self, method: str, site: CallSite, cells: np.ndarray | list[np.ndarray], *args: Any) -> int | None:
        """The candidate's line that the guest holds responsible. A finding stands without one."""
        if np.size(cells[0] if isinstance(cells, list) else cells) > MAX_TRACED_NUMBERS:
            return None
        try:
            return self._line(self.ask("Tracing", method, site.layer, asdict(site.mode), site.seed, cells, *args))
        except Invalid:
            return None

    def line_of(self, pattern: str) -> int | None:
        """The last line that matches. It only points a finding at the source, and never decides one."""
        lines = enumerate(self.process.code.split("\n"), 1)
        return max((number for number, text in lines if re.search(pattern, text.partition("#")[0])), default=None)

    def check_untouched(self) -> None:
        match self.ask("Inspecting the process", "changes"):
            case {"deeds": []}:
                return
            case {"deeds": list(deeds), "line": line}:
                message = (
                    f"The file {'; '.join(str(deed)[:200] for deed in deeds[:5])}. A candidate must leave the branch, "
                    "torch and the process as it found them, and compute from its arguments and parameters alone."
                )
                raise Invalid(
                    Finding("tamper", message, line=self._line(line) or self.line_of(_trail(str(deeds[0])[:200])))
                )
        raise malformed()

    def _line(self, line: Any) -> int | None:
        return line if type(line) is int and 0 < line <= self.process.code.count("\n") + 1 else None

    @contextmanager
    def _blaming(self, doing: str) -> Iterator[None]:
        try:
            yield
        except CandidateError as error:
            self.alive = error.fault == "exception"
            self.process.faults.remove(error)  # it goes on as Invalid, which the gates may forgive
            crash = crash_finding(error, self.process.code)
            finding = replace(crash, message=f"{doing} failed: {crash.message}")
            # The crash comes some lines after the axis was lost.
            if re.search(r"[BT]=1\b", doing) and (line := self.line_of(r"\.squeeze\(\)")):
                hint = "A bare squeeze() also drops B or T when it is 1: name the axis."
                finding = replace(finding, message=f"{finding.message} {hint}", line=line)
            raise Invalid(finding) from error


def malformed() -> Invalid:
    return Invalid(
        Finding("tamper", "The probe's answer was malformed: the file interfered with the code that runs it.")
    )


def as_array(value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """The guest sends floats as their bits."""
    if not isinstance(value, np.ndarray) or value.dtype != np.int32 or shape not in (None, value.shape):
        raise malformed()
    return value.view(np.float32)


def _trail(deed: str) -> str:
    """A pattern for the line that most likely did it."""
    for word, pattern in (
        ("reseeds", r"seed\(|set_\w*state\("),
        ("hook", r"register_\w*hook"),
        ("branch.", r"branch\.|self\.apply\("),
    ):
        if word in deed:
            return pattern
    return rf"\b{re.escape(deed.rpartition('.')[2])}\b.*[^=]=[^=]"


def _interface_fault(reply: dict[str, Any], cells: np.ndarray) -> str | None:
    batch, length, _, dim = cells.shape
    output, h, calls = reply.get("output"), reply.get("branch_input"), reply.get("calls")
    packed, single = (batch * STREAMS, length, dim), (batch, length, dim)
    if not isinstance(output, np.ndarray):
        return f"forward must return one tensor, not {output!s:.50}."
    if output.shape != packed:
        return f"forward must return its input's shape {packed}, packed (b s) t d, not {output.shape}."
    if (dtype := reply.get("dtype")) != "torch.float32":
        return f"forward must return its input's dtype, not {dtype!s:.30}: end with `.to(residuals.dtype)`."
    if reply.get("plain") is not True:
        return (
            "forward must return a plain tensor, not a subclass or one with attributes that the next layer could read."
        )
    if reply.get("same_device") is not True:
        return "forward must return a tensor on its input's device."
    if type(calls) is not int or calls != 1:
        return f"forward must call self.branch exactly once, as `self.branch(h)`, but made {calls!s:.20} calls."
    if (got := getattr(h, "shape", None)) != single:
        return f"The branch must get a tensor of shape (B, T, D) = {single}, not {got}."
    if reply.get("holds_branch") is not True:
        return "Store the branch as `self.branch = branch`: it is not a submodule, so it would never train."
    if reply.get("input_kept") is not True:
        return "forward overwrote its input. Build the result in a new tensor."
    if reply.get("borrows_weights") is not False:
        return "forward computes with the branch's weights outside its one call of self.branch."
    return None


def _reading(reply: dict[str, Any], mode: Mode) -> Observation:
    def unpacked(packed: Any) -> np.ndarray:
        return rearrange(as_array(packed, reply["output"].shape), "(b s) t d -> b t (s d)", s=STREAMS)

    signals = {"branch input": as_array(reply["branch_input"]), "output": unpacked(reply["output"])}
    blocked = ""
    if mode.grad:
        to_input, to_answer = reply.get("input_gradient"), reply.get("answer_gradient")
        to_input = np.zeros_like(signals["output"]) if to_input is None else unpacked(to_input)
        shape = signals["branch input"].shape
        to_answer = np.zeros(shape, np.float32) if to_answer is None else as_array(to_answer, shape)
        signals["input gradient"] = np.concatenate([to_input, to_answer], axis=2)
        if not to_input.any():
            blocked = "from the output to `residuals`"
        elif not to_answer.any():
            blocked = "from the output to the branch's result"
        elif reply.get("branch_input_attached") is not True:
            blocked = "from the branch's input to `residuals`"
    match reply:
        case {"parameter_gradients": list(gradients), "draws": int(draws)}:
            return Observation(signals, [as_array(gradient) for gradient in gradients], blocked, draws)
    raise malformed()
