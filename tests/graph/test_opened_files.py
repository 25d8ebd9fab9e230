"""A run goes on only with the data that its task's code has read."""

import shutil

import pytest
from simulated import Numbered
from toy import search

from cliffguard.benchmarks import InputError
from cliffguard.graph import Search

ROLES = {"proposer": Numbered(), "correction": False, "crossover": False}
TASK = """
import os, subprocess, tempfile
from pathlib import Path
import numpy as np
from cliffguard.benchmarks import Task

HERE = Path(__file__).parent
{on_import}

def score(candidate):
    {on_scoring}
    return 1.0

task = Task(preamble="Anything.", starts=["x = 1"], direction="max", score=score)
"""


def searched(folder, on_import="", on_scoring=""):
    (folder / "task" / "cases").mkdir(parents=True)
    for name in ("task/answers.txt", "task/cases/1.txt", "task/.env", "outside.txt"):
        (folder / name).write_text("1")
    (folder / "task" / "task.py").write_text(TASK.format(on_import=on_import, on_scoring=on_scoring))
    search(
        run := folder / "task" / "run", task=folder / "task" / "task.py", nodes=0, seeds=2, roles=ROLES
    ).run().close()
    return run


@pytest.mark.parametrize(
    ("code", "changed", "named"),
    [
        ({"on_import": "ANSWERS = np.loadtxt(HERE / 'answers.txt')"}, "task/answers.txt", "answers.txt"),
        ({"on_scoring": "(HERE / 'answers.txt').read_text()"}, "task/answers.txt", "answers.txt"),
        ({"on_scoring": "open(HERE.parent / 'outside.txt', 'rb').close()"}, "outside.txt", "outside.txt"),
        ({"on_scoring": "list(HERE.glob('cases/*.txt'))"}, "task/cases/2.txt", "cases"),
        (
            {"on_import": "(new := HERE / 'fetched').exists() or new.write_text('1')", "on_scoring": "new.read_text()"},
            "task/fetched",
            "fetched",
        ),
    ],
    ids=["on import", "on scoring", "elsewhere", "a further case", "a download"],
)
def test_changed_data_is_refused_until_the_change_is_taken_back(tmp_path, code, changed, named):
    run, file = searched(tmp_path, **code), tmp_path / changed
    was_there = file.exists()
    file.write_text("2")
    with pytest.raises(InputError, match=f"{named}, which the task reads, has changed"):
        Search.resume(run, roles=ROLES).run()
    file.write_text("1") if was_there else file.unlink()
    assert Search.resume(run, roles=ROLES).run().best.id == 0


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("(HERE / 'answers.txt').write_text((HERE / 'answers.txt').read_text() + '1')", "answers.txt"),
        ("(file := HERE / 'answers.txt').read_text(); os.replace(tempfile.mkstemp(dir=HERE)[1], file)", "answers.txt"),
        ("subprocess.run('sleep 0.02; date > out', shell=True, cwd=HERE); (HERE / 'out').read_text()", "out"),
        ("(HERE / '.env').read_text()", ".env"),
        ("list(HERE.iterdir())", "notes.txt"),
    ],
    ids=["a tally", "a replaced cache", "a command's output", "a key", "the task's folder"],
)
def test_what_is_no_data_may_change(tmp_path, code, changed):
    run = searched(tmp_path, on_scoring=code)
    (tmp_path / "task" / changed).write_text("2")
    assert Search.resume(run, roles=ROLES).run().best.id == 0


def test_the_data_moves_with_the_task(tmp_path):
    searched(tmp_path, on_scoring="(HERE / 'answers.txt').read_text()")
    moved = shutil.move(tmp_path / "task", tmp_path / "moved")
    assert Search.resume(moved / "run", roles=ROLES).run().best.id == 0
    (moved / "answers.txt").write_text("2")
    with pytest.raises(InputError, match=r"moved/answers\.txt, which the task reads"):
        Search.resume(moved / "run", roles=ROLES).run()
