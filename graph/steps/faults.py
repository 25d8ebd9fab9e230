"""Whose fault a failure is: the node's, or the task's."""

from collections.abc import Sequence

from ...benchmarks import Finding, TaskError
from ...knowledge import Node, Status
from ..jobs import BrokenTask, broken_task
from ..progress import Progress


def reject(node: Node, status: Status, findings: Sequence[Finding]) -> Node:
    """Stops the run instead, if the node is the task's own."""
    if node.is_tasks_own:
        raise broken_task(node.name, findings[0])
    return node.rejected(status, findings)


def after_task_error(node: Node, error: TaskError, progress: Progress) -> Node:
    """The task's own starting program got through the same job, so an odd answer has tripped the task."""
    if node.is_tasks_own or isinstance(error, BrokenTask):
        raise error
    progress.note(f"Node {node.id}: {error}")
    # The scorer's source and values may hold answers, so agents get no traceback.
    message = "The task's own code raised on this program's answer, which may have the wrong type or shape."
    return node.model_copy(update={"task_error": str(error)}).rejected("failed", [Finding("task-error", message)])
