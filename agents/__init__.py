"""Roles, their prompts, and model access."""

from .models.retries import ModelError
from .parsing.replies import UnusableReply
from .roles.base import Observer, Operator, Reviewer, Role
from .roles.builtin import Correction, Correctness, Crossover, Originality, Proposer
from .roles.context import Context

__all__ = [
    "Context",
    "Correction",
    "Correctness",
    "Crossover",
    "ModelError",
    "Observer",
    "Operator",
    "Originality",
    "Proposer",
    "Reviewer",
    "Role",
    "UnusableReply",
]
