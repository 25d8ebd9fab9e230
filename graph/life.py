"""The steps in the life of one node. Each can run again after a resume, and then pays for nothing twice."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from inspect import isawaitable
from random import Random
from statistics import mean
from typing import TypeVar, cast

from ..agents import Context, Operator, Reviewer, Role, UnusableReply
from ..benchmarks import Finding, Outcome, Program, TaskError
from ..knowledge import Ledger, Node, Review, Status
from ..knowledge.literature import Paper
from ..knowledge.source import fingerprint, swaps_names
from .audit import broken_task, check_job
from .events import RunError
from .launch import Launch
from .racing import SPOT_CHECK_EVERY, is_behind, is_front_runner, lag, leader
from .strategies import Plan, Turn

T = TypeVar("T")


async def _result(value: T | Awaitable[T]) -> T:
    """A role's methods may be plain or async."""
    return cast(T, await value if isawaitable(value) else value)


@dataclass(repr=False)
class Life:
    session: Launch
    pending: int | None  # the id of a node to go on with; None makes a new one
    revisit: bool = False  # it has a verdict already, but lacks seeds or a review
    node: Node = field(init=False)
    _papers: Sequence[Paper] = ()
    _neighbours: Sequence[Node] = ()

    @property
    def ledger(self) -> Ledger:
        return self.session.ledger

    @property
    def rejected(self) -> bool:
        return self.node.status in ("duplicate", "invalid", "failed")

    async def select(self) -> None:
        self.ledger.notice_decisions()
        if self.pending is not None:
            self.node = self.ledger.store.node(self.pending)
            self.node.review_round += self.revisit
            return
        standings, id = self.ledger.standings, len(self.ledger.standings.entries)
        turn = Turn(
            id, standings, self.session.bench.team.operators, self._rng(id, ""), self.session.unmeasured_starts()
        )
        plan = self.session.strategy.select(turn)
        parents = [parent.id for parent in plan.parents]
        self.node = Node(
            id=id, operator=plan.operator.name, island=plan.island, repairs=self._repair_number(plan, turn)
        )
        if plan.operator.takes == "pair":
            self.node.shortlist = parents
        else:
            self.node.parents = parents
        self.ledger.save(self.node)

    def _repair_number(self, plan: Plan, turn: Turn) -> int:
        """Also holds every strategy, a user's too, to the rule that only a repair takes a faulty parent."""
        if all(parent.sound or parent in turn.unmeasured for parent in plan.parents):
            return 0
        tries = self.ledger.standings.repairable.get(plan.parents[0].id)
        if not plan.operator.repairs or len(plan.parents) != 1 or tries is None:
            raise RunError(f"The strategy gave {plan.operator.name} a parent that is not sound, and awaits no repair.")
        return tries + 1

    async def propose(self, operator: Operator) -> None:
        node = self.node
        context = self._context(operator, node.shortlist or node.parents)
        try:
            if node.shortlist:
                context.parents = await _result(operator.choose(context))
                node.parents = [parent.id for parent in context.parents]
                if len(set(node.parents) & set(node.shortlist)) != 2:
                    raise RunError(f"{operator.name}.choose must return two of the nodes that it was offered.")
            program = await _result(operator.propose(context))
        except UnusableReply as error:
            node.name, node.author = f"{node.operator} {node.id}", context.author
            node.reject("failed", [Finding("reply", str(error))])
            return
        if not isinstance(program, Program):
            raise RunError(f"{operator.name}.propose must return a Program, not {program!r:.80}.")
        node.author = context.author
        node.adopt(program, keep_theory=self.session.settings.mode == "theory_code")
        self.ledger.save(self.node)

    async def duplicate(self) -> None:
        node, store = self.node, self.ledger.store
        digest, task = fingerprint(node.code_content), self.session.bench.task
        twins = store.twins(digest)
        if node.id in twins:
            return
        for twin in map(store.node, twins):
            if swaps_names(twin.code_content, node.code_content, task.preamble + task.runtime):
                continue
            # Renaming can be the very repair that a rejected program needs.
            renaming_matters = twin.status in ("invalid", "failed")
            if not renaming_matters or fingerprint(twin.code_content, False) == fingerprint(node.code_content, False):
                node.reject("duplicate", [Finding("duplicate", f"It is node {twin.id}, but for names and comments.")])
                return
        store.add_fingerprint(node.id, digest)

    async def harness(self) -> None:
        node = self.node
        if not node.checked:
            try:
                node.findings, node.translation_digest = await self.session.admit(node.code_content)
            except TaskError as error:
                await self._task_raised(error, None)
                return
            self._stop_if_tasks_own(node.findings)
            node.checked = True
            self.ledger.save(self.node)
        if node.findings:
            node.reject("invalid", node.findings)
        elif node.translation_digest:
            self._reject_equal_translation()
        if node.is_start and not self.rejected:
            self.session.past_gates[node.id].set()

    def _reject_equal_translation(self) -> None:
        """Only among nodes that passed their gates: a faulty program may have the same translation as its repair."""
        node, store = self.node, self.ledger.store
        digest = f"translation:{node.translation_digest}"
        twins = store.twins(digest)
        if node.id in twins:
            return
        for twin in (self.ledger.standings.entries[id] for id in twins):
            failed_an_audit = twin.status == "revoked" and twin.stopped_by
            # The task's own starts are the baselines, even if a user's copy of one got through the gates first.
            if not failed_an_audit and not node.is_tasks_own:
                message = f"It computes the same as node {twin.id}: their translations are equal."
                node.reject("duplicate", [Finding("duplicate", message)])
                return
        store.add_fingerprint(node.id, digest)

    async def benchmark(self) -> None:
        try:
            if self.session.settings.racing and not self.node.is_start and self.node.id % SPOT_CHECK_EVERY:
                await self._race()
            else:
                await self._measure(self.session.bench.seeds()[len(self.node.scores) :])
        except TaskError as error:
            unmeasured = set(self.session.bench.seeds()) - set(self.ledger.store.trials(self.node.id))
            await self._task_raised(error, min(unmeasured))

    async def _race(self) -> None:
        node, paid_for = self.node, self.ledger.store.trials(self.node.id, "validation")
        self.session.racers[node.id] = node.scores
        try:
            while not self.rejected and (seeds := self.session.bench.seeds()[len(node.scores) :]):
                if node.scores and seeds[0] not in paid_for and not await self._earns_a_seed():
                    return
                await self._measure(seeds[: self._seeds_at_once()])
        finally:
            del self.session.racers[node.id]

    def _seeds_at_once(self) -> int:
        """One, until so few nodes are left that slots would stand idle."""
        session = self.session
        return 1 if self.revisit else max(1, session.sandbox.slots // (session.total - session.done))

    async def _earns_a_seed(self) -> bool:
        """All but the front runner give way to other work, which may bring a leader that settles their case."""
        session, ledger, scores = self.session, self.ledger, self.node.scores
        ledger.notice_decisions()

        def beaten() -> bool:
            return is_behind(ledger.standings, scores, final=self.revisit)  # a decision replaces the standings

        if not self.revisit and not is_front_runner(ledger.standings, scores, session.racers.values()):
            await session.slots.spare(rank=lag(ledger.standings, scores), unless=beaten)
        if beaten() and (ahead := leader(ledger.standings)):
            self.node.raced_against = ahead.id
            return False
        return True

    async def _measure(self, seeds: Sequence[int]) -> None:
        trials = (self.session.trial(self.node, seed) for seed in seeds)
        for outcome in await asyncio.gather(*trials, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            self._record(outcome)

    def _record(self, outcome: Outcome) -> None:
        if outcome.metric is not None:
            self.node.scores.append(outcome.metric)
            self.node.feedback = outcome.feedback
        elif not self.rejected:
            self._stop_if_tasks_own(outcome.findings)
            self.node.reject(outcome.status, list(outcome.findings))

    def _stop_if_tasks_own(self, findings: Sequence[Finding]) -> None:
        if findings and self.node.is_tasks_own:
            raise broken_task(self.node.name, findings[0])

    async def _task_raised(self, error: TaskError, seed: int | None) -> None:
        """An odd answer may have tripped the task. If its own starting programs trip it too, the task is broken."""
        if self.node.is_tasks_own:
            raise error
        await self.session.slots.run(check_job, self.session.bench, seed)
        self.session.emit("note", f"Node {self.node.id}: {error}")
        # The scorer's source and values may hold answers, so agents get no traceback.
        self.node.task_error = str(error)
        message = "The task's own code raised on this program's answer, which may have the wrong type or shape."
        self.node.reject("failed", [Finding("task-error", message)])

    async def prior_art(self) -> None:
        self._papers, ids = await asyncio.to_thread(self.session.prior_art, self.node)
        self._neighbours = [self.ledger.node(id) for id in ids]

    async def review(self, reviewer: Reviewer) -> None:
        node = self.node
        if node.status == "duplicate":  # found out after its gates, with no fault to diagnose
            return
        if node.is_tasks_own or node.marks.get(reviewer.name) is not None:
            return
        can_win = not self.rejected and len(node.scores) == len(self.session.bench.seeds())
        if not (can_win or reviewer.judges_soundness) or (reviewer.prior_art and node.is_start):
            return
        context = self._context(reviewer, node.parents)
        if reviewer.prior_art:
            context.papers, context.neighbours = self._papers, self._neighbours
        try:
            review = await _result(reviewer.review(context))
        except UnusableReply as error:
            review = Review(score=None, text=str(error))
        if not isinstance(review, Review):
            raise RunError(f"{reviewer.name}.review must return a Review, not {review!r:.80}.")
        node.reviews = [earlier for earlier in node.reviews if earlier.reviewer != reviewer.name]
        node.reviews.append(review.model_copy(update={"reviewer": reviewer.name, "author": context.author}))

    async def verdict(self) -> None:
        node = self.node
        order = [reviewer.name for reviewer in self.session.bench.team.reviewers]
        node.reviews.sort(key=lambda review: [*order, review.reviewer].index(review.reviewer))
        node.marks = {review.reviewer: review.score for review in node.reviews}
        if not self.rejected:
            node.status, node.reason = await self._standing()
        node.finished_at = time.time()
        self.ledger.notice_decisions()
        self.ledger.save(node)
        if node.metric is not None:
            self.session.slots.reconsider()
        self.session.write_best()
        self.session.done += not self.revisit
        self.session.emit("node", node.reason, self.ledger.standings.entries[node.id].model_copy())

    async def _standing(self) -> tuple[Status, str]:
        node, seeds, implausible = self.node, len(self.session.bench.seeds()), self.session.bench.task.implausible
        if len(node.scores) < seeds:
            return "raced_out", f"Behind node {node.raced_against} after {len(node.scores)} of {seeds} seeds."
        node.metric, node.raced_against = mean(node.scores), None
        if implausible and not node.is_tasks_own:
            await self.session.baselines_ready.wait()
            starts = self.ledger.standings.starts()
            baselines = [start.metric for start in starts if start.is_tasks_own and start.metric is not None]
            try:
                reason = implausible(node.metric, baselines)
            except Exception as error:  # the task's own code may raise anything, and would on every resume
                reason = f"The task's `implausible` raised {error!r:.200}."
            if reason:
                return "held", reason if isinstance(reason, str) else "The task finds this metric implausible."
        return "scored", ""

    def _rng(self, id: int, role: str) -> Random:
        return Random(f"{self.session.settings.seed}/{id}/{role}")

    def _context(self, role: Role, parents: Sequence[int]) -> Context:
        session = self.session
        return Context(
            role=role.name,
            task=session.bench.task,
            mode=session.settings.mode,
            node=self.node,
            parents=[self.ledger.node(id) for id in parents],
            ledger=self.ledger,
            rng=self._rng(self.node.id, role.name),
            prompts=session.prompts,
            models=session.models,
            ensemble=session.bench.team.ensemble(role),
        )
