"""`Run`: a run folder, live or finished, to read and to act on."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Any, Literal, Self

from ..agents.models.endpoints import Endpoint
from ..agents.roles.settings import weights
from ..benchmarks import InputError, Outcome
from ..benchmarks.inputs import unknown
from ..knowledge import Call, Comparison, Confirmation, Cost, Ledger, Node, NodeSummary, RunInfo, Standings, Store
from . import conditions, decisions, run_folder
from .audit import Audit, audit_nodes, check_task, examine
from .conclusion import conclusion
from .events import EXPECTED_ERRORS
from .resources import Resources
from .settings import Settings

if TYPE_CHECKING:
    from ..agents.chat import Chat

_ANCESTORS_SHOWN = 12


class Run:
    """Always shows the store as it is now. `changes` override the stored settings, for an audit or a chat."""

    def __init__(self, folder: str | Path, **changes: Any) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.store = Store(self.folder)
        self._changes = changes
        self._refreshing = threading.Lock()
        self._seen: tuple[object, Ledger] | None = None

    @property
    def ledger(self) -> Ledger:
        with self._refreshing:
            revision = self.store.revision()
            if self._seen is None or self._seen[0] != revision:
                self._seen = revision, Ledger(self.store)
            return self._seen[1]

    @property
    def info(self) -> RunInfo:
        return self.ledger.info

    @property
    def standings(self) -> Standings:
        """Every node's small part, which is quicker to list than `nodes`."""
        return self.ledger.standings

    @property
    def is_live(self) -> bool:
        return run_folder.is_live(self.folder)

    def node(self, id: int) -> Node:
        return self.ledger.node(id)

    @property
    def nodes(self) -> list[Node]:
        return self._whole(self.standings.entries)

    @property
    def best(self) -> Node | None:
        """The one program to take away, whose code is `best.py`. None only if no node is sound and fully scored."""
        ledger = self.ledger
        return ledger.node(best.id) if (best := ledger.standings.best()) else None

    @property
    def winners(self) -> list[Node]:
        """Best first."""
        return self._whole(self.standings.winners())

    @property
    def held(self) -> list[Node]:
        return self._whole([entry for entry in self.standings.entries if entry.status == "held"])

    def _whole(self, entries: Sequence[NodeSummary]) -> list[Node]:
        ledger = self.ledger
        return [ledger.node(entry.id) for entry in entries]

    @property
    def references(self) -> dict[str, float]:
        """The metric of each reference line that has all its seeds."""
        metrics = {
            name: [trial.metric for trial in self.store.trials(name).values() if trial.metric is not None]
            for name in self.store.references()
        }
        return {name: mean(values) for name, values in metrics.items() if len(values) == self.info.seeds}

    @property
    def confirmation(self) -> Confirmation | None:
        """The latest look at the test split that still applies, without nodes that were revoked since."""
        return next(reversed(self.standings.confirmations()), None)

    @property
    def comparisons(self) -> dict[int, Comparison]:
        """The result of confirmation for each node that has one, from any look."""
        return self.standings.comparisons()

    def look_at(self, id: int) -> Confirmation | None:
        """The look that gave this node its comparison."""
        looks = reversed(self.standings.confirmations())
        return next((look for look in looks if any(item.node == id for item in look.comparisons)), None)

    @property
    def conclusion(self) -> list[str]:
        """What the run may claim, in sentences."""
        ledger = self.ledger
        return conclusion(ledger.info, ledger.standings)

    def trials(self, id: int) -> dict[int, Outcome]:
        """Each seed's result, with its loss curve."""
        return self.store.trials(id)

    def translation(self, id: int) -> str:
        """The text that is scored in place of the node's code. Empty unless the task translates programs."""
        return self.store.translation(self.node(id))

    def calls(self, id: int) -> list[Call]:
        """The exact prompts and replies of a node."""
        return self.store.calls(id)

    def costs(self, by: Literal["role", "node", "model"] = "role") -> dict[Any, Cost]:
        if by not in (kinds := ("role", "node", "model")):
            raise unknown("grouping", by, kinds)
        return self.store.costs(by)

    def approve(self, id: int) -> None:
        """Release a held node. For a revoked node, this is `undo`."""
        if self.node(id).status == "revoked":
            self._restore(id)
        else:
            decisions.release(self.ledger, id)
        self._write_best()

    def undo(self, id: int) -> None:
        """Take back a node's revocation, if it passes today's gates, or else its approval."""
        if self.node(id).status == "revoked":
            self._restore(id)
        else:
            decisions.hold_again(self.ledger, id)
        self._write_best()

    def _restore(self, id: int) -> None:
        with self._new_bench() as bench:
            if differences := self._other_conditions(bench):
                raise InputError(f"Node {id} must face the gates as the run had them, but {'; '.join(differences)}.")
            findings = examine(bench, self.node(id).code_content, [], self.standings.ruling(id).by_gate).findings
            if findings:
                check_task(bench, [])
        decisions.restore(self.ledger, id, findings)

    def revoke(self, id: int, why: str) -> list[Audit]:
        """Revoke a node, and put its descendants through today's gates. Until then they are `unexamined`."""
        decisions.revoke(self.ledger, id, why)
        self._write_best()
        try:
            heirs = [entry for entry in self.standings.descendants(id) if entry.status != "revoked"]
            return list(self._audit(heirs, train=False))
        except EXPECTED_ERRORS as error:
            error.add_note(f"Node {id} is revoked. Its descendants stay unexamined until an audit or a resume runs.")
            raise

    def audit(self, train: bool = False) -> list[Audit]:
        """Put every node through today's gates. Those that now fail are revoked, and those that now pass restored."""
        return list(self.audit_stream(train))

    def audit_stream(self, train: bool = False) -> Iterator[Audit]:
        return self._audit(self.standings.entries, train)

    def _audit(self, entries: Sequence[NodeSummary], train: bool) -> Iterator[Audit]:
        if not entries:
            return
        with self._new_bench() as bench:
            differences, seeds = "; ".join(self._other_conditions(bench)), bench.seeds() if train else []
            try:
                for result in audit_nodes(self.ledger, bench, entries, seeds, binding=not differences):
                    if result.revoked:
                        self._write_best()
                    yield replace(result, other_conditions=differences)
            finally:
                if not differences:
                    self._write_best()

    def _write_best(self) -> None:
        run_folder.write_best(self.ledger, self.folder)

    def _other_conditions(self, bench: Resources) -> list[str]:
        return conditions.other_conditions(self.info, bench)

    @property
    def settings(self) -> Settings:
        return conditions.settings_of_run(self.info, self.folder, self._changes)

    @contextmanager
    def _new_bench(self) -> Iterator[Resources]:
        with closing(Resources(self.settings, self.store.secret())) as bench:
            starts = {self.node(entry.id).code_content for entry in self.standings.starts()}
            if bench.task.name != self.info.task and starts.isdisjoint(start.code for start in bench.task.starts):
                raise InputError(f"This is a run of {self.info.task!r}, not of {bench.task.name!r}.")
            yield bench

    @cached_property
    def _chat_bench(self) -> Resources:
        return Resources(self.settings.model_copy(update={"slots": 1}), self.store.secret())

    def chat(self, id: int, reviewer: str | None = None) -> "Chat":
        """The kept conversation about a node with a reviewer: by default, the correctness reviewer."""
        from ..agents.chat import Chat
        from ..agents.tools import reviewer_tools

        node, bench = self.node(id), self._chat_bench
        reviewers = {role.name: role for role in bench.team.reviewers}
        name = (reviewer or next(iter(reviewers), "correctness")).lower()
        if name not in reviewers:
            raise unknown("reviewer", name, reviewers)
        named_now = bench.settings.model if self._changes.get("model") else None
        ensemble = weights(named_now) or bench.team.ensemble(reviewers[name])
        if not ensemble:
            raise InputError("A chat needs a model, and this run has none. Name one with --model (and --base-url).")
        author = next((review.author for review in node.reviews if review.reviewer == name), "")
        label = author if author in ensemble else max(ensemble, key=ensemble.__getitem__)
        ancestors = self.standings.ancestors(id)[:_ANCESTORS_SHOWN]
        values = {"role": name, "node": node, "ancestors": ancestors, "instructions": reviewers[name].instructions}
        briefing = f"{bench.prompts.system}\n\n{bench.prompts.render('chat.md', **values)}"
        tools = reviewer_tools(node, self.node, bench.prompts, lambda: bench.evaluator, lambda: bench.retriever)
        return Chat(self.store, id, name, briefing, Endpoint(label, bench.settings.endpoint(label), False), tools)

    def close(self) -> None:
        """Ends the sandbox that a chat may have started."""
        if "_chat_bench" in vars(self):
            self._chat_bench.close()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        from ..app.rendering.notebook import as_html

        return as_html(self)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"
