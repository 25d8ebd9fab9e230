"""Scores one seed at a time, and pays for none twice."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from ..benchmarks import Outcome, Split
from ..knowledge import Node, Store
from .job_queue import IN_TURN
from .jobs import Jobs
from .opened_files import OpenedFiles
from .scorer_calls import charged_to


class Trials:
    def __init__(self, jobs: Jobs, store: Store, opened_files: OpenedFiles) -> None:
        self._jobs, self._store, self._opened_files = jobs, store, opened_files
        # A job runs to its end even if its step was cancelled. Whoever asks for it next waits for that one.
        self._queued: dict[tuple[object, ...], Future[Outcome]] = {}

    def submit(
        self, node: Node, seed: int, split: Split = "validation", ablation: str = "", rank: float = IN_TURN
    ) -> Future[Outcome]:
        """One seed of a node, or of the node under one of the task's ablations."""
        scorer = self._jobs.task.ablations[ablation].score if ablation else None

        def measure() -> Outcome:
            payer = node.id if seed in self._jobs.seeds else None  # confirmation is no part of what a node costs
            return charged_to(payer, self._jobs.score, node.program, seed, split, scorer, self._store.translation(node))

        return self._stored_or_queued(measure, node.id, seed, split, ablation, rank, not node.is_tasks_own)

    async def run(self, node: Node, seed: int, split: Split = "validation", ablation: str = "") -> Outcome:
        return await asyncio.wrap_future(self.submit(node, seed, split, ablation))

    async def reference(self, name: str, seed: int) -> Outcome:
        measure = partial(self._jobs.score, "", seed, scorer=self._jobs.task.references[name])
        return await asyncio.wrap_future(self._stored_or_queued(measure, name, seed, "validation", "", IN_TURN, False))

    def _stored_or_queued(
        self,
        measure: Callable[[], Outcome],
        subject: int | str,
        seed: int,
        split: Split,
        ablation: str,
        rank: float,
        can_be_at_fault: bool,
    ) -> Future[Outcome]:
        """A failure of the task's own program is no verdict. It is not stored, so a resume tries again."""

        def measure_and_store() -> Outcome:
            outcome = measure()
            self._opened_files.keep(self._store)
            if can_be_at_fault or outcome.metric is not None:
                self._store.add_trial(subject, split, seed, outcome, ablation)
            return outcome

        key = subject, seed, split, ablation
        if (queued := self._queued.get(key)) and not queued.done():
            return queued
        if stored := self._store.trials(subject, split, ablation).get(seed):
            done: Future[Outcome] = Future()
            done.set_result(stored)
            return done
        self._queued[key] = future = self._jobs.queue.submit(measure_and_store, rank)
        future.add_done_callback(lambda _: self._queued.pop(key, None))
        return future
