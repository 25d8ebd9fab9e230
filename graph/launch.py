"""One launch of a search: what it holds open, and the services that its steps share."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path

from ..agents.models.client import ModelClient
from ..agents.models.endpoints import Endpoint
from ..benchmarks import Finding, InputError, Outcome, Split
from ..knowledge import Ledger, Node, NodeSummary, Store
from ..knowledge.embeddings import embed_one
from ..knowledge.literature import Paper
from ..knowledge.node_index import NodeIndex
from . import conditions, run_folder
from .events import Event, Kind
from .job_queue import Slots
from .resources import Resources
from .strategies import make_strategy

NEAREST_PAPERS, NEAREST_NODES = 6, 4


class Launch:
    def __init__(self, bench: Resources, folder: Path, resuming: bool, listener: Callable[[Event], None]) -> None:
        """Blocks while it sets up. Whatever can refuse the search does so before its folder is made."""
        self.bench, self.settings, self.folder, self._listener = bench, bench.settings, folder, listener
        with ExitStack() as cleanup:
            if resuming:
                cleanup.callback(run_folder.lock(folder).release)
            else:
                run_folder.refuse_existing(folder)
            bench.team.check_ready()
            self.strategy = make_strategy(self.settings.strategy)
            self.prompts = bench.prompts
            capped = self.settings.max_cost is not None
            endpoints = {
                name: Endpoint(name, self.settings.endpoint(name), capped) for name in bench.team.model_labels()
            }
            if self.settings.base_url and not endpoints:
                raise InputError("--base-url names a server, but no model is named. Add --model.")
            starts = [] if resuming else run_folder.starting_nodes(bench)
            stores = cleanup.enter_context(ExitStack())  # closed after the bench, whose threads write to the store
            cleanup.callback(bench.close)
            self.sandbox = bench.evaluator.sandbox
            info = conditions.describe(bench, bench.team.thresholds(), self.sandbox.device, str(folder))
            self.confirmable = info.confirmable
            self.slots = Slots(bench.pool, self.sandbox.slots)
            for endpoint in endpoints.values():
                endpoint.chat  # noqa: B018 (its slow import runs while the sandbox warms up on another core)
            self.compares = any(reviewer.prior_art for reviewer in bench.team.reviewers)
            if self.compares:
                bench.retriever.search(bench.task.name)  # loads the embedding model, which may be missing
            self.only_confirms = False  # the task was mended, so its scores must not meet those of the search
            if resuming:
                store = stores.enter_context(closing(Store(folder)))
                self.only_confirms = conditions.continue_run(store, info, bench)
                store.keep_secret(bench.secret)
            else:
                stores.callback(run_folder.lock(folder).release)
                run_folder.refuse_existing(folder)
                store = stores.enter_context(closing(Store.create(folder, info, starts, bench.secret)))
            self.ledger = Ledger(store)
            self.models = ModelClient(endpoints, store, self.settings.max_cost, partial(self.emit, "note"))
            if self.compares:
                self._index, vectors = NodeIndex(), store.embeddings()
                self._index.add(list(vectors), list(vectors.values()))
            entries = self.ledger.standings.entries
            self.done = sum(entry.status != "pending" for entry in entries)
            self.total = max(len(entries), len(self.ledger.standings.starts()) + self.settings.nodes)
            self.may_train = asyncio.Event()  # every model has answered
            self.baselines_ready = asyncio.Event()  # the task's own starting nodes have their verdicts
            # Each is set once a starting node has passed its gates, or has its verdict.
            self.past_gates = {entry.id: asyncio.Event() for entry in entries if entry.is_start}
            self.racers: dict[int, list[float]] = {}  # the scores so far of each node that is being raced
            self._best_written: int | None = None
            self.close = cleanup.pop_all().close

    def headline(self) -> str:
        info, sandbox = self.ledger.info, self.sandbox
        authors = ", ".join(self.models.endpoints) or "rule-based roles (no model)"
        return f"{info.task}: {info.measure}. {authors}; {sandbox.kind} sandbox, {sandbox.slots} x {sandbox.device}."

    def emit(self, kind: Kind, message: str, node: NodeSummary | None = None) -> None:
        leaders = [entry.model_copy() for entry in islice(self.ledger.standings.contenders(), 5)]
        self._listener(Event(kind, message, node, self.done, self.total, leaders, self.models.budget.spent))

    def write_best(self) -> None:
        """Called whenever the best node may have changed, so that no kind of kill leaves `best.py` far behind."""
        best = self.ledger.standings.best()
        if best is None or best.id != self._best_written:
            run_folder.write_best(self.ledger, self.folder)
            self._best_written = best.id if (best := self.ledger.standings.best()) else None

    def unmeasured_starts(self) -> list[NodeSummary]:
        """The starting nodes that have passed their gates, and have no verdict yet."""
        starts = self.ledger.standings.starts()
        return [entry for entry in starts if entry.status == "pending" and self.past_gates[entry.id].is_set()]

    async def admit(self, code: str) -> tuple[list[Finding], str]:
        """The gates' findings, and the digest under which the program's translation, if any, is now stored."""

        def run_gates() -> tuple[list[Finding], str]:
            admission = self.bench.admit(code, secrets.randbits(31))
            return admission.findings, admission.translation and self.ledger.store.add_text(admission.translation)

        return await self.slots.run(run_gates)

    async def trial(self, node: Node, seed: int, split: Split = "validation", ablation: str = "") -> Outcome:
        """One seed of a node, or of the node under one of the task's ablations."""
        scorer = self.bench.task.ablations[ablation].score if ablation else None

        def measure() -> Outcome:
            return self.bench.score(node.code_content, seed, split, scorer, self.ledger.store.translation(node))

        return await self._stored_or_measured(measure, node.id, seed, split, ablation, not node.is_tasks_own)

    async def reference_trial(self, name: str, seed: int) -> Outcome:
        measure = partial(self.bench.score, "", seed, scorer=self.bench.task.references[name])
        return await self._stored_or_measured(measure, name, seed, "validation", "", can_be_at_fault=False)

    async def _stored_or_measured(
        self,
        measure: Callable[[], Outcome],
        subject: int | str,
        seed: int,
        split: Split,
        ablation: str,
        can_be_at_fault: bool,
    ) -> Outcome:
        """A failure of the task's own program is no verdict. It is not stored, so a resume tries again."""
        store = self.ledger.store

        def measure_and_store() -> Outcome:
            outcome = measure()
            if can_be_at_fault or outcome.metric is not None:
                store.add_trial(subject, split, seed, outcome, ablation)
            return outcome

        await self.may_train.wait()
        return store.trials(subject, split, ablation).get(seed) or await self.slots.run(measure_and_store)

    def prior_art(self, node: Node) -> tuple[list[Paper], list[int]]:
        """Index the node, and find the papers and earlier nodes nearest to it. Blocks."""
        text = node.summary_md or node.code_content
        vector = embed_one(text)
        self.ledger.store.add_embedding(node.id, vector)
        self._index.add([node.id], [vector])
        if node.is_start:
            return [], []
        nearest = self._index.nearest(vector, NEAREST_NODES + len(node.parents), before=node.id)
        others = [id for id in nearest if id not in node.parents][:NEAREST_NODES]
        return self.bench.retriever.search(text, NEAREST_PAPERS), others
