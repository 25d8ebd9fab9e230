"""What an optimizer trains: the nanoGPT, or a small MLP classifier. Both hold their answers on the trusted side."""

import hashlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ...candidate import Candidate
from ...inputs import InputError, unknown
from ...loading import TaskOptions
from ..nanogpt.experiment import Experiment
from ..nanogpt.recipe import PRESETS, Training, resolve
from ..nanogpt.text import load_text
from . import guest

LEARNER = f"{guest.__name__}.learner"
CANDIDATES_OWN = ("lr", "beta1", "beta2", "weight_decay")
MLP_OPTIONS = ("layers", "dim", "batch", "steps", "warmup", "final_lr_fraction", "clip")
MLP_DEFAULTS = {"layers": 3, "dim": 64, "batch": 128, "steps": 300, "heads": 1, "precision": "fp32"}
FEATURES, CLASSES, TEACHER_WIDTH, TRAINING_EXAMPLES, HELD_OUT_EXAMPLES = 32, 10, 32, 32768, 4096


class Problem(Protocol):
    @property
    def training(self) -> Training: ...
    @property
    def data_name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def identity(self) -> dict[str, Any]: ...
    @property
    def timeout(self) -> float: ...

    def start(self, learner: Candidate, key: int) -> dict[str, Any]:
        """Gives the learner the training split. Returns the first weights, and each one's role.

        The secret `key` decides the draws. Each tensor's elements are drawn independently from one distribution.
        """
        ...

    def loss(self, learner: Candidate, key: int, weights: Tensor) -> float:
        """The trained weights' loss on `learner.split`."""
        ...


def choose_problem(options: TaskOptions) -> Problem:
    given = {key.lower(): value for key, value in options.options.items()}
    if own := [key for key in given if key in CANDIDATES_OWN]:
        raise InputError(f"The optimizer task has no option {own[0]}: each candidate sets its own.")
    preset = (options.preset or "").lower()
    if preset not in ("", "mlp", *PRESETS):
        raise unknown("preset", preset, ["mlp", *PRESETS])
    if preset != "mlp":
        # At the gpu preset, copying parameters between the two processes would take most of the time.
        default = "cpu" if options.device == "cuda" else "quick"
        training = resolve(TaskOptions(preset or default, options=given, device=options.device))
        return Language(Experiment(training, load_text(options.data, training)))
    if options.data:
        raise InputError("The mlp preset generates its data, and takes no data file.")
    if others := [key for key in given if key not in MLP_OPTIONS]:
        raise unknown("option of the mlp preset", others[0], MLP_OPTIONS)
    training = replace(resolve(TaskOptions("quick", options=MLP_DEFAULTS | given)), preset="mlp")
    if training.layers < 2:
        raise InputError("The mlp preset needs 2 layers or more, to have a hidden matrix.")
    return Classification(training)


@dataclass(frozen=True)
class Language:
    experiment: Experiment

    @property
    def training(self) -> Training:
        return self.experiment.training

    @property
    def data_name(self) -> str:
        return self.experiment.text.name

    @property
    def description(self) -> str:
        t = self.training
        return (
            f"a character-level nanoGPT ({t.layers} layers, {t.heads} heads, width {t.dim}, no biases, a tied head) "
            f"on {self.data_name}, in batches of {t.batch} x {t.length} tokens"
        )

    @property
    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in self.experiment.identity.items() if key not in CANDIDATES_OWN}

    @property
    def timeout(self) -> float:
        return self.experiment.timeout

    def start(self, learner: Candidate, key: int) -> dict[str, Any]:
        text = self.experiment.text
        arguments = asdict(self.training), text.vocab, _seed("learner", key), learner.device, text.train
        return learner.call(f"{LEARNER}:start_gpt", *arguments)

    def loss(self, learner: Candidate, key: int, weights: Tensor) -> float:
        return self.experiment.sealed(learner, learner.call(f"{LEARNER}:state_dict", weights))


@dataclass(frozen=True)
class Classification:
    training: Training
    data_name: str = "generated classification"

    @property
    def description(self) -> str:
        t = self.training
        return (
            f"an MLP classifier ({FEATURES} correlated inputs, {t.layers} hidden GELU layers of width {t.dim}, "
            f"{CLASSES} classes) on labels from a random teacher network, in batches of {t.batch}"
        )

    @property
    def identity(self) -> dict[str, Any]:
        return {key: getattr(self.training, key) for key in ("preset", *MLP_OPTIONS)}

    @property
    def timeout(self) -> float:
        t = self.training
        return round(60 + t.steps * (0.02 * t.layers + 6 * t.batch * t.layers * t.dim**2 / 1e9))

    def start(self, learner: Candidate, key: int) -> dict[str, Any]:
        examples = _examples(key, "train", TRAINING_EXAMPLES)
        arguments = asdict(self.training), CLASSES, _seed("learner", key), learner.device, *examples
        return learner.call(f"{LEARNER}:start_mlp", *arguments)

    def loss(self, learner: Candidate, key: int, weights: Tensor) -> float:
        x, y = _examples(key, learner.split, HELD_OUT_EXAMPLES)
        return F.cross_entropy(learner.call(f"{LEARNER}:logits", weights, x).double(), y).item()


def _examples(key: int, split: str, count: int) -> tuple[Tensor, Tensor]:
    """Each key has a teacher of its own. The learner sees its inputs mixed and unevenly scaled, as real ones are."""
    teacher = _generator("teacher", key)
    first = torch.randn(FEATURES, TEACHER_WIDTH, generator=teacher) / FEATURES**0.5
    second = torch.randn(TEACHER_WIDTH, CLASSES, generator=teacher)
    rotation = torch.linalg.qr(torch.randn(FEATURES, FEATURES, generator=teacher)).Q
    causes = torch.randn(count, FEATURES, generator=_generator(split, key))
    return (causes * torch.logspace(0.5, -0.5, FEATURES)) @ rotation, ((2 * causes @ first).tanh() @ second).argmax(1)


def _generator(purpose: str, key: int) -> torch.Generator:
    return torch.Generator().manual_seed(_seed(purpose, key))


def _seed(purpose: str, key: int) -> int:
    """A hash, so that a candidate that finds one seed learns nothing of the key or of another seed."""
    return int.from_bytes(hashlib.sha256(f"{purpose} {key}".encode()).digest()[:4])
