import uuid
from dataclasses import replace

import pytest
from model_server import ModelServer, failure, program
from toy import OPERATORS, TASK, code, json_lines, search

from cliffguard.app.cli import main
from cliffguard.benchmarks import Ablation, Invalid, load_task
from cliffguard.graph import Run, RunError, Search


def value(candidate):
    return float(candidate.translation.split()[1])


TRANSLATED = replace(load_task(TASK), translate=lambda candidate: f"TRANSLATED {candidate.call('value')}", score=value)


def proposing(codes):
    return ModelServer(lambda request: program(codes[request.node]) if request.role in OPERATORS else None)


def test_one_translation_serves_seeds_confirmation_and_ablations_across_a_resume(tmp_path, capsys):
    made, scored = [], []

    def translate(candidate):
        made.append(f"TRANSLATED {candidate.call('value')} {uuid.uuid4()}")
        return made[-1]

    def score(candidate):
        scored.append(candidate.translation)
        return value(candidate)

    task = replace(TRANSLATED, translate=translate, score=score, seeds=2, ablations={"it": Ablation("no it", score)})
    folder = tmp_path / "run"
    with proposing({1: code(-5)}) as server:
        proposals = server.script
        server.script = lambda r: failure(401, "No") if (r.node, r.role) == (1, "correctness") else proposals(r)
        with pytest.raises(RunError):
            search(folder, server, task, nodes=1, workers=1).run()
        server.script = proposals
        run = Search.resume(folder, task=task).run()
    assert made == [run.translation(0), run.translation(1)]
    assert [scored.count(text) for text in made] == [2 + 6, 2 + 6 + 6]

    assert main(["show", str(folder), "--json"]) == 0
    printed = capsys.readouterr().out
    assert "TRANSLATED" not in printed + repr(server.requests) + repr(run.nodes)
    assert "translation_digest" not in json_lines(printed)[1]
    assert main(["export", str(folder), "1", "--out", str(tmp_path / "node")]) == 0
    assert (tmp_path / "node" / "module.py").read_text() == made[1]
    assert "exactly what was scored" in (tmp_path / "node" / "README.md").read_text()

    scored.clear()
    run.audit(train=True)
    assert (len(made), scored) == (4, [made[2]] * 2 + [made[3]] * 2)


def test_equal_translations_are_duplicates_only_among_nodes_that_passed_their_gates(tmp_path):
    def after_translating(candidate):
        if candidate.translation and "abs" in candidate.code:
            raise Invalid("It leaks.")

    codes = {1: code("-abs(6)"), 2: code("-2 * 3"), 3: code("-1 - 5"), 4: code("-abs(-6)")}
    with proposing(codes) as server:
        run = search(tmp_path, server, replace(TRANSLATED, probes=[after_translating]), nodes=4, workers=1).run()
    assert [node.status for node in run.nodes[1:]] == ["invalid", "scored", "duplicate", "invalid"]
    assert "same as node 2" in run.node(3).reason
    assert (run.trials(3), run.node(3).reviews, server.asked("correctness", 3)) == ({}, [], [])


def test_the_repair_of_a_node_that_failed_an_audit_is_no_duplicate(tmp_path):
    with proposing({1: code("-6  # CHEAT"), 2: code("-2 * 3")}) as server:
        search(tmp_path, server, replace(TRANSLATED, probes=[]), nodes=1).run().close()
        with Run(tmp_path, task=TRANSLATED) as run:
            run.audit()
        run = Search.resume(tmp_path, task=TRANSLATED, nodes=2).run()
    assert [node.status for node in run.nodes] == ["scored", "revoked", "scored"]
