"""Nodes, the run store, the winner rule, and the indexes of literature and nodes."""

from .ledger import Ledger
from .node import START, Node, NodeSummary, Review, Status
from .records import (
    AblationResult,
    Call,
    Comparison,
    Confirmation,
    Cost,
    Decision,
    Difference,
    Rules,
    RunInfo,
    Threshold,
)
from .standings import Standings
from .store import Store

__all__ = [
    "START",
    "AblationResult",
    "About",
    "Call",
    "Comparison",
    "Cost",
    "Decision",
    "Difference",
    "Entry",
    "Ledger",
    "Look",
    "Node",
    "Review",
    "Rules",
    "Standings",
    "Status",
    "Store",
    "Threshold",
]
