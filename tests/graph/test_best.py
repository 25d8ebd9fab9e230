"""The program that a run hands over, and what it claims about it."""

import re
import signal
import sys
from dataclasses import replace
from random import Random

import pytest
from model_server import ModelServer, Reply, program, review
from toy import COMMAND, OPERATORS, TASK, cliffguard, code, ever_better, search
from waiting import eventually, started

from cliffguard.app.commands.exporting import report, table
from cliffguard.benchmarks import Invalid, load_task
from cliffguard.graph import Run, Search
from cliffguard.graph import compare as side_by_side
from cliffguard.graph.intervals import compare
from cliffguard.knowledge import Rules
from cliffguard.sandbox import CandidateError


def value_of(candidate):
    return float(candidate.code.split()[-1])


def noisy_task(on_fresh_seeds=value_of, start=10, **fields):
    def score(candidate):
        noise = Random(f"{candidate.code}/{candidate.seed}").gauss(0, 0.01)
        return noise + (on_fresh_seeds if candidate.split == "test" else value_of)(candidate)

    changes = {"starts": [code(start)], "score": score, "test_split": True, "implausible": None}
    return replace(load_task(TASK), **changes | fields)


def proposing(values, **reviews):
    """`reviews` gives each reviewer's replies by node."""

    def script(request):
        if request.role in OPERATORS:
            return program(code(values[request.node - 1]))
        return reviews.get(request.role, {}).get(request.node)

    return ModelServer(script)


def searched(folder, task, values, settings=None, **reviews):
    with proposing(values, **reviews) as server:
        return search(folder, server, task, nodes=len(values), workers=1, **settings or {}).run()


def assert_best(run, id):
    assert run.best.id == id
    assert (run.folder / "best.py").read_text() == run.node(id).code_content
    assert f"Node {id} is the best" in " ".join(run.conclusion)


def crash():
    raise CandidateError("exception", "ZeroDivisionError")


def break_a_rule():
    raise Invalid("It cheats.")


@pytest.mark.parametrize("fate", [lambda: 20, crash, break_a_rule, lambda: 1 / 0, lambda: 7])
def test_the_largest_confirmed_gain_is_handed_over_and_not_the_best_metric(tmp_path, fate):
    run = searched(tmp_path, noisy_task(lambda c: fate() if value_of(c) == 1 else value_of(c)), [5, 1])
    assert_best(run, 1)
    assert "Best code (node 1)" in cliffguard("show", tmp_path).stdout
    assert re.search(r'<p class="large">[^<]*<a class="node-link" href="#/node/1"', report(run))


def test_when_every_leader_is_worse_the_next_node_is_confirmed(tmp_path):
    task = noisy_task(lambda candidate: 20 if value_of(candidate) < 5 else value_of(candidate))
    run = searched(tmp_path, task, [5, 1, 2, 3])
    assert_best(run, 1)
    assert [run.comparisons[id].verdict for id in range(1, 5)] == ["improvement", "worse", "worse", "worse"]


def test_a_confirmed_node_stays_best_when_later_leaders_are_not(tmp_path):
    task = noisy_task(lambda candidate: 10 if value_of(candidate) < 5 else value_of(candidate))
    with proposing([5, 1, 2, 3]) as server:
        search(tmp_path, server, task, nodes=1).run()
        run = Search.resume(tmp_path, task=task, nodes=4).run()
    assert (run.confirmation.number, run.look_at(1).number) == (2, 1)
    assert "Node 2 is ahead of it in the search, with no confirmed gain" in " ".join(run.conclusion)
    assert_best(run, 1)


def test_a_perfect_program_beats_one_that_is_half_right(tmp_path):
    def error_rate(candidate):
        return float((candidate.rng.random(200) < value_of(candidate)).mean())

    run = searched(tmp_path, noisy_task(start=1, score=error_rate), [0.5, 0])
    assert [run.comparisons[id].verdict for id in (1, 2)] == ["improvement", "untested"]
    assert_best(run, 2)


def test_nodes_that_were_ruled_out_give_up_their_places(tmp_path):
    task = noisy_task(lambda candidate: 20 if value_of(candidate) < 3 else value_of(candidate))
    with proposing([9, 1, 1.5, 2, 4]) as server:
        search(tmp_path, server, task, nodes=1).run()
        run = Search.resume(tmp_path, task=task, nodes=5).run()
    assert_best(run, 5)


def test_a_node_that_was_approved_after_confirmation_is_named(tmp_path):
    run = searched(tmp_path, noisy_task(implausible=lambda metric, _: 1 / int(metric) < 0), [5, 0.5])
    assert "ZeroDivisionError" in run.held[0].reason
    run.approve(2)
    assert_best(run, 1)
    assert "Node 2 is ahead of it in the search, and awaits confirmation" in " ".join(run.conclusion)


def test_a_lead_that_is_gone_on_fixed_test_data_is_no_gain():
    assert compare(0, [0.2] * 6, [0.2] * 6, 0.95, Rules(direction="max")).verdict == "indistinguishable"


@pytest.mark.parametrize("on_test_data", [10, 8])
def test_a_new_run_confirms_no_step_back_from_the_best_of_the_old_one(tmp_path, on_test_data):
    task = noisy_task(lambda candidate: {1: on_test_data, 0.5: 6}.get(value_of(candidate), value_of(candidate)))
    first = searched(tmp_path / "first", task, [3, 1])  # the second has memorised the validation data
    assert_best(first, 1)
    with proposing([0.5] * 3) as server:
        second = search(tmp_path / "second", server, task, nodes=1, from_run=first.folder).run()
    assert [item.verdict for item in second.comparisons.values()] == ["worse"]
    assert second.best.code_content == code(3)


def saved(folder, *values):
    for value in values:
        (folder / f"{value}.py").write_text(code(value))
    return [folder / f"{value}.py" for value in values]


def with_two_starts(folder, value, given_by):
    """The second start leads the search, and has memorised the validation data. The one proposal is ahead of both."""

    def on_fresh_seeds(candidate):
        return {2: 20, 1: value}.get(value_of(candidate), 10)

    task = noisy_task(on_fresh_seeds, starts=[code(10), code(2)] if given_by == "task" else [code(10)])
    with proposing([1, 1]) as server:
        return search(folder / "run", server, task, nodes=1, start=saved(folder, 2) if given_by == "user" else []).run()


@pytest.mark.parametrize("given_by", ["user", "task"])
@pytest.mark.parametrize(("value", "verdict", "best"), [(15, "worse", 0), (5, "improvement", 2)])
def test_a_gain_is_over_the_start_that_does_best_on_fresh_seeds(tmp_path, given_by, value, verdict, best):
    run = with_two_starts(tmp_path, value, given_by)
    assert {id: item.verdict for id, item in run.comparisons.items()} == {1: "worse", 2: verdict}
    assert run.comparisons[2].difference == pytest.approx(value - 10, abs=0.05)
    assert (run.confirmation.baseline, run.standings.best_start().id) == (0, 0)
    assert "node 0 did best on these seeds, so it is the baseline" in " ".join(run.conclusion)
    assert_best(run, best)


def test_the_other_starts_cost_nothing_where_no_gain_is_claimed(tmp_path):
    run = with_two_starts(tmp_path, 30, "user")
    assert (run.comparisons[2].verdict, run.store.trials(0, "test")) == ("worse", {})


def test_a_start_that_was_outdone_is_the_baseline_again_once_the_other_is_revoked(tmp_path):
    files = saved(tmp_path, 2, 3)
    task = noisy_task(lambda candidate: {2: 8, 3: 6}.get(value_of(candidate), value_of(candidate)))
    with proposing([1] * 3) as server:
        run = search(tmp_path / "run", server, task, nodes=1, start=files).run()
    assert run.standings.best_start().id == 2
    run.revoke(2, "It cheats.")
    assert (run.standings.best_start().id, run.comparisons) == (1, {})


@pytest.mark.parametrize("is_the_tasks", [True, False])
def test_another_start_that_fails_on_fresh_seeds_is_blamed_only_if_it_is_the_users(tmp_path, is_the_tasks):
    starts, given = ([code(10), code(11)], []) if is_the_tasks else ([code(10)], saved(tmp_path, 11))
    task = noisy_task(lambda candidate: crash() if value_of(candidate) == 11 else value_of(candidate), starts=starts)
    with proposing([5] * 2) as server:
        run = search(tmp_path / "run", server, task, nodes=1, start=given).run()
    verdicts = {id: item.verdict for id, item in run.comparisons.items()}
    assert verdicts == ({} if is_the_tasks else {1: "failed", 2: "improvement"})
    assert bool(run.standings.looks[-1].problem) == is_the_tasks


def test_a_gain_must_also_hold_against_a_start_that_is_approved_later(tmp_path):
    task = noisy_task(lambda c: {11: 2}.get(value_of(c), value_of(c)), implausible=lambda metric, _: metric > 10.5)
    with proposing([5] * 2) as server:
        run = search(tmp_path / "run", server, task, nodes=1, start=saved(tmp_path, 11)).run()
        assert run.comparisons[2].verdict == "improvement"
        run.approve(1)
        assert run.comparisons == {}
        run = Search.resume(run.folder, task=task).run()
    assert run.comparisons[2].verdict == "worse"
    assert_best(run, 1)


def test_a_comparison_takes_its_baseline_from_all_sound_starts(tmp_path):
    files = saved(tmp_path, 2, 3)
    task = noisy_task(lambda candidate: {2: 20, 1: 15, 3: 5}.get(value_of(candidate), 30))
    with proposing([1] * 3) as server:
        run = search(tmp_path / "run", server, task, nodes=1, start=files, confirm_leaders=0).run()
    found = side_by_side(run.folder, task=task, seeds=3, top=1, sandbox="local", slots=1)
    assert [(entrant.node, entrant.verdict) for entrant in found.entrants[:2]] == [(2, "baseline"), (3, "worse")]


def test_an_error_at_the_level_of_rounding_is_no_worse_than_none():
    errors = [5.6e-17 * (1 + seed / 9) for seed in range(6)]
    assert compare(0, [0.0] * 6, errors, 0.95, Rules(direction="min")).verdict == "indistinguishable"


def test_tiny_metrics_can_be_worse_and_jitter_is_not_a_seed():
    jitter, rules = [seed * 1e-6 for seed in range(6)], Rules(direction="min")
    assert compare(0, [2e-17 + 1e-13 * j for j in jitter], [1e-17] * 6, 0.95, rules).verdict == "worse"
    assert compare(0, [0.3965 + j for j in jitter], [0.5 - j for j in jitter], 0.95, rules).verdict == "untested"


def test_only_sound_nodes_set_the_bar(tmp_path):
    run = searched(tmp_path, noisy_task(), [0.01, 0.02, 5], correctness={1: review(1), 2: review(1)})
    assert run.node(3).winner
    assert_best(run, 3)


def test_the_best_node_needs_no_originality_to_be_confirmed_and_bred(tmp_path):
    settings = {"roles": {"proposer": {"share": 0.1}}, "strategy": "cliff"}
    run = searched(tmp_path, noisy_task(), [5, 1, *range(20, 40)], settings, originality={2: review(3)})
    assert_best(run, 2)
    assert [run.comparisons[id].verdict for id in (1, 2)] == ["improvement"] * 2
    assert {"correction", "crossover"} <= {node.operator for node in run.nodes if 2 in node.parents}
    assert run.conclusion[-3:-1] == [
        "It is no winner: its originality review is 3 of 5, and a winner needs 4.",
        "The best winner is node 1.",
    ]


def test_a_task_needs_originality_by_default_only_with_literature(tmp_path):
    (papers := tmp_path / "papers.md").write_text("# A paper")
    task = load_task(TASK)
    assert replace(task, needs_originality=None).needs_originality is False
    assert replace(task, needs_originality=None, literature=[papers]).needs_originality is True


def test_a_run_keeps_the_originality_review_that_it_began_with(tmp_path):
    search(tmp_path, task=load_task(TASK), nodes=1).run()
    run = Search.resume(tmp_path, task=replace(load_task(TASK), needs_originality=None), nodes=2).run()
    assert "originality" in run.node(2).marks


def test_the_tasks_own_start_needs_no_review(tmp_path):
    run = searched(tmp_path, noisy_task(), [20], correctness={0: review(3)})
    assert (run.node(0).sound, run.calls(0)) == (True, [])
    assert_best(run, 0)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGHUP, 130), (signal.SIGKILL, -9)])
def test_best_py_is_there_however_the_search_ends(tmp_path, stop, status):
    with ModelServer(lambda request: Reply("", delay=60) if request.node == 2 else ever_better(request)) as server:
        (config := tmp_path / "one.toml").write_text("workers = 1")
        arguments = ["run", TASK, "--out", tmp_path, "--config", config, "--model", "m", "--base-url", server.url]
        with started([*COMMAND, *arguments], preexec_fn=lambda: signal.signal(1, signal.SIG_DFL)) as process:
            eventually(lambda: any(request.node == 2 for request in server.requests))
            process.send_signal(stop)
    assert process.returncode == status
    assert_best(Run(tmp_path), 1)


@pytest.mark.parametrize(("values", "verdict"), [((0.5, 0.3965), "untested"), ((0.1 + 0.2, 0.3), "indistinguishable")])
@pytest.mark.parametrize("fields", [{"seeds": 3, "test_split": False}, {"test_split": True}])
def test_seeds_that_change_nothing_confirm_nothing(tmp_path, values, verdict, fields):
    run = searched(tmp_path, noisy_task(start=values[0], score=value_of, **fields), values[1:])
    assert run.comparisons[1].verdict == verdict
    assert ("fresh seeds confirm nothing" in " ".join(run.conclusion)) == (verdict == "untested")
    assert "improvement" not in " ".join(run.conclusion)


def test_a_steady_loss_on_held_out_data_is_still_worse():
    assert compare(0, [2.0] * 6, [1.0] * 6, 0.95, Rules(direction="min")).verdict == "worse"


@pytest.mark.parametrize("error", [5.6e-17, 3e-8])
def test_rounding_is_no_improvement_even_where_seeds_vary(error):
    baseline = [0.3 + seed / 100 for seed in range(6)]
    own = [score - error for score in baseline]
    assert compare(0, own, baseline, 0.95, Rules(direction="min")).verdict == "indistinguishable"


@pytest.mark.parametrize(
    ("seeds", "words", "advice"),
    [(1, "no gain can be confirmed", "--seeds 3"), (3, "they confirm nothing", "candidate.rng")],
)
def test_a_task_that_cannot_be_confirmed_says_so_before_any_proposal(tmp_path, seeds, words, advice):
    events = list(search(tmp_path, task=replace(load_task(TASK), seeds=seeds), nodes=1).stream())
    [note] = [event for event in events if event.kind == "note" and words in event.message]
    assert advice in note.message
    assert note.done <= 1


def test_fresh_seeds_are_fresh_however_many_the_search_has(tmp_path):
    run = searched(tmp_path, noisy_task(seeds=150, test_split=False), [5])
    assert len(run.trials(0)) == 150 + 6


@pytest.mark.parametrize("direction", ["min", "max"])
def test_the_largest_metrics_overflow_nothing(tmp_path, direction):
    sign = 1 if direction == "min" else -1

    def score(candidate):
        wild = (-1) ** candidate.seed if value_of(candidate) == 0.99 else 1
        return sign * wild * sys.float_info.max * value_of(candidate) * (1 - candidate.rng.random() / 100)

    task = noisy_task(start=1, score=score, seeds=3, direction=direction)
    run = searched(tmp_path, task, [0.9, 0.99, -1, 0.8, -0.5, 0.95])
    assert_best(run, 3)
    assert run.comparisons[3].verdict == "improvement"
    assert "e+308" in table(run) + report(run) + run._repr_html_()
    assert cliffguard("show", tmp_path).returncode == 0


@pytest.mark.parametrize(("values", "scale", "best"), [([1, 5], 100, 1), ([5, 1], 0.01, 2), ([1, None], 1, 2)])
def test_gains_of_two_looks_are_compared_on_the_same_seeds(tmp_path, values, scale, best):
    """Node 2 always leads the search. The second look's seeds have another scale; with None, node 1 fails on them."""

    def score(candidate):
        place, is_second_look = {10: None, 9: 0, 8: 1}[value_of(candidate)], candidate.seed >= 200
        if is_second_look and place == 0 and values[1] is None:
            crash()
        value = value_of(candidate) if place is None or candidate.split != "test" else values[place] or 5
        return (value + Random(f"{value}/{candidate.seed}").gauss(0, 0.01)) * (scale if is_second_look else 1)

    task = noisy_task(score=score)
    with proposing([9, 8]) as server:
        search(tmp_path, server, task, nodes=1, confirm_seeds=3).run()
        run = Search.resume(tmp_path, task=task, nodes=2).run()
        assert run.comparisons[2].verdict == "improvement"
        assert_best(run, best)
        # As if it had been killed before the rematch.
        if look := next((look for look in run.store.looks() if look.rematches), None):
            run.store.save_look(look.model_copy(update={"rematches": {}}))
            assert "until a resume compares them" in " ".join(run.conclusion)
            assert_best(Search.resume(tmp_path, task=task).run(), best)
