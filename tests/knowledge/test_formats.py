"""Run folders that release 0.1.0 wrote, in format 1. `expected.jsonl` is what its `show --json` printed."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from filelock import FileLock
from model_server import ModelServer
from toy import TESTS, ever_better, json_lines

from cliffguard.app.cli import main
from cliffguard.benchmarks import InputError
from cliffguard.graph import Run, Search
from cliffguard.knowledge import Store

SAMPLES = TESTS / "data" / "runs-of-format-1"
NAMES = ["finished", "killed", "decided"]
TABLES = ["entries", "bodies", "fingerprints", "embeddings", "trials", "calls", "decisions", "looks", "chats"]
KILLED_AT = """
import os, sqlite3, sys
from itertools import count
from pathlib import Path
from cliffguard.knowledge.migrations import migrate

db, statements = sqlite3.connect(sys.argv[1]), count(1)
db.execute("PRAGMA cache_size = 1")  # so that half-done work reaches the disk
db.set_trace_callback(lambda sql: (next(statements) == int(sys.argv[2]) or sql == "COMMIT") and os.kill(os.getpid(), 9))
migrate(db)
"""


@pytest.fixture(params=NAMES)
def folder(request, tmp_path):
    return shutil.copytree(SAMPLES / request.param, tmp_path / "run")


def contents(folder):
    """The -shm file is SQLite's scratch memory."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


def query(folder, sql):
    with closing(sqlite3.connect(folder / "run.sqlite")) as db:
        return db.execute(sql).fetchall()


def records(folder):
    with Run(folder) as run:
        ids = range(len(run.nodes))
        by_node = [(run.trials(id), run.calls(id), run.store.chat(id, "correctness")) for id in ids]
        return run.info, run.nodes, by_node, run.store.decisions(), run.store.looks(), run.store.embeddings()


def test_it_is_read_whole_and_left_untouched(folder, tmp_path, capsys):
    before = contents(folder)
    assert main(["show", str(folder), "--json"]) == 0
    expected = json_lines((folder / "expected.jsonl").read_text())
    for node, old in zip(json_lines(capsys.readouterr().out), expected, strict=True):
        assert {key: value for key, value in old.items() if key != "winner"}.items() <= node.items()
    for arguments in (
        ["--out", tmp_path / "all.html"],
        ["--out", tmp_path / "all.csv"],
        [1, "--out", tmp_path / "one"],
    ):
        assert main(["export", str(folder), *map(str, arguments)]) == 0
    assert contents(folder) == before


def test_it_is_read_on_a_disk_that_is_read_only(folder):
    script = f"mount --bind -o ro {folder} {folder} && {sys.executable} -m cliffguard.app show {folder}"
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*mount, f"mount --bind -o ro {folder} {folder}"]).returncode:
        pytest.skip("this machine allows no private mount")
    result = subprocess.run([*mount, script], capture_output=True, text=True)
    assert "is the best" in result.stdout, result.stderr


def test_the_first_write_migrates_every_record_to_the_schema_of_a_new_run(folder, tmp_path):
    before, watching = records(folder), Run(folder)
    watching.nodes  # noqa: B018
    counts = [query(folder, f"SELECT count(*) FROM {table}") for table in TABLES]
    with closing(Store(folder)) as store:
        store.keep_secret("secret")
    assert query(folder, "PRAGMA user_version") == [(2,)]
    assert (records(folder), [query(folder, f"SELECT count(*) FROM {table}") for table in TABLES]) == (before, counts)
    Store.create(tmp_path, before[0], []).close()
    columns = "SELECT m.name, c.* FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c ORDER BY 1, 2"
    assert query(folder, columns) == query(tmp_path, columns)
    with Run(folder, task=SAMPLES / "task.py") as run:
        run.revoke(1, "To see it arrive.")
    assert watching.node(1).status == "revoked"


def test_it_resumes_and_pays_for_nothing_twice(folder):
    with Run(folder) as run:
        paid = {(call.node, call.role) for node in run.nodes for call in run.calls(node.id)}
        finished = [node for node in run.nodes if node.status not in ("pending", "raced_out")]
    with ModelServer(ever_better) as server:
        run = Search.resume(folder, task=SAMPLES / "task.py", base_url=server.url, nodes=9).run()
    assert not paid & {(request.node, request.role) for request in server.requests}
    assert [(run.node(node.id).metric, run.node(node.id).reviews) for node in finished] == [
        (n.metric, n.reviews) for n in finished
    ]
    assert (run.node(9).marks["correctness"], run.comparisons[run.best.id].verdict) == (5, "improvement")
    assert all("originality" in node.marks for node in run.nodes[1:] if node.metric is not None)


def test_decisions_chats_and_a_confirmation_keep_their_meaning(tmp_path):
    with Run(shutil.copytree(SAMPLES / "decided", tmp_path / "run")) as run:
        assert [(d.node, d.action) for d in run.store.decisions()] == [
            (2, "approve"),
            (3, "revoke"),
            (4, "revoke"),
            (4, "restore"),
        ]
        assert run.store.chat(1, "correctness")[0]["content"] == "Does this leak?"
        assert (run.best.id, run.comparisons[2].verdict) == (2, "improvement")


@pytest.mark.parametrize("statement", [3, 12, 10**6])
def test_a_kill_during_the_migration_loses_nothing(folder, statement):
    before = records(folder)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, folder / "run.sqlite", str(statement)])
    assert killed.returncode == -signal.SIGKILL
    assert (records(folder), query(folder, "PRAGMA user_version")) == (before, [(1,)])
    with closing(Store(folder)) as store:
        store.keep_secret("secret")
    assert (records(folder), query(folder, "PRAGMA integrity_check")) == (before, [("ok",)])


@pytest.mark.parametrize(
    ("use", "state", "now"),
    [
        ("/study/launch.py:Picky", {}, "<python>"),
        ("study.roles:Picky", {"share": 0.5}, "<python>"),
        ("study.roles:Picky", {}, "study.roles:Picky"),
        ("cliffguard.agents.builtin:Proposer", {"share": 0.5}, "cliffguard.agents.roles.builtin:Proposer"),
    ],
)
def test_an_object_is_made_again_only_where_that_is_safe(tmp_path, use, state, now):
    folder = shutil.copytree(SAMPLES / "finished", tmp_path / "run")
    with closing(sqlite3.connect(folder / "run.sqlite")) as db, db:
        table = json.dumps({"use": use, "state": state})
        db.execute("UPDATE about SET record = json_set(record, '$.settings.roles.mine', json(?))", [table])
    role = Run(folder).settings.roles["mine"]
    assert (role.use, role.options) == (now, {"class": use, "attributes": state} if now == "<python>" else state)


def test_a_run_that_an_older_release_is_searching_is_not_migrated(folder):
    with FileLock(folder / "search.lock"), Run(folder) as run, pytest.raises(InputError, match="older release"):
        run.revoke(1, "Too early.")
    assert query(folder, "PRAGMA user_version") == [(1,)]


def test_a_run_whose_task_has_changed_says_how_to_carry_its_programs_over(tmp_path, text):
    folder = shutil.copytree(TESTS / "data" / "run-format-1", tmp_path / "run")
    with pytest.raises(InputError, match=f"changed task.*cell graph.*--start {folder}/best.py"):
        Search.resume(folder, data=text, base_url="http://127.0.0.1:9/v1").run()
    assert query(folder, "PRAGMA user_version") == [(1,)]
