"""The LangGraph that takes one node through its life. Every role of the team is a node of the graph."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from ..agents.roles.team import Team
from .events import RunError
from .life import Life


class State(TypedDict):
    """No checkpoint is kept: the run store holds each reply and each seed from the moment it is paid for."""

    node: int | None


Machine = CompiledStateGraph[State, Life, State, State]


def build_machine(team: Team) -> Machine:
    graph = StateGraph(State, context_schema=Life)

    def step(name: str, action: Callable[[Life], Awaitable[None]], defer: bool = False) -> None:
        async def run(state: State, runtime: Runtime[Life]) -> None:
            life = runtime.context
            if name not in ("select", "duplicate", "prior_art", "verdict"):  # the others take time
                life.session.emit("step", name, life.ledger.standings.entries[life.node.id])
            await action(life)

        graph.add_node(name, run, defer=defer)

    def branch(name: str, targets: list[str], choose: Callable[[Life], list[str]]) -> None:
        async def route(state: State, runtime: Runtime[Life]) -> list[str]:
            return choose(runtime.context)

        graph.add_conditional_edges(name, route, list(dict.fromkeys(targets)))

    operators = [operator.name for operator in team.operators]
    comparing = [reviewer.name for reviewer in team.reviewers if reviewer.prior_art]
    judging = [reviewer.name for reviewer in team.reviewers if not reviewer.prior_art]
    diagnosing = [reviewer.name for reviewer in team.reviewers if reviewer.judges_soundness] or ["verdict"]
    measuring = ["benchmark", "prior_art"] if comparing else ["benchmark"]

    def first_step(life: Life) -> list[str]:
        if life.node.name:  # it has its program
            return ["duplicate"]
        if life.node.operator not in operators:
            raise RunError(f"Node {life.node.id} awaits the operator {life.node.operator!r}, which was removed.")
        return [life.node.operator]

    step("select", Life.select)
    graph.add_edge(START, "select")
    branch("select", [*operators, "duplicate"], first_step)
    for operator in team.operators:
        step(operator.name, partial(Life.propose, operator=operator))
        branch(operator.name, ["duplicate", "verdict"], lambda life: ["verdict" if life.rejected else "duplicate"])
    step("duplicate", Life.duplicate)
    branch("duplicate", ["harness", "verdict"], lambda life: ["verdict" if life.rejected else "harness"])
    step("harness", Life.harness)
    branch("harness", [*measuring, *diagnosing], lambda life: diagnosing if life.rejected else measuring)
    step("benchmark", Life.benchmark)
    if comparing:
        step("prior_art", Life.prior_art)
    for reviewer in team.reviewers:
        step(reviewer.name, partial(Life.review, reviewer=reviewer))
        graph.add_edge("prior_art" if reviewer.prior_art else "benchmark", reviewer.name)
        graph.add_edge(reviewer.name, "verdict")
    if not judging:
        graph.add_edge("benchmark", "verdict")
    step("verdict", Life.verdict, defer=True)
    graph.add_edge("verdict", END)
    return graph.compile()
