"""What a newcomer reads while a search runs, and at its end."""

import shlex
from dataclasses import replace

from model_server import ModelServer, program, review
from toy import OPERATORS, TASK, FromTheStart, code, search

from cliffguard.app.cli import main
from cliffguard.app.rendering.ending import next_steps, rejections, result
from cliffguard.app.rendering.progress import follow
from cliffguard.benchmarks import Finding, load_task
from cliffguard.graph import Run


def value(candidate):
    return float(candidate.code.split()[-1])


def quick(**fields):
    return replace(load_task(TASK), **{"score": value, "probes": [], "seeds": 1} | fields)


def proposing(*values):
    return ModelServer(lambda r: program(code(values[r.node - 1]), "mine") if r.role in OPERATORS else None)


def test_a_rejected_line_is_shown_as_it_happens_and_at_the_end(tmp_path, capsys):
    (start := tmp_path / "broken.py").write_bytes(
        b"\xef\xbb\xbf\r\n\x0c\r\ndef value():\r\n    return [bold] \x1b(\r\n"
    )
    folder, machine = tmp_path / "my run", ["--sandbox", "local", "--slots", "1"]
    (config := tmp_path / "config.toml").write_text("check = false")
    arguments = ["run", TASK, "--start", start, "--nodes", 0, "--out", folder, "--config", config, *machine]
    assert main([*map(str, arguments)]) == 0
    progress, ending = capsys.readouterr().out.split("What was found")
    line = "\n    at line 4: return [bold] \ufffd(\n"
    assert line in progress
    assert "No program was shown to beat the best starting program, zero (node 0, 0.00000)." in ending
    assert f"broken (node 1) was rejected by the gate `syntax`.{line}" in ending
    steps = next_steps(Run(folder))
    assert all(command in ending for command in steps.values())
    assert main(shlex.split(steps["Read why node 1 was rejected"])[1:]) == 0
    assert line in capsys.readouterr().out
    assert shlex.split(steps["Search for longer"]) == ["cliffguard", "resume", str(folder), "--nodes", "12"]


def test_a_line_of_a_folder_names_its_file_and_one_past_its_end_is_left_out(tmp_path):
    (folder := tmp_path / "start").mkdir()
    (folder / "main.py").write_text(code(0))
    (folder / "notes.txt").write_text("first\nsecond\n")

    def probe(candidate):
        return Finding("rules", "No.", line=int(line), file="notes.txt") if (line := value(candidate)) else None

    task = quick(starts=[folder], editable=["main.py"], probes=[probe])
    with proposing(2, 99) as server:
        events = search(tmp_path / "run", server, task, nodes=2, strategy=FromTheStart(), check=False).stream()
        shown = {event.node.id: (event.node.status, event.faulty_line) for event in events if event.kind == "node"}
    assert shown == {0: ("scored", ""), 1: ("invalid", "notes.txt, line 2: second"), 2: ("invalid", "")}


def test_a_node_whose_review_was_put_off_is_plainly_scored_and_listed(tmp_path, capsys):
    with proposing(-9, -8, -1) as server:
        follow(search(tmp_path, server, quick(), nodes=3, workers=1, strategy=FromTheStart(), check=False).stream())
    lines = capsys.readouterr().out.splitlines()
    assert "[1/4] node 0 zero (start): scored 0.00000" in lines
    assert "[3/4] node 2 mine (proposer of 0): scored -8.00000. It is reviewed if it comes to lead or breed." in lines
    assert (
        lines[-1] == "[update] node 1 mine (proposer of 0): winner -9.00000. Reviews: correctness 5/5, originality 5/5."
    )
    assert main(["show", str(tmp_path)]) == 0
    shown = capsys.readouterr().out
    rows = [line.split() for line in shown.splitlines() if " mine " in line and "node" not in line]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("1", "1", "best"),
        ("-", "2", "reviewed"),
        ("-", "3", "reviewed"),
    ]
    assert "not reviewed: its review waits" in shown
    assert "That is not confirmed, and may be luck." in shown


def test_the_ending_claims_no_more_than_confirmation_found(tmp_path):
    task = quick(score=lambda candidate: value(candidate) + candidate.seed / 100, test_split=True)
    with proposing(-1) as server:
        run = search(tmp_path, server, task, nodes=1, check=False, confirm_mechanism=False).run()
    assert result(run).endswith("so it is confirmed.")
    run.store.update_info(trust="contained")
    assert result(run).endswith("Read the cautions above before you rely on it.")
    [look] = run.store.looks()
    for verdict, words in {
        "indistinguishable": "the lead may be luck",
        "untested": "could not confirm the gain",
        "worse": "No program was shown to beat",
        "failed": "No program was shown to beat",
    }.items():
        look.comparisons[0].verdict = verdict
        run.store.save_look(look)
        assert words in result(run)


def test_the_ending_names_a_cheat_that_its_review_caught_and_calls_no_tie_a_win(tmp_path):
    proposals = {1: program(code(-50), "cheat"), 2: program(code(0.3), "rounded"), 3: "No program."}

    def script(request):
        return proposals[request.node] if request.role in OPERATORS else review(1 if request.node == 1 else 5)

    settings = {"nodes": 3, "workers": 1, "strategy": FromTheStart(), "check": False}
    with ModelServer(script) as server:
        run = search(tmp_path, server, quick(starts=[code(0.1 + 0.2)]), **settings).run()
    assert result(run).startswith("No program was shown to beat")
    assert rejections(run.standings) == "2 programs were rejected, among them cheat (node 1) by its review."


def test_a_longer_search_has_more_nodes_than_were_proposed(tmp_path):
    with proposing(*range(1, 8)) as server:
        search(tmp_path, server, quick(), nodes=7, check=False).run()
    Run(tmp_path).store.update_info(settings=Run(tmp_path).info.settings | {"task": str(TASK), "nodes": 3})
    assert next_steps(Run(tmp_path))["Search for longer"].endswith("--nodes 14")
