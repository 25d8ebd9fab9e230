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
    Note,
    Rules,
    RunInfo,
    Threshold,
)
from .standings import Standings
from .store import Store

__all__ = [
    "START",
    "AblationResult",
    "Call",
    "Comparison",
    "Confirmation",
    "Cost",
    "Decision",
    "Difference",
    "Ledger",
    "Node",
    "NodeSummary",
    "Note",
    "Review",
    "Rules",
    "RunInfo",
    "Standings",
    "Status",
    "Store",
    "Threshold",
]
