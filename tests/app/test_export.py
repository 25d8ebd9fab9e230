import base64
import csv
import gzip
import json
import re
import shlex

import pages
import pytest
import toy
from markdown_it import MarkdownIt
from model_server import ModelServer

from cliffguard.app.cli import main
from cliffguard.app.rendering.notebook import as_html
from cliffguard.graph import Run
from cliffguard.graph.conditions import describe
from cliffguard.graph.resources import Resources
from cliffguard.graph.settings import resolve
from cliffguard.knowledge import Store

HOSTILE = pages.hostile_text("http://outside.invalid")
CONTROLS = "[\x1b\x07\x9b\u202e]"
SEEDED_TASK = """
from cliffguard.benchmarks import Task

def task(options):
    scale = options.options["scale"] * len(options.data.read_text())
    return Task(
        preamble="Write `value()`.", starts=["def value():\\n    return 3\\n"], direction="min",
        score=lambda candidate: float(candidate.array("value", shape=())) * scale + candidate.rng.random(),
    )
"""


def export(*arguments):
    return main(["export", *map(str, arguments)])


def unpacked(report):
    text = report.read_text(encoding="utf-8")
    blobs = json.loads(re.search(r'id="packed">(.*?)</script>', text)[1])["blobs"]
    return text + "".join(gzip.decompress(base64.b64decode(blob)).decode() for blob in blobs)


def test_the_exported_command_reproduces_the_score(tmp_path, monkeypatch, capsys):
    (task := tmp_path / "task.py").write_text(SEEDED_TASK)
    (data := tmp_path / "dätä file.txt").write_text("seven..")
    settings = {"seed": 4, "seeds": 2, "options": {"scale": 0.3}, "data": data, "roles": {"originality": False}}
    with ModelServer() as server, toy.search(tmp_path / "run", server, task, nodes=0, **settings).run() as run:
        metric = run.node(0).metric
    assert export(tmp_path / "run", 0, "--out", tmp_path / "node") == 0
    monkeypatch.chdir(tmp_path / "node")
    command = re.search(r"```sh\ncliffguard (.*)\n", (tmp_path / "node" / "README.md").read_text())[1]
    capsys.readouterr()
    assert main([*shlex.split(command), "--json", "--sandbox", "local"]) == 0
    assert json.loads(capsys.readouterr().out)["metric"] == pytest.approx(metric, rel=1e-12)


@pytest.mark.parametrize(
    ("task", "preset"), [("hyperconnection", None), ("optimizer", None), ("optimizer", "mlp"), ("circle-packing", None)]
)
def test_the_config_rebuilds_each_built_in_task(tmp_path, text, task, preset):
    data = None if preset or task == "circle-packing" else text
    info = describe(Resources(resolve({"task": task, "preset": preset, "data": data, "seed": 3})), [])
    Store.create(tmp_path, info, [pages.scored(0, 1.0)]).close()
    assert export(tmp_path, 0, "--out", tmp_path / "node") == 0
    rebuilt = describe(Resources(resolve({"config": tmp_path / "node" / "reproduce.toml"})), [])
    assert (rebuilt.identity, rebuilt.seeds) == (info.identity, info.seeds)


def test_the_table_keeps_numbers_and_claims_only_what_was_confirmed(tmp_path):
    assert export(pages.family_run(tmp_path), "--out", tmp_path / "new folder" / "NODES.CSV") == 0
    with (tmp_path / "new folder" / "NODES.CSV").open(newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["metric"] for row in table] == ["2.0", "2.1", "-1.5", "1.7", "1.8", "", "-9.0", "1.9"]
    assert [row["id"] for row in table if row["confirmation_verdict"] == "improvement"] == ["2"]
    assert (table[3]["status"], table[4]["parents"]) == ("revoked", "[2, 3]")


@pytest.mark.parametrize("text", [HOSTILE, "+1+1", "-1+1", "@SUM(A1)", "\t\r\n =1+1"], ids=range(5))
def test_formulas_do_nothing_in_the_table(tmp_path, text):
    assert export(pages.hostile_run(tmp_path, text), "--out", tmp_path / "nodes.csv") == 0
    with (tmp_path / "nodes.csv").open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    assert table[0]["name"].startswith("'")
    cells = [cell for row in table for column, cell in row.items() if column != "metric"]
    assert not any(re.match(r"\s*[=+@-]", cell) or re.search(CONTROLS, cell) for cell in cells)


def test_hostile_text_does_nothing_in_a_node_folder_the_terminal_or_a_notebook(tmp_path, capsys):
    folder = pages.hostile_run(tmp_path / "run", HOSTILE)
    assert export(folder, 1, "--out", tmp_path / "node") == 0
    assert (tmp_path / "node" / "candidate.py").read_bytes() == HOSTILE.encode()
    assert main(["show", str(folder)]) == main(["show", str(folder), "1"]) == 0
    readme = MarkdownIt().render((tmp_path / "node" / "README.md").read_text(encoding="utf-8"))
    with Run(folder) as run:
        notebook = as_html(run)
    for html in (readme, notebook):
        assert "&lt;script&gt;" in html
        assert not re.search("<(script|img|a|style)", html)
    evidence = (tmp_path / "node" / "evidence.json").read_text()
    assert not re.search(CONTROLS, readme + notebook + evidence + capsys.readouterr().out)


def test_a_notebook_shows_the_ranking_and_the_conclusion(tmp_path):
    with Run(pages.family_run(tmp_path)) as run:
        html = as_html(run)
    assert html.index("Givens chain") < html.index("design 4") < html.index("design 0")
    assert "Node 2 is a confirmed improvement" in html
    assert "Node 6 is held" in html


def test_no_export_holds_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made-up-0123456789")
    folder = pages.hostile_run(tmp_path / "run", f'KEY = "{key}"')
    for arguments in (["--out", tmp_path / "r.html"], ["--out", tmp_path / "n.csv"], [1, "--out", tmp_path / "node"]):
        assert export(folder, *arguments) == 0
    texts = [unpacked(tmp_path / "r.html"), (tmp_path / "n.csv").read_text()]
    texts.append("".join(path.read_text() for path in (tmp_path / "node").iterdir()))
    assert all("[key]" in text and key not in text for text in texts)
    assert str(tmp_path) not in texts[0]


@pytest.mark.parametrize(("node", "out", "mine"), [([], "nodes.csv", "nodes.csv"), ([2], ".", "README.md")])
def test_a_file_is_replaced_only_with_force(tmp_path, capsys, node, out, mine):
    folder = pages.family_run(tmp_path / "run")
    (tmp_path / mine).write_text("mine")
    assert export(folder, *node, "--out", tmp_path / out) == 2
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / mine).read_text() == "mine"
    assert not (tmp_path / "candidate.py").exists()
    assert export(folder, *node, "--out", tmp_path / out, "--force") == 0
    assert "Givens chain" in (tmp_path / mine).read_text()


@pytest.mark.parametrize(
    ("node", "out", "cause"),
    [([], "a.pdf", ".html or .csv"), ([2], "a.html", "to a folder"), ([99], "a", "no node 99"), ([-1], "a", "no node")],
)
def test_bad_input_writes_nothing(tmp_path, capsys, node, out, cause):
    assert export(pages.family_run(tmp_path / "run"), *node, "--out", tmp_path / out) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / out).exists()
