"""The trusted side of one seed: train a model in the sandbox, and score it sealed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ....sandbox import CandidateError, Device, SandboxError
from ....sandbox.protocol import Fault
from ...candidate import Candidate
from ...evaluator import TaskError
from ...findings import Finding, Invalid
from ...sealed import CACHED_TOKENS, sealed_loss, windows
from ...task import Score
from . import guest
from .recipe import Training
from .text import Text

JOBS = f"{guest.__name__}.jobs"
CURVE_POINTS = 50
SLOWEST_FLOPS = {"cpu": 2e9, "cuda": 1e11}


@dataclass(frozen=True)
class Experiment:
    """A model's shape, its training and its text."""

    training: Training
    text: Text
    device: Device = "cpu"

    @property
    def identity(self) -> dict[str, Any]:
        return {**asdict(self.training), "text_sha256": self.text.digest}

    @property
    def timeout(self) -> float:
        """Seconds for one process: a slow device, under load, with the dearest candidate that the gates allow."""
        t = self.training
        flops = 6 * t.batch * t.length * (t.parameters + t.dim * (2 * t.layers * t.length + self.text.vocab))
        return round(120 + t.steps * (0.5 * t.layers + 3 * flops / SLOWEST_FLOPS[self.device]))

    @property
    def memory_gb(self) -> float:
        """For one process: room for the weights with AdamW's state, a step's activations, and the key-value cache."""
        t = self.training
        activations = t.batch * t.length * (200 * t.layers * t.dim + 4 * self.text.vocab)
        cache = 2 * t.layers * t.dim * min(CACHED_TOKENS, t.windows * t.length)
        return round(4 + 4 * (5 * t.parameters + activations + cache) / 2**30, 1)

    def score(self, candidate: Candidate, build: str, *arguments: Any) -> Score:
        """Trains the model that the guest function `build` makes, and scores it sealed on `candidate.split`."""
        model = asdict(self.training), self.text.vocab, self.host_seed(candidate.seed), candidate.device
        with candidate.resident() as trainer, faults_of_ours("The trainer", blameable="exception"):
            losses = trainer.call(f"{JOBS}:train", build, arguments, *model, self.text.train)
            try:
                curve = loss_curve(losses)
                return Score(self._sealed(trainer), curve=curve)
            finally:
                trainer.call(f"{JOBS}:unload")

    def sealed(self, candidate: Candidate, weights: dict[str, Tensor]) -> float:
        """The loss of the plain residual network with these weights, in a process without the candidate."""
        with candidate.fresh(code="") as process:
            process.call(f"{JOBS}:load", asdict(self.training), self.text.vocab, candidate.device, weights)
            return self._sealed(process)

    def host_seed(self, seed: int) -> int:
        """Draws the backbone and the batches. A candidate can guess `seed`, but not the text that keys this."""
        return int.from_bytes(hashlib.sha256(self.text.test.numpy().tobytes() + str(seed).encode()).digest()[:7])

    def _sealed(self, process: Candidate) -> float:
        return sealed_loss(partial(process.call, f"{JOBS}:step"), self._windows(process), self.text.vocab)

    def _windows(self, candidate: Candidate) -> Tensor:
        tokens = self.text.test if candidate.split == "test" else self.text.validation
        return windows(tokens, self.training.length, self.training.windows)


def loss_curve(losses: Tensor) -> list[tuple[int, float]]:
    """Mean training loss over each of about CURVE_POINTS stretches."""
    if len(diverged := losses.isfinite().logical_not().nonzero()):
        step = int(diverged[0])
        raise Invalid(Finding("numerics", f"Training diverged: the loss was {losses[step]} at step {step + 1}."))
    stretches = torch.arange(len(losses)).tensor_split(min(CURVE_POINTS, len(losses)))
    return [(int(stretch[-1]) + 1, round(losses[stretch].double().mean().item(), 4)) for stretch in stretches]


@contextmanager
def faults_of_ours(doing: str, blameable: Fault) -> Iterator[None]:
    """Around calls to a process that holds no candidate's code, where only one kind of fault can be the candidate's.

    A hang or a kill is the machine's doing, so the job is run again. Any other crash is our defect, and would repeat.
    """
    try:
        yield
    except CandidateError as error:
        if error.fault == blameable:
            raise
        repeatable = error.fault in ("exception", "exit") and not error.in_doubt
        raise (TaskError if repeatable else SandboxError)(f"{doing} failed: {error}\n{error.traceback}") from error
