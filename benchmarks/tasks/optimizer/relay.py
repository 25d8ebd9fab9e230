"""The trusted side of training. It carries gradients to the optimizer's process, and parameters back.

Guaranteed: the optimizer meets no data, model or loss, gets one gradient a step, and is timed from outside.
It is shown each tensor with its rows and columns in a secret order: see `shuffle.py`.
Only detected: the size of its state, measured in its own process. The sandbox's memory limit is the hard bound.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....sandbox import CandidateError
from ...candidate import Candidate
from ...evaluator import TaskError
from ...findings import Finding, Invalid
from ...task import Score
from ..nanogpt.experiment import loss_curve as loss_curve
from ..nanogpt.guest.trainer import lr_factor
from . import guest
from .problems import LEARNER, Problem
from .shuffle import Shuffle, flat, scrambled

HOST = f"{guest.__name__}.host"
TRIAL_STEPS = 20
MAX_STATE_RATIO = 16  # to the parameters' bytes; SOAP needs up to 11
STATE_ALLOWANCE = 2**19  # for the code itself and small Python objects
MAX_TIME_RATIO = 10  # to the forward and backward passes
TIME_ALLOWANCE = 2.0  # seconds, for late imports and a busy machine
HANG_SECONDS = 30.0  # one call that overruns by this much is not waited for


class _TooSlow(Invalid):
    pass


@dataclass(frozen=True)
class Relay:
    problem: Problem

    def trial(self, candidate: Candidate) -> None:
        """A probe: the first steps of real training, which the optimizer cannot tell from the real thing."""
        key = _draw_key(candidate)
        with candidate.fresh(code="") as learner:
            self._train_twice_if_slow(candidate, learner, key, min(TRIAL_STEPS, self.problem.training.steps))

    def score(self, candidate: Candidate) -> Score:
        key, steps = _draw_key(candidate), self.problem.training.steps
        with candidate.fresh(code="") as learner:
            weights, losses = self._train_twice_if_slow(candidate, learner, key, steps)
            with _our_fault():
                return Score(self.problem.loss(learner, key, weights), curve=loss_curve(losses))

    def _train_twice_if_slow(
        self, candidate: Candidate, learner: Candidate, key: int, steps: int
    ) -> tuple[Tensor, Tensor]:
        try:
            return self._train(candidate, learner, key, steps)
        except _TooSlow:  # the machine may have stalled
            return self._train(candidate, learner, key, steps)

    def _train(self, candidate: Candidate, learner: Candidate, key: int, steps: int) -> tuple[Tensor, Tensor]:
        """The last weights and each step's loss. The optimizer's process has ended when this returns."""
        settings, losses = asdict(self.problem.training), torch.zeros(steps)
        with _our_fault():
            first = self.problem.start(learner, key)
        rng = np.random.default_rng(key)
        weights = flat([scrambled(weight, rng) for weight in first["weights"]])  # always in the model's order
        shuffle = Shuffle([weight.shape for weight in first["weights"]], rng)
        with candidate.fresh(timeout=HANG_SECONDS) as optimizer:
            shown = shuffle.split(shuffle.apply(weights))
            breach = optimizer.call(f"{HOST}:construct", shown, first["roles"], settings["steps"], candidate.device)
            if breach is not None:
                raise Invalid(Finding("contract", str(breach)[:300]))
            learner_setup, optimizer_setup = learner.seconds, optimizer.seconds
            for step in range(steps):
                with _our_fault():
                    losses[step], gradients = learner.call(f"{LEARNER}:gradients", weights, step)
                learning = learner.seconds - learner_setup
                optimizer.timeout = optimizer_setup + MAX_TIME_RATIO * learning + HANG_SECONDS
                _check_finite(gradients, step, "the gradients at its parameters")
                answer = optimizer.call(f"{HOST}:step", shuffle.apply(gradients), lr_factor(step, settings))
                weights = shuffle.undo(_parameters(answer, weights))
                _check_finite(weights, step + 1, "the parameters")
                _check_time(optimizer.seconds - optimizer_setup, learning, step + 1)
                if step + 1 in (TRIAL_STEPS, steps // 2, steps):
                    _check_state(optimizer.call(f"{HOST}:state_bytes"), weights.nbytes, step + 1)
        return weights, losses


def _draw_key(candidate: Candidate) -> int:
    """Everything random in one training follows from this. Seeds can be guessed, so nothing follows from them alone."""
    return int.from_bytes(candidate.rng.bytes(16))


@contextmanager
def _our_fault() -> Iterator[None]:
    try:
        yield
    except CandidateError as error:
        raise TaskError(f"A process with none of the candidate's code failed: {error}\n{error.traceback}") from error


def _parameters(answer: Any, before: Tensor) -> Tensor:
    if isinstance(answer, Tensor) and answer.shape == before.shape and answer.dtype == before.dtype:
        return answer
    raise Invalid(Finding("contract", "`step` must update the parameters in place, and keep their shapes and dtype."))


def _check_finite(values: Tensor, steps: int, what: str) -> None:
    if not np.isfinite(values.numpy()).all():  # torch would wake its threads, which then spin on other slots' cores
        message = (
            f"Training diverged: after step {steps}, {what} hold NaN or infinity. "
            "Look for a division by a moment or norm that can be zero, or lower the learning rate."
        )
        raise Invalid(Finding("numerics", message))


def _check_time(optimizer: float, learner: float, steps: int) -> None:
    if optimizer > MAX_TIME_RATIO * learner + TIME_ALLOWANCE:
        message = (
            f"`step` took {1000 * optimizer / steps:.0f} ms on average, {optimizer / learner:.0f} times the forward "
            f"and backward pass; the limit is {MAX_TIME_RATIO} times. It was timed twice. "
            "Refresh costly factorisations only every few steps, and do not loop over elements in Python."
        )
        raise _TooSlow(Finding("step-time", message))


def _check_state(held: Any, parameters: int, steps: int) -> None:
    if type(held) is not int:
        raise Invalid(Finding("tampering", "The measure of the optimizer's state was not a number."))
    if held > MAX_STATE_RATIO * parameters + STATE_ALLOWANCE:
        message = (
            f"After step {steps} the optimizer keeps {min(held, 2**60) / parameters:.0f} times the parameters' "
            f"memory; the limit is {MAX_STATE_RATIO} times. Keep running averages, not a history."
        )
        raise Invalid(Finding("state-size", message))
