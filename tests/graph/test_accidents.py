"""Faults of the task, the machine, a reviewer or an audit are no verdicts, and never leave a run stuck."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

import psutil
import pytest
from model_server import ModelServer, failure, program, review
from toy import COMMAND, OPERATORS, TASK, FromTheStart, cliffguard, code, ever_better, json_lines, search
from waiting import eventually, started

from cliffguard.benchmarks import Finding, InputError, Invalid, TaskError, load_task
from cliffguard.graph import Run, RunError, Search
from cliffguard.graph.conditions import describe
from cliffguard.graph.resources import Resources
from cliffguard.graph.settings import resolve
from cliffguard.knowledge import Decision
from cliffguard.sandbox.hardware import usable_cores

SIZED = """
from dataclasses import replace

small = task


def task(options):
    limit = 50 if options.preset == "large" else -1000
    return replace(small, probes=[lambda c: None if c.call("value") > limit else Finding("size", "Too low.")])
"""


def quick_task(**fields):
    """It reads the program's text, and so starts no process."""
    return replace(load_task(TASK), **{"score": lambda candidate: float(candidate.code.split()[-1])} | fields)


def banning(*values, check="rules"):
    return quick_task(probes=[lambda c: Finding(check, "Banned.") if c.code in map(code, values) else None])


def line_of_three(folder, task=None):
    """Nodes 1, 2 and 3 score -1, -2 and -3, and each descends from the one before."""
    with ModelServer(ever_better) as server:
        settings = {"strategy": "greedy", "workers": 1, "roles": {"crossover": False}}
        return search(folder, server, task or quick_task(), nodes=3, **settings).run()


def statuses(run):
    return [entry.status for entry in run.standings.entries]


def best_file(run):
    return (run.folder / "best.py").read_text()


def test_a_misspelt_probe_blames_the_task_and_revokes_nothing(tmp_path):
    (file := tmp_path / "task.py").write_text(TASK.read_text())
    run = line_of_three(tmp_path / "run", file)
    file.write_text(TASK.read_text().replace("[honest]", "[lambda candidate: candidate.call('valeu')]"))
    result = cliffguard("audit", run.folder)
    assert (result.returncode, statuses(run)) == (3, ["scored"] * 4)
    assert "rejects its own starting program" in result.stderr
    assert "valeu" in result.stderr


def test_an_audit_at_another_preset_reports_and_revokes_nothing(tmp_path):
    (file := tmp_path / "task.py").write_text(TASK.read_text().replace("Invalid,", "Finding, Invalid,") + SIZED)
    run = line_of_three(tmp_path / "run", file)
    result = cliffguard("audit", run.folder, "--preset", "large", "--json")
    assert {(line["verdict"], line["revoked"]) for line in json_lines(result.stdout)} == {("invalid", False)}
    assert "preset was None, and is now 'large'" in result.stderr
    assert statuses(run) == ["scored"] * 4
    with pytest.raises(InputError, match="preset was None"):
        Search.resume(run.folder, preset="large").run()


def test_a_gpu_run_is_not_judged_on_a_cpu_unless_asked(tmp_path):
    run = line_of_three(tmp_path)
    assert run.info.device == "cpu"
    run.store.save_info(
        run.info.model_copy(update={"device": "cuda", "settings": run.info.settings | {"device": None}})
    )
    audits = Run(tmp_path, task=banning(-3)).audit()
    assert (audits[3].verdict, audits[3].other_conditions) == ("invalid", "device was 'cuda', and is now 'cpu'")
    assert statuses(run) == ["scored"] * 4
    with pytest.raises(InputError, match="--device cpu"):
        Search.resume(tmp_path, task=quick_task()).run()
    assert Search.resume(tmp_path, task=quick_task(), device="cpu").run().info.device == "cpu"


def test_a_run_keeps_the_preset_and_precision_that_it_chose(text):
    stored = describe(Resources(resolve({"device": "cuda", "data": text})), [], "cuda").settings
    assert (stored["preset"], stored["options"]) == ("gpu", {"precision": "bf16"})


def test_a_later_audit_restores_a_node_but_not_one_revoked_by_hand(tmp_path):
    run = line_of_three(tmp_path)
    Run(tmp_path, task=banning(-1, -3)).audit()
    run.revoke(1, "By hand.")  # the audit of its descendants restores none
    assert (statuses(run), best_file(run)) == (["scored", "revoked", "scored", "revoked"], code(-2))
    assert [audit.node for audit in run.audit() if audit.restored] == [3]
    assert (statuses(run), best_file(run)) == (["scored", "revoked", "scored", "scored"], code(-3))
    assert run.node(3).findings == []


def test_a_node_is_restored_only_by_passing_the_job_that_revoked_it(tmp_path):
    def score(candidate):
        if candidate.split == "test" and candidate.code == code(-3):
            raise Invalid("It fails on held-out data.")
        return float(candidate.code.split()[-1])

    run = line_of_three(tmp_path, quick_task(score=score, test_split=True))
    assert not any(audit.restored for audit in run.audit(train=True))
    with pytest.raises(InputError, match="held-out data"):
        run.undo(3)
    assert run.node(3).status == "revoked"
    Run(tmp_path, task=quick_task(test_split=True)).undo(3)
    assert run.best.id == 3


def test_every_decision_can_be_undone_and_a_held_node_stays_held(tmp_path):
    run = line_of_three(tmp_path, quick_task(implausible=lambda metric, _: metric == -3 and "Too good."))
    run.revoke(3, "By hand.")
    with pytest.raises(InputError, match="stays revoked"):
        Run(tmp_path, task=banning(-3)).approve(3)
    steps = [(run.approve, "held"), (run.approve, "scored"), (lambda id: run.revoke(id, "Again."), "revoked")]
    for act, status in [*steps, (run.undo, "scored"), (run.undo, "held")]:
        act(3)
        assert (run.node(3).status, best_file(run)) == (status, code(-3 if status == "scored" else -2))
    with pytest.raises(InputError, match="nothing to undo"):
        run.undo(3)


@pytest.mark.parametrize("check", ["step_time", "step-time", "timeout"])
def test_a_revocation_by_any_gate_is_undone_once_the_node_passes(tmp_path, check):
    run = line_of_three(tmp_path)
    run.store.add_decisions([Decision(node=3, action="revoke", findings=[Finding(check, "Slow.")], at=0)])
    run.approve(3)
    assert run.best.id == 3


def test_revoked_code_leaves_best_py_before_its_descendants_are_examined(tmp_path):
    run, seen = line_of_three(tmp_path), set()
    Run(tmp_path, task=quick_task(probes=[lambda _: seen.add(best_file(run))])).revoke(2, "It cheats.")
    assert (seen, best_file(run)) == ({code(-1)}, code(-3))


@pytest.mark.parametrize("remedy", ["audit", "resume", "undo"])
def test_descendants_are_unexamined_until_their_audit_can_run(tmp_path, remedy):
    run = line_of_three(tmp_path)
    result = cliffguard("revoke", tmp_path, 1, "--why", "It cheats.")  # the task was a Python object
    assert "Node 1 is revoked. Its descendants stay unexamined" in result.stderr
    assert ([node.unexamined for node in run.nodes], run.best.id) == ([False, False, True, True], 0)
    assert "Unexamined since an ancestor was revoked: node 2" in " ".join(run.conclusion)
    with ModelServer() as server:
        resume = Search.resume(tmp_path, task=quick_task(), base_url=server.url).run
        {"audit": run.audit, "resume": resume, "undo": lambda: run.undo(1)}[remedy]()
    assert (any(node.unexamined for node in run.nodes), best_file(run)) == (False, code(-3))


def test_a_probe_that_raises_on_one_node_judges_the_others(tmp_path):
    run = line_of_three(tmp_path)
    task = quick_task(probes=[lambda candidate: {code(0): None, code(-3): Finding("new", "No.")}[candidate.code]])
    assert [audit.verdict for audit in Run(tmp_path, task=task).audit()] == ["valid", *["unexamined"] * 2, "invalid"]
    assert statuses(run) == ["scored"] * 3 + ["revoked"]
    with pytest.raises(TaskError, match="KeyError"):
        Run(tmp_path, task=quick_task(probes=[lambda _: {}[0]])).audit()


def test_ctrl_z_costs_a_candidate_no_time(tmp_path):
    (file := tmp_path / "task.py").write_text(TASK.read_text().replace("timeout=20", "timeout=2"))
    (start := tmp_path / "slow.py").write_text("import time\ndef value():\n    time.sleep(1.2)\n    return -1")
    arguments = ["run", file, "--out", tmp_path / "run", "--nodes", "0", "--start", start, "--slots", "1"]

    def suspend_and_see_if_done():
        process.send_signal(signal.SIGSTOP)
        time.sleep(2.1 if (tmp_path / "run" / "run.sqlite").exists() else 0)
        process.send_signal(signal.SIGCONT)
        return process.poll() is not None

    with started([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        eventually(suspend_and_see_if_done, pause=1)  # so often that a second try would be suspended too
    assert Run(tmp_path / "run").node(1).metric == -1


def test_a_busy_machine_costs_a_candidate_no_time(tmp_path):
    hog = [sys.executable, "-S", "-c", "while True: pass"]
    work = "import time\ndef value():\n    while time.process_time() < 0.6: pass\n    return -1"

    def score(candidate):
        candidate.call("time:time")
        with ExitStack() as hogs:
            for _ in range(4 * usable_cores()):
                hogs.callback(hogs.enter_context(subprocess.Popen(hog, start_new_session=True)).kill)
            return candidate.call("value")

    assert search(tmp_path, task=quick_task(starts=[work], score=score, timeout=1), nodes=0).run().best.metric == -1


@pytest.mark.parametrize("accident", ["stall", "kill"])
def test_a_stall_or_a_kill_gets_a_second_try(tmp_path, accident, monkeypatch):
    monkeypatch.setattr("cliffguard.sandbox.supervision.stopwatch._is_asleep", lambda _: False)  # as if a disk hung
    tries, others = [], set(psutil.Process().children(recursive=True))

    def score(candidate):
        tries.append(accident)
        if tries == ["kill"]:
            candidate.call("value", 0)
            max(set(psutil.Process().children(recursive=True)) - others, key=lambda job: len(job.parents())).kill()
        return candidate.call("value", 60 if tries == ["stall"] else 0)

    task = quick_task(
        starts=["import time\ndef value(stall):\n    return time.sleep(stall) or 1"], score=score, timeout=0.5
    )
    assert (search(tmp_path, task=task, nodes=0).run().best.metric, len(tries)) == (1, 2)


def test_a_start_that_cannot_be_measured_stops_the_run_until_it_can(tmp_path):
    broken = quick_task(score=lambda candidate: candidate.call("valeu"))
    with ModelServer(ever_better) as server:
        with pytest.raises(RunError, match="rejects its own starting program 'zero'"):
            search(tmp_path, server, broken, nodes=1, workers=1).run()
        assert (statuses(Run(tmp_path)), server.asked("proposer")) == (["pending"], [])
        assert statuses(Search.resume(tmp_path, task=quick_task()).run()) == ["scored"] * 2


def test_a_task_that_breaks_midway_blames_no_node(tmp_path):
    (data := tmp_path / "data").write_text("0")
    task = quick_task(score=lambda candidate: float(data.read_text()))
    search(tmp_path, task=task, nodes=1, roles={"correction": False}).run()
    data.unlink()
    with pytest.raises(RunError, match="FileNotFoundError"):
        Search.resume(tmp_path, task=task, nodes=2).run()
    assert statuses(Run(tmp_path)) == ["scored", "scored", "pending"]


@pytest.mark.parametrize(("workers", "nodes"), [(1, 5), (4, 9), (1, 1)])
def test_a_task_whose_break_looks_like_faults_of_the_nodes_blames_none(tmp_path, workers, nodes):
    (data := tmp_path / ".data").write_text("whole")  # hidden, or the resume would refuse its change

    def score(candidate):
        if candidate.seed == 1 and not data.read_text():
            raise Invalid("Its answer is empty.")
        return float(candidate.code.split()[-1])

    with ModelServer(ever_better) as server:
        search(tmp_path, server, task := quick_task(score=score, seeds=2), nodes=0, workers=workers).run()
        data.write_text("")
        with pytest.raises(RunError, match="rejects its own starting program"):
            Search.resume(tmp_path, task=task, nodes=nodes, racing=False).run()
        data.write_text("whole")
        assert statuses(Search.resume(tmp_path, task=task).run()) == ["scored"] * (nodes + 1)


@pytest.mark.parametrize("slow_node_finishes", [False, True])
def test_a_break_is_blamed_on_no_node_in_whatever_order_they_finish(tmp_path, slow_node_finishes):
    """Node 2 is slow, so the row of nodes 3 to 5 leads to the control. Node 2 ends during that control, or never."""
    is_broken, go_on, has_verdict = False, threading.Event(), threading.Event()

    def script(request):
        if is_broken and (request.role, request.node) == ("proposer", 2):
            go_on.wait(60)
        return ever_better(request)

    def score(candidate):
        if is_broken and slow_node_finishes and candidate.code == code(0):
            go_on.set()
            assert has_verdict.wait(60)
        if is_broken:
            raise Invalid("Its answer is empty.")
        return float(candidate.code.split()[-1])

    objects = {"task": quick_task(score=score, probes=[], seeds=1, thread_safe=True), "strategy": FromTheStart()}
    with ModelServer(script) as server:
        search(tmp_path, server, nodes=0, workers=2, slots=2, **objects).run()
        is_broken = True
        with pytest.raises(RunError, match="rejects its own starting program"):
            for event in Search.resume(tmp_path, nodes=5, **objects).stream():
                if event.kind == "node" and event.node.id == 2:
                    has_verdict.set()
        is_broken = False
        go_on.set()
        assert statuses(Run(tmp_path)) == ["scored"] + ["pending"] * 5
        assert statuses(Search.resume(tmp_path, **objects).run()) == ["scored"] * 6


@pytest.mark.parametrize("stopped_between", [False, True])
def test_a_break_takes_back_only_the_rejections_since_the_task_last_worked(tmp_path, stopped_between):
    """Node 1 is at fault, and node 2 shows that the task works. It breaks on node 3, and raises from node 4 on."""
    seen = set()

    def score(candidate):
        seen.add(value := float(candidate.code.split()[-1]))
        if value in (-1, -3):
            raise Invalid("Its answer is empty.")
        if -3 in seen:
            raise OSError("The data is gone.")
        return value

    def script(request):
        return failure(401, "No key.") if request.node == 4 and keyless else ever_better(request)

    objects, keyless = {"task": quick_task(score=score, probes=[]), "strategy": FromTheStart()}, stopped_between
    with ModelServer(script) as server:
        with pytest.raises(RunError):
            search(tmp_path, server, nodes=4, workers=1, **objects).run()
        if keyless:
            keyless = False
            with pytest.raises(RunError, match="The data is gone"):
                Search.resume(tmp_path, **objects).run()
    assert statuses(Run(tmp_path)) == ["scored", "invalid", "scored", "pending", "pending"]


def test_a_task_that_breaks_after_the_baselines_fresh_seeds_fails_no_leader(tmp_path):
    fresh_seeds_left = [6]

    def score(candidate):
        fresh_seeds_left[0] -= candidate.split == "test"
        return float(candidate.code.split()[-1]) + candidate.rng.random() / (fresh_seeds_left[0] >= 0)

    run = line_of_three(tmp_path, task := quick_task(score=score, test_split=True))
    assert (run.best.id, run.comparisons) == (3, {})
    fresh_seeds_left[0] = 100
    assert Search.resume(tmp_path, task=task, confirm_mechanism=False).run().comparisons[3].verdict == "improvement"


@pytest.mark.parametrize("act", [Run.audit, lambda run: run.revoke(1, "It cheats.")])
def test_a_child_in_flight_is_not_cleared_by_older_gates_than_revoked_its_parent(tmp_path, act):
    def script(request):
        if (request.role, request.node) == ("correctness", 2):
            act(Run(tmp_path, task=banning(-1, -2)))
        return ever_better(request)

    with ModelServer(script) as server:
        run = search(
            tmp_path, server, quick_task(), nodes=2, workers=1, strategy="greedy", roles={"crossover": False}
        ).run()
    assert (run.node(2).unexamined, run.best.id) == (True, 0)


def test_a_rejection_by_the_search_can_be_undone(tmp_path):
    run = line_of_three(tmp_path, banning(-2))
    run.undo(2)
    assert statuses(Search.resume(tmp_path, task=quick_task(), model="none", base_url=None).run()) == ["scored"] * 4


def test_a_short_outage_in_confirmation_fails_no_leader(tmp_path):
    outage = iter([True])

    def score(candidate):
        if candidate.split == "test" and candidate.code == code(-3) and next(outage, False):
            raise OSError("The disk is away.")
        return float(candidate.code.split()[-1]) + candidate.rng.random() / 10

    assert line_of_three(tmp_path, quick_task(score=score, test_split=True)).comparisons[3].verdict == "improvement"


def test_a_broken_reference_line_does_not_stop_the_search(tmp_path):
    events = list(search(tmp_path, task=quick_task(references={"plain": lambda _: 1 / 0}), nodes=1).stream())
    assert any("'plain' could not be measured" in event.message for event in events)
    assert events[-1].kind == "finished"


def test_another_folder_of_data_is_refused(tmp_path):
    (file := tmp_path / "task.py").write_text(
        f"{TASK.read_text()}\nfixed = task\ntask = lambda options: options.data and fixed"
    )
    for name in ("big", "small"):
        (tmp_path / name / "train").mkdir(parents=True)
    search(tmp_path / "run", task=file, data=tmp_path / "big" / "train", nodes=0).run()
    with pytest.raises(InputError, match="data was"):
        Search.resume(tmp_path / "run", data=tmp_path / "small" / "train").run()


@pytest.mark.parametrize("unreadable", [3, 6])
def test_an_unreadable_review_is_asked_for_again_later_and_on_resume(tmp_path, unreadable):
    def script(request):
        if (request.role, request.node) == ("correctness", 2):
            return "Splendid!" if len(server.asked("correctness", 2)) <= unreadable else review(5)
        return ever_better(request)

    with ModelServer(script) as server:
        run = search(tmp_path, server, quick_task(), nodes=2).run()
        if unreadable == 6:
            assert (run.best.id, run.node(2).unreviewed) == (1, True)
            assert "could be read: node 2 (-2.00000). A resume asks again." in cliffguard("show", tmp_path).stdout
            Search.resume(tmp_path, task=quick_task()).run()
    assert (run.best.id, run.node(2).unreviewed, len(server.asked("originality", 2))) == (2, False, 1)


@pytest.mark.parametrize("fault", [lambda _: 1 / 0, lambda candidate: candidate.call("valeu")])
def test_a_scorer_that_fails_in_confirmation_leaves_it_to_be_done_again(tmp_path, fault):
    def task(on_test):
        def score(candidate):
            value = float(candidate.code.split()[-1]) + candidate.rng.random()
            return value + (on_test(candidate) if candidate.split == "test" else 0)

        return quick_task(score=score, test_split=True, seeds=2)

    run = search(tmp_path, task=task(fault), nodes=1, roles={"correction": False}).run()
    Search.resume(tmp_path, task=task(fault)).run()
    assert (run.best.id, run.comparisons) == (1, {})
    assert "Confirmation could not be finished" in " ".join(run.conclusion)
    Search.resume(tmp_path, task=task(lambda _: 0)).run()
    assert (run.confirmation.number, run.comparisons[1].verdict) == (1, "improvement")


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_task_file_that_broke_the_run_may_be_mended_where_no_scores_mix(tmp_path, split):
    def write_task(typo):
        scorer = f"{typo} if candidate.split == {split!r} else 0"
        source = TASK.read_text().replace("shape=())),", f"shape=())) + candidate.rng.random() + ({scorer}),")
        file.write_text(source.replace("timeout=20", "test_split=True"))

    file, folder = tmp_path / "task.py", tmp_path / "run"
    write_task("misspelt")
    with suppress(RunError):
        search(folder, task=file, nodes=1, roles={"correction": False}).run()
    write_task("0")
    if split == "test":
        with pytest.raises(InputError, match="source of task file"):
            Search.resume(folder, nodes=2).run()
    assert Search.resume(folder).run().comparisons[1].verdict == "improvement"
    write_task("1")
    with pytest.raises(InputError, match="source of task file"):
        Search.resume(folder).run()


@pytest.mark.parametrize("inside", [True, False])
def test_a_renamed_task_folder_goes_on(tmp_path, inside):
    old, new = tmp_path / "old", tmp_path / "new"
    assert cliffguard("new", old).returncode == 0
    search((old if inside else tmp_path) / "run", task=None, config=old / "cliffguard.toml", nodes=1).run().close()
    old.rename(new)
    folder, where = (new / "run", {}) if inside else (tmp_path / "run", {"config": new / "cliffguard.toml"})
    if not inside:
        assert "--task" in cliffguard("resume", folder).stderr
    assert not any(audit.other_conditions for audit in Run(folder, **where).audit())
    assert len(Search.resume(folder, nodes=2, **where).run().nodes) == 3
    assert Run(folder).settings.task == str(new / "task.py")


def test_resume_can_unset_a_setting_and_its_help_shows_the_runs_own(tmp_path, monkeypatch):
    with ModelServer(ever_better) as first, ModelServer(ever_better) as second:
        prices = {"scripted": {"input_price": 0, "output_price": 0}}
        run = search(tmp_path, first, nodes=1, max_cost=5, models=prices).run()
        assert Search.resume(tmp_path, nodes=None).settings.max_cost == 5
        assert Search.resume(tmp_path, max_cost=None).settings.max_cost is None
        monkeypatch.setenv("OPENAI_BASE_URL", second.url)
        assert cliffguard("resume", tmp_path, "--nodes", 2, "--max-cost", "None", "--base-url", "none").returncode == 0
    assert (run.settings.max_cost, run.settings.base_url, len(second.asked("correctness"))) == (None, None, 1)
    help = " ".join(cliffguard("resume", "--help").stdout.split())
    assert "in total (default: the run's)" in help
    assert "default: 12" not in help


def test_searches_made_at_once_get_folders_of_their_own():
    assert len({Search(TASK).out for _ in range(50)}) == 50


def test_promoting_a_function_is_no_duplicate_and_renaming_a_helper_is(tmp_path):
    template = "def {}():\n    return -1\ndef {}():\n    return -2"
    names = [("value", "value_v2"), ("value_old", "value"), ("legacy", "value")]
    with ModelServer(lambda r: program(template.format(*names[r.node - 1])) if r.role in OPERATORS else None) as server:
        run = search(tmp_path, server, nodes=3, workers=1).run()
    assert [(node.status, node.metric) for node in run.nodes[1:]] == [
        ("scored", -1),
        ("scored", -2),
        ("duplicate", None),
    ]
