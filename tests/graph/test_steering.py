import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
from model_server import ModelServer, Reply, failure, review
from toy import COMMAND, OPERATORS, TASK, cliffguard, code, ever_better, search

from cliffguard.app.cli import main
from cliffguard.benchmarks import InputError, Program, Task
from cliffguard.graph import Cliff, Run, RunError, Search


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def operator_prompts(server):
    return {request.node: request.prompt for request in server.requests if request.role in OPERATORS}


def test_a_hint_and_added_files_act_on_a_live_run(tmp_path):
    out, printed = tmp_path / "run", []
    files = {"fine": code(-50), "cheat": code(-90) + "CHEAT = 1\n", "copy": code(0), "wrong": code(-70)}

    def script(request):
        if request.role in OPERATORS and request.node == 1:
            first, *others = (written(tmp_path / f"file_{name}.py", text) for name, text in files.items())
            printed.extend([cliffguard("hint", out, "Try {{ sevens }}.").stdout, cliffguard("add", out, first).stdout])
            for path in others:
                Run(out).add(path)
        return review(1) if (request.role, request.node) == ("correctness", 5) else ever_better(request)

    with ModelServer(script) as server:
        run = search(out, server, nodes=3, workers=1, seeds=2, confirm_seeds=2).run()
    assert "next prompt" in printed[0] and "node 2. The search takes it next" in printed[1]
    prompts = operator_prompts(server)
    assert {id: "Try {{ sevens }}." in prompt for id, prompt in prompts.items()} == {1: False, 6: True, 7: True}
    added = [(node.id, node.author, node.status, node.sound) for node in run.nodes if node.is_added]
    assert added == [
        (2, "user", "scored", True),
        (3, "user", "invalid", False),
        (4, "user", "duplicate", False),
        (5, "user", "scored", False),
    ]
    assert "file_fine" not in server.asked("correctness", 2)[0].prompt
    assert (run.best.id, run.best_path.read_text(), 2 in run.comparisons) == (2, code(-50), True)
    assert run.store.embeddings()[2] != run.store.embeddings()[5], "papers are sought by each one's own code"
    assert (run.total, run.ending.reason) == (8, "nodes")
    assert [(hint.observer, hint.node) for hint in run.hints] == [("user", 1)]


def test_both_survive_a_kill(tmp_path):
    out, asked, killed = tmp_path / "run", threading.Event(), threading.Event()

    def script(request):
        if request.role in OPERATORS:
            asked.set()
            killed.wait(60)
        return ever_better(request)

    with ModelServer(script) as server:
        flags = ["--out", out, "--nodes", "2", "--slots", "1", "--model", "m", "--base-url", server.url]
        with subprocess.Popen([*COMMAND, "run", TASK, *flags], stdout=subprocess.DEVNULL) as process:
            try:
                assert asked.wait(120)
                run = Run(out)
                run.hint("Think of eights.")
                node = run.add(written(tmp_path / "mine.py", code(-50)))
                assert run.ending is None
            finally:
                process.kill()
        killed.set()
        assert run.ending.reason == "killed"
        assert f"Added, and not yet judged: node {node.id}." in " ".join(run.conclusion)
        Search.resume(out).run()
    assert "Think of eights." in [request for request in server.requests if request.role in OPERATORS][-1].prompt
    assert (len(run.nodes), run.best.id, run.best.marks["correctness"]) == (4, node.id, 5)


def test_an_id_is_never_given_twice(tmp_path):
    out = tmp_path / "run"

    class Overtaken(Cliff):
        def select(self, turn):
            if turn.id == 1:  # between the search's choice of an id and its storing the node
                with ThreadPoolExecutor(4) as pool:
                    assert sorted(pool.map(lambda n: Run(out).add_text(code(-100 - n)).id, range(4))) == [1, 2, 3, 4]
            return super().select(turn)

    run = search(out, nodes=1, strategy=Overtaken()).run()
    assert [node.is_added for node in run.nodes] == [False, True, True, True, True, False]
    assert sorted(node.scores[0] for node in run.nodes[1:5]) == [-103, -102, -101, -100]


def test_a_program_that_is_added_during_confirmation_is_judged(tmp_path):
    def score(candidate):
        if candidate.seed == 100 and "return 0" in candidate.code:
            Run(tmp_path).add_text(code(-9))
        return float(candidate.array("value", shape=()))

    task = Task(preamble=".", starts=[Program("zero", code(0))], direction="min", score=score, seeds=2)
    with ModelServer(ever_better) as server:
        run = search(tmp_path, server, task, nodes=1, confirm_seeds=2).run()
    assert (run.best.id, sorted(run.comparisons)) == (2, [1, 2])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return search(tmp_path_factory.mktemp("finished"), nodes=0).run()


def test_bad_input_changes_nothing(finished, tmp_path):
    (tmp_path / "latin.py").write_bytes(b"# \xe9\n")
    before = len(finished.nodes)
    for action, value, cause in [
        (finished.hint, " \r\n", "empty"),
        (finished.hint, "x" * 2001, "limit is 2,000"),
        (finished.add, tmp_path / "missing.py", "Cannot read"),
        (finished.add, tmp_path / "latin.py", "not UTF-8"),
        (finished.add, tmp_path, "is a folder"),
        (finished.add, written(tmp_path / "blank.py", "\n"), "empty"),
        (finished.add_text, "x" * 200_001, "larger than the limit"),
    ]:
        with pytest.raises(InputError, match=cause):
            action(value)
    assert (len(finished.nodes), finished.hints) == (before, [])


def test_a_program_is_the_same_however_it_was_saved(finished, tmp_path):
    text = "\ufeff" + code(-1).replace("\n", "\r\n")
    nodes = finished.add(written(tmp_path / "A.PY", text)), finished.add_text(text)
    assert [node.files for node in nodes] == [{"candidate.py": code(-1)}] * 2


def test_a_folder_is_added_to_a_stopped_run(tmp_path):
    def folder(name, value, note):
        written(tmp_path / name / "main.py", "from part import N\ndef value():\n    return N\n")
        written(tmp_path / name / "part.py", f"N = {value}\n")
        return written(tmp_path / name / "fixed.txt", note).parent

    def score(candidate):
        return float(candidate.call("value"))

    starts = [folder("start", 0, "a")]
    task = Task(preamble=".", starts=starts, editable=["main.py", "part.py"], direction="min", score=score, seeds=1)
    with ModelServer() as server:
        run = search(tmp_path / "run", server, task, nodes=0).run()
        for path in folder("fine", -1, "a"), folder("bad", -5, "b"), written(tmp_path / "part.py", "N = -2\n"):
            run.add(path)
        Search.resume(run.folder, task=task).run()
    assert [(node.metric, node.stopped_by) for node in run.nodes] == [(0, ""), (-1, ""), (None, "editable"), (-2, "")]
    assert (run.best_path / "part.py").read_text() == "N = -2\n"


def test_a_target_ends_the_run_with_its_confirmation(tmp_path, capsys):
    def script(request):  # node 2 has the metric, but is not sound
        return review(1) if (request.role, request.node) == ("correctness", 2) else ever_better(request)

    with ModelServer(script) as server:
        run = search(tmp_path, server, nodes=4, workers=1, target=-2, seeds=2, confirm_seeds=2).run()
        assert (len(run.nodes), run.total, run.ending.reason, 3 in run.comparisons) == (4, 5, "target", True)
        assert main(["resume", str(tmp_path)]) == 0
        assert "node 3 reached the target of -2" in capsys.readouterr().out
        assert len(run.nodes) == 4
        assert main(["resume", str(tmp_path), "--target", "-99"]) == 0
        assert "used up its nodes before it reached its --target" in capsys.readouterr().out
        assert Search.resume(tmp_path, target=None).settings.target is None
    assert (len(run.nodes), run.ending.reason) == (5, "nodes")


def test_the_search_goes_on_if_confirmation_rules_out_the_node_at_the_target(tmp_path):
    def score(candidate):
        value = -float(candidate.array("value", shape=()))
        return -5 if value == 1 and candidate.split == "test" else value

    task = Task(preamble=".", starts=[Program("zero", code(0))], direction="max", score=score, seeds=1, test_split=True)
    with ModelServer(ever_better) as server:
        run = search(tmp_path, server, task, nodes=9, workers=1, target=1, confirm_seeds=2).run()
    assert (len(run.nodes), run.comparisons[1].verdict, run.best.id, run.ending.reason) == (3, "worse", 2, "target")


def test_a_time_limit_ends_the_run_with_its_confirmation(tmp_path, monkeypatch):
    def script(request):
        if request.node == 2:
            monkeypatch.setattr("cliffguard.graph.agenda.time", SimpleNamespace(time=lambda: time.time() + 3600))
        return ever_better(request)

    with ModelServer(script) as server:
        run = search(tmp_path, server, nodes=50, workers=1, max_time="1h", seeds=2, confirm_seeds=2).run()
    assert ([node.status for node in run.nodes], run.ending.reason) == (["scored"] * 3, "time")
    assert 2 in run.comparisons


def test_a_run_says_what_stopped_it(tmp_path):
    with ModelServer(lambda request: failure(401, "Wrong key.")) as server, pytest.raises(RunError):
        search(tmp_path / "broke", server).run()
    ending = Run(tmp_path / "broke").ending
    assert (ending.reason, "Wrong key." in ending.error, "Wrong key." in ending.message) == ("error", True, False)
    with ModelServer(lambda request: Reply("OK", delay=0.2)) as server:
        events = search(tmp_path / "stopped", server).stream()
        next(events)
        events.close()
    assert Run(tmp_path / "stopped").ending.reason == "interrupted"


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90", 90), (1.5, 1.5), (" 1H30M ", 5400), ("2 days 5 min", 173_100), ("0.5h", 1800), (timedelta(hours=1), 3600)],
)
def test_durations(given, seconds):
    assert Search(max_time=given).settings.max_time == seconds


@pytest.mark.parametrize("given", ["soon", "", "0", "-5m", "1h30", "5ms", "1:30", "inf", float("nan"), "9" * 400 + "d"])
def test_what_is_no_duration(given):
    with pytest.raises(InputError, match="max_time"):
        Search(max_time=given)
