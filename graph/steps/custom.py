"""Makes and runs the steps that a user adds."""

import json
import traceback
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import replace
from typing import get_args

from ...agents.plugins import Member, check_name
from ...benchmarks import InputError, Invalid
from ...knowledge import Ledger
from ..custom_step import Place, Step
from ..events import RunError
from ..state import NodeState, Update
from .faults import reject
from .roles import result_of

MAX_EXTRA_CHARS = 100_000


def make_steps(tables: Mapping[str, Member]) -> list[Step]:
    steps = []
    for name, table in tables.items():
        if table.enabled:
            check_name(name, "step")
            steps.append(step := copy(table.make(Step, f"step {name!r}", "steps")))
            step.name = name
            if step.after not in get_args(Place):
                raise InputError(f"Step {name!r}: `after` is one of {', '.join(get_args(Place))}, not {step.after!r}.")
    return steps


async def run_step(state: NodeState, step: Step, ledger: Ledger) -> Update:
    node = state["node"]
    lacks_seeds = step.after == "benchmark" and node.metric is None
    if node.is_rejected or lacks_seeds or step.name in node.extras:
        return {}
    try:
        result = await result_of(step.run(deepcopy(state)))  # a copy, so that no step can change code behind the gates
    except Invalid as error:
        finding = replace(error.finding, check=step.name) if error.finding.check == "rules" else error.finding
        return {"node": reject(node, "invalid", [finding])}
    except Exception as error:  # the user's code may raise anything
        frames = "".join(traceback.format_exception(error, limit=-3)).rstrip()
        raise RunError(f"The step {step.name!r} raised on node {node.id}:\n{frames}") from error
    try:
        text = json.dumps(result, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise RunError(f"The step {step.name!r} must return JSON: {error}.") from error
    if result is False or len(text) > MAX_EXTRA_CHARS:
        raise RunError(
            f"The step {step.name!r} returned {text:.80}. It may return up to {MAX_EXTRA_CHARS:,} characters of JSON, "
            'but not False: to reject a node, it raises `Invalid("why")`.'
        )
    node = node.model_copy(update={"extras": node.extras | {step.name: json.loads(text)}})
    if not state["revisit"]:  # a revisited node keeps its verdict until it has the next
        ledger.save(ledger.node(node.id).model_copy(update={"extras": node.extras}))
    return {"node": node}
