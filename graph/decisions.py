"""Decisions after the fact: approving, revoking and auditing. They are appended, so history is kept."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..benchmarks import Finding, InputError, Outcome
from ..knowledge import Decision, Entry, Ledger, Store
from .bench import Bench

MAX_REASON_CHARS = 10_000
_NO_ANSWER = ("reply", "task-error")  # it has no code, or the task cannot judge it
_MACHINE_BOUND = ("timeout", "memory")  # another machine may judge otherwise, so approval undoes them
_STANDING = ("scored", "raced_out", "held")


@dataclass(frozen=True)
class Audit:
    findings: Sequence[Finding]
    metric: float | None = None  # only if it was trained
    node: int | None = None
    revoked: bool = False  # by this audit

    @property
    def verdict(self) -> str:
        return "invalid" if self.findings else "valid"


def examine(bench: Bench, codes: Sequence[str], seeds: Sequence[int] = ()) -> Iterator[Audit]:
    """Put programs through the gates, and score them on `seeds`, on every slot. Results come in order."""

    def one(code: str) -> Audit:
        admission = bench.admit(code, secrets.randbits(31))
        if admission.findings:
            return Audit(admission.findings)
        outcomes: list[Outcome] = []
        # A task without probes keeps its rules in its scorer.
        for seed in seeds or ([] if bench.task.probes else bench.seeds(1)):
            outcomes.append(bench.score(code, seed, translation=admission.translation))
            if outcomes[-1].findings:
                return Audit(outcomes[-1].findings)
        return Audit([], sum(o.metric or 0 for o in outcomes) / len(seeds) if seeds else None)

    return bench.pool.map(one, codes)


def audit_nodes(ledger: Ledger, bench: Bench, entries: Sequence[Entry], seeds: Sequence[int] = ()) -> Iterator[Audit]:
    entries = [entry for entry in entries if entry.status != "pending" and entry.stopped_by not in _NO_ANSWER]
    codes = [ledger.store.node(entry.id).code_content for entry in entries]
    for entry, result in zip(entries, examine(bench, codes, seeds), strict=True):
        only_by_hand = entry.status == "revoked" and not entry.stopped_by
        revoked = bool(result.findings) and (entry.status in _STANDING or only_by_hand)
        if revoked:
            revoke_on_findings(ledger.store, entry.id, result.findings, "On audit")
        yield Audit(result.findings, result.metric, entry.id, revoked)


def revoke_on_findings(store: Store, id: int, findings: Sequence[Finding], occasion: str) -> None:
    why = f"{occasion}: {findings[0].message[:500]}"
    final = [finding for finding in findings if finding.check not in _MACHINE_BOUND]
    store.add_decision(Decision(node=id, action="revoke", why=why, findings=final, at=time.time()))


def revoke(ledger: Ledger, id: int, why: str) -> None:
    node = ledger.node(id)
    if not why.strip() or len(why) > MAX_REASON_CHARS:
        raise InputError(f"Say why the node is revoked, in at most {MAX_REASON_CHARS:,} characters.")
    if node.status not in (*_STANDING, "revoked"):
        raise InputError(f"Node {id} is {node.status}, so it has no standing to revoke.")
    ledger.store.add_decision(Decision(node=id, action="revoke", why=why, at=time.time()))


def approve(ledger: Ledger, id: int) -> None:
    node = ledger.node(id)
    if node.findings:
        raise InputError(f"Node {id} failed the gate {node.findings[0].check!r}, which no approval overrules.")
    if node.status not in ("held", "revoked"):
        raise InputError(f"Node {id} is {node.status}. Only a node that is held, or revoked by hand, can be approved.")
    ledger.store.add_decision(Decision(node=id, action="approve", at=time.time()))
