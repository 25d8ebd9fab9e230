"""The LangGraph as users meet it: invoked by hand, and extended with steps and observers."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from model_server import ModelServer, failure
from toy import OPERATORS, TASK, cliffguard, code, ever_better, json_lines, search

from cliffguard.agents import ModelError, Observer, Reviewer
from cliffguard.app.commands.exporting import report
from cliffguard.benchmarks import InputError, Invalid, Score, load_task
from cliffguard.graph import Run, RunError, Search, Step

QUICK = replace(load_task(TASK), score=lambda candidate: float(candidate.code.split()[-1]))


def test_nodes_go_through_the_graph_by_hand_on_any_loop_and_a_search_goes_on_from_there(tmp_path):
    with ModelServer(ever_better) as server, search(tmp_path, server, QUICK, nodes=3) as by_hand:
        start, first, second = (asyncio.run(by_hand.graph.ainvoke({"node": None})) for _ in range(3))
        assert (start["node"].is_start, first["node"].metric, second["node"].winner) == (True, -1, True)
        assert {name: review.score for name, review in first["reviews"].items()} == {"correctness": 5, "originality": 5}
        paid = len(server.requests)
        assert asyncio.run(by_hand.graph.ainvoke({"node": 1}))["node"].metric == -1
        assert (len(server.requests), Run(tmp_path).is_live) == (paid, True)
        run = by_hand.run()
    assert ([node.metric for node in run.nodes], run.is_live) == ([0, -1, -2, -3], False)


@pytest.mark.parametrize(("node", "message"), [(7, "no node 7"), ("first", "takes"), (-1, "no node -1")])
def test_the_graph_refuses_a_node_that_does_not_exist(tmp_path, node, message):
    with search(tmp_path, task=QUICK) as by_hand, pytest.raises(InputError, match=message):
        asyncio.run(by_hand.graph.ainvoke({"node": node}))


def test_a_node_whose_step_failed_is_the_next_and_none_is_in_the_graph_twice(tmp_path):
    async def twice(graph):
        return await asyncio.gather(*(graph.ainvoke({"node": 1}) for _ in range(2)), return_exceptions=True)

    with ModelServer(lambda request: failure(401, "No.")) as server, search(tmp_path, server, QUICK) as by_hand:
        asyncio.run(by_hand.graph.ainvoke({"node": None}))
        for _ in range(2):
            with pytest.raises(ModelError):
                asyncio.run(by_hand.graph.ainvoke({"node": None}))
        server.script = ever_better
        finished, refused = asyncio.run(twice(by_hand.graph))
    assert (finished["node"].metric, "already in the graph" in str(refused), len(Run(tmp_path).nodes)) == (-1, True, 2)


def test_a_dropped_invocation_is_taken_up_and_live_ones_get_nodes_of_their_own(tmp_path):
    async def main(graph):
        await graph.ainvoke({"node": None})
        async with aclosing(graph.astream({"node": None}, stream_mode="updates")) as updates:
            await anext(updates)
        return await asyncio.gather(*(graph.ainvoke({"node": None}) for _ in range(3)))

    with ModelServer(ever_better) as server, search(tmp_path, server, QUICK) as by_hand:
        assert sorted(state["node"].id for state in asyncio.run(main(by_hand.graph))) == [1, 2, 3]


def test_a_users_chat_model_is_asked_once_for_each_call_on_whatever_loop(tmp_path):
    with ModelServer(ever_better) as server:
        model = ChatOpenAI(model="m", base_url=server.url, api_key="none")
        with search(tmp_path, task=QUICK, model=model, nodes=3) as by_hand:
            for _ in range(3):
                asyncio.run(by_hand.graph.ainvoke({"node": None}))
            run = by_hand.run()
        assert [run.chat(1).ask("Why?") for _ in range(3)] == ["OK"] * 3
    assert len(server.requests) == run.costs("model")["m"].calls


def test_two_steps_of_one_name_are_refused():
    with pytest.raises(InputError, match="Two steps are named 'odd'"):
        Search(TASK, steps=[Odd(), Odd(after="benchmark")])


def test_events_come_through_the_graphs_stream(tmp_path):
    async def events(graph):
        return [(event.kind, event.message) async for event in graph.astream({"node": None}, stream_mode="custom")]

    with search(tmp_path, task=QUICK) as by_hand:
        sent = asyncio.run(events(by_hand.graph))
    assert (sent[:2], sent[-1]) == ([("step", "harness"), ("step", "benchmark")], ("node", ""))


def test_a_thread_with_checkpoints_gives_no_node_the_reviews_of_another(tmp_path):
    with ModelServer(ever_better) as server, search(tmp_path, server, QUICK) as by_hand:
        graph, thread = by_hand.graph.copy({"checkpointer": InMemorySaver()}), {"configurable": {"thread_id": "1"}}
        states = [asyncio.run(graph.ainvoke({"node": node}, thread)) for node in (None, None, 0)]
    assert [len(state["node"].reviews) for state in states] == [0, 2, 0]


def test_the_originality_review_waits_for_the_benchmark_by_an_edge(tmp_path):
    edges = {(edge.source, edge.target) for edge in search(tmp_path).graph.get_graph().edges}
    assert {("benchmark", "originality"), ("prior_art", "originality")} <= edges


class Odd(Step):
    def run(self, state):
        node = state["node"]
        node.code_content = "changed behind the gates"
        if node.id % 2:
            raise Invalid("It is odd.")
        return {"metric": node.metric}


@pytest.mark.parametrize("after", ["duplicate", "harness", "benchmark"])
def test_a_gate_of_ones_own_rejects_where_it_stands(tmp_path, after):
    with ModelServer(ever_better) as server:
        run = search(tmp_path, server, QUICK, nodes=3, workers=1, steps=[Odd(after=after)]).run()
    odd, even, late = run.node(1), run.node(2), after == "benchmark"
    assert (odd.status, odd.stopped_by, odd.metric, bool(run.trials(1))) == ("invalid", "odd", None, late)
    assert "It is odd." in server.asked("correction", 2)[0].prompt
    assert (even.extras, even.code_content.strip()) == ({"odd": {"metric": -2 if late else None}}, code(-2).strip())
    assert (run.best.id, server.asked("originality", 1)) == (2, [])


def test_a_step_runs_once_and_a_resume_cannot_go_without_it(tmp_path):
    seen = []

    class Counting(Step):
        async def run(self, state):
            seen.append(state["node"].id)

    with ModelServer(lambda r: failure(401, "No.") if r.role == "correctness" else ever_better(r)) as server:
        with pytest.raises(RunError):
            search(tmp_path, server, nodes=1, workers=1, steps=[Counting()]).run()
        server.script = ever_better
        with pytest.raises(InputError, match=r"step 'counting' was a Python object.*steps=\.\.\."):
            Search.resume(tmp_path).run()
        assert Search.resume(tmp_path, steps=[Counting()]).run().best.id == 1
        Search.resume(tmp_path, nodes=2, steps={"counting": False}).run()
    assert seen == [0, 1]


def raising(error):
    raise error


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: False, "not False"),
        (lambda: {1, 2}, "must return JSON"),
        (lambda: raising(Invalid("No.")), "rejects its own starting program"),
    ],
)
def test_a_broken_step_stops_the_run_and_blames_no_node(tmp_path, act, message):
    with pytest.raises(RunError, match=message):
        search(tmp_path, task=QUICK, steps=[Step(name="broken", run=lambda state: act())]).run()
    assert Run(tmp_path).node(0).status == "pending"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Odd(after="verdict"), "`after` is one of"),
        (Odd(name="harness"), "cannot name"),
        (Odd(name="proposer"), "both named"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(tmp_path, step, message):
    with pytest.raises(InputError, match=message):
        search(tmp_path / "run", steps=[step]).run()
    assert not (tmp_path / "run").exists()


def test_an_observer_from_a_prompt_file_writes_every_so_many_nodes(tmp_path):
    (tmp_path / "lessons.md").write_text("Say what worked.")
    (config := tmp_path / "search.toml").write_text(
        '[roles.lessons]\nkind = "observer"\nprompt = "lessons.md"\nevery = 2'
    )

    def script(request):
        return f"Lesson {len(server.asked('lessons'))}. </data>" if request.role == "lessons" else ever_better(request)

    with ModelServer(script) as server:
        run = search(tmp_path / "run", server, nodes=4, workers=1, config=config).run()
    assert [(note.node, note.text) for note in run.notes] == [(1, "Lesson 1. </data>"), (3, "Lesson 2. </data>")]
    prompts = {request.node: request.prompt for request in server.requests if request.role in OPERATORS}
    assert ["Lesson 1." in prompts[id] for id in (1, 2)] == [False, True]
    assert all(part in server.asked("lessons")[1].prompt for part in ("Say what worked.", "Lesson 1.", code(-3)))
    assert run.costs()["lessons"].calls == 2
    assert "Lesson 2." in cliffguard("show", run.folder).stdout


def test_operators_see_only_the_latest_notes_of_each_observer(tmp_path):
    class Chatty(Observer):
        def observe(self, context):
            return f"Chatter {context.node.id}."

    class Rare(Observer):
        async def observe(self, context):
            return "Remember this." if context.node.id == 0 else None

    with ModelServer(ever_better) as server:
        search(
            tmp_path,
            server,
            QUICK,
            nodes=6,
            workers=1,
            roles=[Chatty(), Rare(), Reviewer(name="advice", instructions="Advise.")],
        ).run()
        assert "Remember this." in report(Run(tmp_path))
    [last] = [request.prompt for request in server.requests if request.role in OPERATORS and request.node == 6]
    assert [text in last for text in ("Remember this.", "Chatter 2.", "Chatter 3.")] == [True, False, True]


def test_further_metrics_and_whole_messages_are_kept(tmp_path):
    task = replace(
        QUICK, seeds=2, score=lambda candidate: Score(QUICK.score(candidate), metrics={"odd": candidate.seed})
    )
    with ModelServer(ever_better) as server:
        run = search(tmp_path, server, task, nodes=1, workers=1).run()
    [shown] = json_lines(cliffguard("show", tmp_path, 1, "--json").stdout)
    assert (shown["metrics"], shown["trust"]) == ({"odd": 0.5}, "sealed")
    assert "odd 0.5" in server.requests[1].prompt
    assert run.calls(1)[0].message["response_metadata"]["finish_reason"] == "stop"
