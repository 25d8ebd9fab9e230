"""What the decisions about one node add up to."""

from collections.abc import Iterable
from dataclasses import dataclass

from .records import Decision


@dataclass
class Ruling:
    by_hand: Decision | None = None  # the revocations in force
    by_gate: Decision | None = None
    approved: bool = False  # released from being held
    doubt: Decision | None = None  # it has not faced the gates since an ancestor was revoked

    @property
    def revocation(self) -> Decision | None:
        return self.by_gate or self.by_hand


def ruling(decisions: Iterable[Decision]) -> Ruling:
    result = Ruling()
    for decision in decisions:
        match decision.action:
            case "revoke" if decision.findings:
                result.by_gate = decision
            case "revoke":
                result.by_hand = decision
            case "restore":  # it passed the gates, and is again what it was: a held node stays held
                result = Ruling(approved=result.approved)
            case "approve":
                result.approved = True
            case "hold":
                result.approved = False
            case "doubt":
                result.doubt = decision
            case "pass":
                result.doubt = None
            case "acquit":  # it passed the job for which a gate had revoked it
                result.by_gate = result.doubt = None
    return result
