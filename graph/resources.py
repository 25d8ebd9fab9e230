"""What a run's settings name, loaded."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..agents.models.checks import prompt_tokens
from ..agents.models.endpoints import Endpoint
from ..agents.plugins import IN_MEMORY
from ..agents.prompting import Prompts
from ..agents.roles.team import Team
from ..benchmarks import Evaluator, InputError, Task, TaskOptions, environment, load_task
from ..benchmarks.needs import refuse_mounted
from ..benchmarks.secret import user_secret
from ..knowledge import Store
from ..sandbox import Device, offered_device, open_sandbox
from .jobs import Jobs, seeds_of
from .opened_files import OpenedFiles
from .scorer_calls import ScorerCalls
from .settings import Settings

if TYPE_CHECKING:
    from ..knowledge.literature import Retriever


class Resources:
    """The costly things that a search, an audit or a chat may need. Each is set up at its first use."""

    def __init__(self, settings: Settings, run_secret: str | None = None, store: Store | None = None) -> None:
        """`store` is the run's, for the calls that its scorer makes outside a search."""
        self.settings = settings
        self.run_secret = run_secret
        self.scorer_calls = ScorerCalls(settings, store)
        self.opened_files = OpenedFiles(settings)

    @cached_property
    def secret(self) -> str:
        """What keys `candidate.rng`. A run keeps the one that it began with, on any machine."""
        return self.run_secret or user_secret()

    @cached_property
    def offered_device(self) -> Device:
        """Where jobs can run, which with Ray need not be this machine."""
        return self.settings.device or offered_device(self.settings.sandbox)

    @cached_property
    def task(self) -> Task:
        settings = self.settings
        if settings.task != IN_MEMORY:
            if Path(settings.task).is_absolute() and not Path(settings.task).exists():
                raise InputError(f"Cannot read {settings.task}: it does not exist. Name the task's file with --task.")
            shaping = settings.preset, settings.data, settings.options, self.offered_device, settings.sandbox
            with self.opened_files.loading():
                return load_task(settings.task, TaskOptions(*shaping, start=next(iter(settings.start), None)))
        if settings.task_object is None:
            raise InputError("This run's task was a Python object. Pass it again as `task`, to Search.resume or Run.")
        if settings.preset or settings.data or settings.options:
            raise InputError("A Task object is complete, and takes no preset, data or options.")
        return settings.task_object

    @cached_property
    def seeds(self) -> list[int]:
        return seeds_of(self.settings, self.task)

    @cached_property
    def team(self) -> Team:
        return Team(self.task, self.settings.model, self.settings.roles)

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.task, self.settings.mode, self.settings.prompts, len(self.seeds))

    @cached_property
    def endpoints(self) -> dict[str, Endpoint]:
        """Of the team's models."""
        labels = self.team.model_labels()
        if self.settings.base_url and not labels:
            raise InputError("--base-url names a server, but no model is named. Add --model.")
        return {label: self.settings.endpoint(label) for label in labels}

    @property
    def prompt_tokens(self) -> int:
        """About how long the search's prompts get."""
        return prompt_tokens(self.prompts.system, max((start.code for start in self.task.starts), key=len))

    @cached_property
    def retriever(self) -> "Retriever":
        from ..knowledge.literature import Library, Retriever

        return Retriever(self.task.literature, Library())

    @cached_property
    def evaluator(self) -> Evaluator:
        settings, task = self.settings, self.task
        if settings.out:
            refuse_mounted(task, settings.out, "the run folder")
        device = self.offered_device if settings.device or task.gpu else "cpu"
        sandbox = open_sandbox(settings.sandbox, environment(task), slots=settings.slots, device=device)
        return Evaluator(task, sandbox, self.secret, self.scorer_calls.for_job, self.opened_files.watching)

    @cached_property
    def jobs(self) -> Jobs:
        return Jobs(self.evaluator, self.seeds)

    def close(self) -> None:
        self.scorer_calls.stop()
        if "evaluator" in vars(self):
            self.jobs.close()
        self.scorer_calls.close()
