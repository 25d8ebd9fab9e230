"""The costly things that a search, an audit or a chat may need. Each is set up at its first use."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import tenacity

from ..agents.plugins import IN_MEMORY
from ..agents.prompting import Prompts
from ..agents.roles.team import Team
from ..benchmarks import (
    Admission,
    Evaluator,
    InputError,
    Outcome,
    Split,
    Task,
    TaskError,
    TaskOptions,
    environment,
    load_task,
)
from ..benchmarks.secret import user_secret
from ..benchmarks.task import Scorer
from ..sandbox import SandboxError, host_device, open_sandbox
from .settings import Settings

if TYPE_CHECKING:
    from ..knowledge.literature import Retriever

T = TypeVar("T")
SANDBOX_TRIES = 4
_SEEDS_PER_LOOK, _LOOKS_PER_RUN = 100, 1000


class Resources:
    def __init__(self, settings: Settings, run_secret: str | None = None) -> None:
        self.settings = settings
        self.run_secret = run_secret
        self._closing = threading.Event()

    @cached_property
    def secret(self) -> str:
        """What keys `candidate.rng`. A run keeps the one that it began with, on any machine."""
        return self.run_secret or user_secret()

    @cached_property
    def task(self) -> Task:
        settings = self.settings
        if settings.task != IN_MEMORY:
            if self.run_secret and Path(settings.task).is_absolute() and not Path(settings.task).exists():
                raise InputError(f"The task {settings.task} is gone. If it has moved, name its new place with --task.")
            options = TaskOptions(settings.preset, settings.data, settings.options, settings.device or host_device())
            return load_task(settings.task, options)
        if settings.task_object is None:
            raise InputError("This run's task was a Python object. Pass it again as `task`, to Search.resume or Run.")
        if settings.preset or settings.data or settings.options:
            raise InputError("A Task object is complete, and takes no preset, data or options.")
        return settings.task_object

    @cached_property
    def team(self) -> Team:
        return Team(self.task, self.settings.model, self.settings.roles)

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.task, self.settings.mode, self.settings.prompts, len(self.seeds()))

    @cached_property
    def retriever(self) -> "Retriever":
        from ..knowledge.literature import Library, Retriever

        return Retriever(self.task.literature, Library())

    @cached_property
    def evaluator(self) -> Evaluator:
        kind, slots, device = self.settings.sandbox, self.settings.slots, self.settings.device
        return Evaluator(self.task, open_sandbox(kind, environment(self.task), slots=slots, device=device), self.secret)

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        """A thread for each slot, so that jobs are served in order."""
        return ThreadPoolExecutor(self.evaluator.sandbox.slots, "slot")

    def seeds(self, count: int | None = None, look: int = 0) -> list[int]:
        """The search's seeds, or those of a look at the test split. No two of these sets meet."""
        searched = self.settings.seeds or self.task.seeds
        first = self.settings.seed * _LOOKS_PER_RUN * _SEEDS_PER_LOOK + look * max(searched, _SEEDS_PER_LOOK)
        return list(range(first, first + (count or searched)))

    def admit(self, code: str, seed: int) -> Admission:
        return self._retried(self.evaluator.admit, code, seed)

    def score(
        self, code: str, seed: int, split: Split = "validation", scorer: Scorer | None = None, translation: str = ""
    ) -> Outcome:
        return self._retried(self.evaluator.score, code, seed, split, scorer, translation)

    def _retried(self, job: Callable[..., T], *arguments: Any) -> T:
        """A fault of the sandbox or the task says nothing about the candidate, so the job runs again."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(SandboxError),
            stop=tenacity.stop_after_attempt(SANDBOX_TRIES) | tenacity.stop_when_event_set(self._closing),
            wait=tenacity.wait_exponential(0.25),
            sleep=self._closing.wait,  # pyright: ignore[reportArgumentType]
            reraise=True,
        )
        with suppress(TaskError):
            return retrying(job, *arguments)
        return retrying(job, *arguments)

    def close(self) -> None:
        self._closing.set()
        if "evaluator" in vars(self):
            self.evaluator.sandbox.close()
        if "pool" in vars(self):
            self.pool.shutdown(cancel_futures=True)
