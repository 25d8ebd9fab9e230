"""Decisions after the fact. They are appended, so history is kept and each can be undone."""

import time
from collections.abc import Sequence

from ..benchmarks import Finding, InputError, Split
from ..knowledge import Decision, Ledger, Standings

MAX_REASON_CHARS = 10_000
STANDING = ("scored", "raced_out", "held")
THE_SEARCHS_OWN = "search"  # as the gates of a doubt: the search raised it itself, so it may also clear it


def revocation(
    standings: Standings,
    id: int,
    why: str,
    findings: Sequence[Finding] = (),
    seed: int | None = None,
    split: Split | None = None,
    gates: str = "",
) -> list[Decision]:
    """What to append to revoke a node. Its descendants may share its fault, so they are in doubt until examined."""
    now = time.time()
    revoked = Decision(node=id, action="revoke", why=why, findings=list(findings), seed=seed, split=split, at=now)
    heirs = [entry.id for entry in standings.descendants(id) if entry.status in (*STANDING, "pending")]
    return [revoked, *(Decision(node=heir, action="doubt", gates=gates, at=now) for heir in heirs)]


def revoke(ledger: Ledger, id: int, why: str) -> None:
    node = ledger.node(id)
    if not why.strip() or len(why) > MAX_REASON_CHARS:
        raise InputError(f"Say why the node is revoked, in at most {MAX_REASON_CHARS:,} characters.")
    if node.status not in (*STANDING, "revoked"):
        raise InputError(f"Node {id} is {node.status}, so it has no standing to revoke.")
    ledger.store.add_decisions(revocation(ledger.standings, id, why))


def release(ledger: Ledger, id: int) -> None:
    node = ledger.node(id)
    if node.findings:
        raise InputError(f"Node {id} failed the gate {node.findings[0].check!r}, which no approval overrules.")
    if node.status != "held":
        raise InputError(f"Node {id} is {node.status}. Only a node that is held or revoked can be approved.")
    ledger.store.add_decisions([Decision(node=id, action="approve", at=time.time())])


def hold_again(ledger: Ledger, id: int) -> None:
    if not ledger.standings.ruling(id).approved:
        raise InputError(f"Node {id} is not revoked, approved or rejected, so there is nothing to undo.")
    ledger.store.add_decisions([Decision(node=id, action="hold", at=time.time())])


def reopen(ledger: Ledger, id: int) -> None:
    """Takes back a rejection by the search. The next resume puts the node through every gate again."""
    node = ledger.node(id)
    if not node.code_content:
        raise InputError(f"Node {id} has no code to judge again.")
    ledger.store.reopen(node.untried())


def restore(ledger: Ledger, id: int, findings: Sequence[Finding]) -> None:
    """`findings` are those of today's gates."""
    if findings:
        raise InputError(f"Node {id} fails the gate {findings[0].check!r}, so it stays revoked. {findings[0].message}")
    ledger.store.add_decisions([Decision(node=id, action="restore", at=time.time())])
