"""A pool of workers, each taking one node at a time through the graph, so that no sandbox waits for a generation."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, repeat, takewhile

from langsmith import tracing_context

from ..agents.models.budget import BudgetSpent
from ..benchmarks import TaskError
from ..knowledge import Ledger, NodeSummary
from .audit import audit_nodes, check_job, gates_digest
from .conclusion import HOW_TO_CONFIRM
from .confirmation import confirm
from .events import RunError
from .intervals import is_steady
from .launch import Launch
from .life import Life
from .node_graph import Machine
from .racing import is_behind, lag
from .strategies import Cliff, Islands

_CAP_ADVICE = "To go on, resume with a higher --max-cost, or a lower max_tokens for the model."
_WORKERS_PER_SLOT = 4  # with a model, most nodes in flight are waiting for it
_LOOKS_A_LAUNCH = 3  # another follows only if the last one ruled a leader out
_CONTROL_EVERY = 3  # rejections in a row
_NOT_THE_TASKS_DOING = ("reply", "duplicate", "syntax", "size")


class Scheduler:
    def __init__(self, session: Launch, machine: Machine) -> None:
        self._session = session
        self._machine = machine
        self._rejected: dict[int, str] = {}  # in this launch, with the check that did it
        self._out_of_money = False
        self._asked_again: set[int] = set()  # for a review, in this launch

    async def run(self) -> None:
        session = self._session
        try:
            with tracing_context(enabled=False):  # LangChain would upload prompts if the environment asked it to
                if session.only_confirms:
                    session.may_train.set()
                else:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(self._search(group))
                await self._settle()
                for _ in range(_LOOKS_A_LAUNCH):
                    if not await confirm(session):
                        break
                    await self._settle()
        except* BudgetSpent as spent:  # not even the first call fits
            raise RunError(f"{spent.exceptions[0]} {_CAP_ADVICE}") from None
        finally:
            await session.models.aclose()

    async def _search(self, group: asyncio.TaskGroup) -> None:
        session = self._session
        entries = session.ledger.standings.entries
        pending = [entry for entry in entries if entry.status == "pending"]
        proposals = chain((e.id for e in pending if not e.is_start), repeat(None, session.total - len(entries)))
        slots = session.sandbox.slots
        workers = session.settings.workers or (slots * _WORKERS_PER_SLOT if session.models.endpoints else slots + 1)
        # Enough to fill the slots. The others wait, so that even a short search breeds from measured nodes.
        early_workers = min(slots, workers - 1) if self._may_propose_early() else 0

        if session.settings.confirm_leaders and not session.confirmable:
            session.emit(
                "note", f"This task has one seed and no test split, so no gain can be confirmed. {HOW_TO_CONFIRM}"
            )
        starts = {entry.id: group.create_task(self._live_start(entry.id)) for entry in pending if entry.is_start}
        await session.models.preflight()  # meanwhile the sandbox warms up, and the starting nodes face their gates
        session.may_train.set()
        if early_workers:
            await asyncio.gather(*(session.past_gates[id].wait() for id in starts))
        for _ in range(early_workers):
            group.create_task(self._work(proposals))
        await asyncio.gather(*(task for id, task in starts.items() if entries[id].is_tasks_own))
        session.baselines_ready.set()
        self._warn_if_seeds_change_nothing()
        # Queued now, they keep the slots busy while proposals are written.
        for name in session.bench.task.references:
            for seed in session.bench.seeds():
                group.create_task(session.reference_trial(name, seed))
        await asyncio.gather(*starts.values())
        await self._examine_heirs()
        await self._revisit([*self._unreviewed(), *session.ledger.standings.raced_out_in_vain()], lambda _: True)
        for _ in range(workers - early_workers):
            group.create_task(self._work(proposals))

    def _warn_if_seeds_change_nothing(self) -> None:
        session = self._session
        scores = [entry.scores for entry in session.ledger.standings.starts() if entry.is_tasks_own and entry.scores]
        if session.settings.confirm_leaders and all(len(own) > 1 and is_steady(own) for own in scores):
            note = (
                "The starting programs score the same on every seed. Where seeds change nothing, they confirm nothing."
            )
            session.emit("note", f"{note} {HOW_TO_CONFIRM}")

    async def _settle(self) -> None:
        """Finishes the work on any node that could still turn out to be the best."""
        session, ledger = self._session, self._session.ledger

        def could_lead(entry: NodeSummary) -> bool:
            return not (session.settings.racing and is_behind(ledger.standings, entry.scores, final=True))

        if session.only_confirms:
            return
        await self._examine_heirs()
        await self._revisit(ledger.standings.raced_out_in_vain(), lambda _: True)
        while not self._out_of_money:
            standings = ledger.standings
            raced_out = [e for e in standings.entries if e.status == "raced_out" and (e.sound or e.unreviewed)]
            raced_out.sort(key=lambda entry: lag(standings, entry.scores))
            if not await self._revisit(raced_out, could_lead) + await self._revisit(self._unreviewed(), lambda _: True):
                return

    def _unreviewed(self) -> list[NodeSummary]:
        """Those that this launch has not yet asked about again."""
        entries = [entry for entry in self._session.ledger.standings.unreviewed() if entry.id not in self._asked_again]
        self._asked_again.update(entry.id for entry in entries)
        return entries

    async def _revisit(self, entries: Sequence[NodeSummary], wanted: Callable[[NodeSummary], bool]) -> int:
        """Takes nodes through the graph again, and counts them. Each is `wanted` or not when its turn comes."""
        queue, taken = filter(wanted, entries), []

        async def work() -> None:
            for entry in takewhile(lambda _: not self._out_of_money, queue):
                taken.append(entry)
                await self._live(entry.id, revisit=True)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(entries), self._session.settings.workers or self._session.sandbox.slots + 1)):
                group.create_task(work())
        return len(taken)

    async def _examine_heirs(self) -> None:
        """The descendants of a revoked node whose audit could not run, unless it had other gates than ours."""
        session = self._session
        session.ledger.notice_decisions()
        standings, ours = session.ledger.standings, ("", gates_digest(session.bench.task))
        doubts = [(entry, standings.ruling(entry.id).doubt) for entry in standings.entries if entry.unexamined]
        if heirs := [entry for entry, doubt in doubts if doubt and doubt.gates in ours]:
            audits = audit_nodes(Ledger(session.ledger.store), session.bench, heirs, [], binding=True)
            for audit in await asyncio.to_thread(list, audits):
                if audit.error:
                    session.emit("note", f"Node {audit.node}: {audit.error}")
            session.ledger.notice_decisions()
            session.write_best()

    def _may_propose_early(self) -> bool:
        """Whether proposals may be written while the starting nodes train. Only a model's take long enough to gain."""
        session = self._session
        explorers = [role for role in session.bench.team.operators if role.takes == "sound" and role.share > 0]
        # Greedy needs the starts' metrics, and so may a strategy or a `propose` method that a user wrote.
        needs_no_metrics = type(session.strategy) in (Cliff, Islands) and all(role.needs_model for role in explorers)
        user_gave_starts = any(entry.author == "user" for entry in session.ledger.standings.starts())
        return bool(explorers) and needs_no_metrics and not user_gave_starts

    async def _live_start(self, id: int) -> None:
        await self._live(id)
        self._session.past_gates[id].set()

    async def _work(self, proposals: Iterator[int | None]) -> None:
        for id in proposals:
            if self._out_of_money:
                return
            await self._live(id)

    async def _live(self, id: int | None, revisit: bool = False) -> None:
        life = Life(self._session, id, revisit)
        try:
            await self._machine.ainvoke({"node": id}, context=life)
        except BudgetSpent as spent:
            self._stop_spending(spent)
            return
        if life.rejected and not life.node.is_start and not revisit:
            await self._count_failure(life.node)

    def _stop_spending(self, spent: BaseException) -> None:
        if not self._out_of_money:
            self._session.emit("note", f"{spent} {_CAP_ADVICE}")
        self._out_of_money = True

    async def _count_failure(self, entry: NodeSummary) -> None:
        """In a row by number, not by finishing time: rejections come quickly, while good nodes are still training."""
        session, rejected = self._session, self._rejected
        rejected[entry.id] = entry.stopped_by
        row = [
            *takewhile(rejected.__contains__, count(entry.id - 1, -1)),
            *takewhile(rejected.__contains__, count(entry.id)),
        ]
        if len(row) % _CONTROL_EVERY == 0:
            await self._check_task([id for id in row if rejected[id] not in _NOT_THE_TASKS_DOING])
        if len(row) >= session.settings.patience and session.done < session.total:
            tally = ", ".join(f"{check} {n}" for check, n in Counter(map(rejected.get, row)).most_common())
            raise RunError(
                f"{len(row)} proposals in a row were rejected ({tally}). The latest: {entry.reason} "
                "Try a stronger model, or raise `patience`."
            )

    async def _check_task(self, rejected: Sequence[int]) -> None:
        """A task that breaks midway, as when its data is lost, may look like faults of the nodes. Those start again."""
        session, store = self._session, self._session.ledger.store
        failures = [{seed for seed, trial in store.trials(id).items() if trial.metric is None} for id in rejected]
        try:
            for seed in {min(seeds, default=None) for seeds in failures}:
                await session.slots.run(check_job, session.bench, seed)
        except TaskError:
            for id in rejected:
                store.reopen(store.node(id).untried())
            session.ledger.reload()
            raise
