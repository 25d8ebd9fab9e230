import base64
import gzip
import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

from model_server import ModelServer
from toy import TASK, ever_better, search

from cliffguard.app.cli import main
from cliffguard.benchmarks import load_task
from cliffguard.benchmarks.secret import keyed_generator, user_secret
from cliffguard.graph import Search

DRAWING = replace(
    load_task(TASK), score=lambda candidate: candidate.call("value") + candidate.rng.random(), test_split=True
)


def draw(secret, seed=0, split="validation"):
    return keyed_generator(secret, seed, split).random()


def test_a_run_keeps_its_secret_in_another_users_hands(tmp_path, monkeypatch):
    secret = user_secret()
    search(tmp_path / "run", task=DRAWING, nodes=0).run().close()
    monkeypatch.setenv("CLIFFGUARD_HOME", str(tmp_path / "another user"))
    with Search.resume(tmp_path / "run", task=DRAWING, nodes=3).run() as run:
        best, seed = run.winners[0], run.confirmation.seeds[0]
        assert best.metric == int(best.code_content.split()[-1]) + draw(secret)
        assert run.store.trials(0, "test")[seed].metric == draw(secret, seed, "test")
        assert run.audit(train=True)[0].metric == run.node(0).metric == draw(secret) != draw(user_secret())


def test_a_run_without_a_secret_gets_the_users_when_it_is_resumed(tmp_path):
    search(tmp_path, task=DRAWING, nodes=0).run().close()
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as db, db:  # as the first release wrote it
        db.execute("DELETE FROM texts WHERE digest = 'secret'")
        db.execute("UPDATE bodies SET record = json_remove(record, '$.translation_digest')")
    with Search.resume(tmp_path, task=DRAWING, nodes=1, roles={"correction": False}).run() as run:
        assert (run.store.secret(), run.node(1).status) == (user_secret(), "scored")


def test_no_prompt_output_or_export_shows_the_secret(tmp_path, capsys):
    folder, out = tmp_path / "run", tmp_path / "out"
    with ModelServer(ever_better) as server, search(folder, server, DRAWING, nodes=2).run() as run:
        assert run.store.secret() == user_secret()
        shown = [repr([run.info, run.nodes, run.settings]), run._repr_html_(), repr(server.requests)]
    commands = [["show", folder], ["show", folder, 1], ["show", folder, "--json"], ["export", folder, 1, "--out", out]]
    commands += [["export", folder, "--out", out / name] for name in ("report.html", "nodes.csv")]
    assert {main(list(map(str, command))) for command in commands} == {0}
    blobs = json.loads(re.search(r'id="packed">(.*?)</script>', (out / "report.html").read_text())[1])["blobs"]
    shown += [gzip.decompress(base64.b64decode(blob)).decode() for blob in blobs]  # every part of the page
    shown += [capsys.readouterr().out, *(file.read_text() for file in out.iterdir())]
    assert user_secret() not in "".join(shown)
    assert "keyed by a secret of the user" in (out / "README.md").read_text()
