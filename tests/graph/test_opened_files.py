"""A run goes on only with the data that its task's code has read."""

import re
import shutil

import pytest
from simulated import Numbered
from toy import search

from cliffguard.benchmarks import InputError
from cliffguard.graph import Search

ROLES = {"proposer": Numbered(), "correction": False, "crossover": False}
TASK = """
import os, sqlite3, tempfile
from pathlib import Path
import numpy as np
from cliffguard.benchmarks import Task

HERE = Path(__file__).parent
def probe(candidate): pass
{on_import}

def score(candidate):
    {on_scoring}
    return 1.0

task = Task(preamble="Anything.", starts=["x = 1"], direction="max", score=score, probes=[probe])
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


READ = "(HERE / 'answers.txt').read_text()"
LOG = "open(HERE / 'cases' / 'log.csv', 'a').close()"
# By name: the task's code on import and on scoring, the file that is then written, and how the refusal names it.
DATA = {
    "on import": ("np.loadtxt(HERE / 'answers.txt')", "", "answers.txt", "answers.txt"),
    "on scoring": ("", READ, "answers.txt", "answers.txt"),
    "in a gate": (f"def probe(candidate): {READ}", "", "answers.txt", "answers.txt"),
    "mapped": ("", "np.memmap(HERE / 'answers.txt')", "answers.txt", "answers.txt"),
    "a database": ("", "sqlite3.connect(HERE / 'answers.txt').close()", "answers.txt", "answers.txt"),
    "elsewhere": ("", "open(HERE.parent / 'outside.txt', 'rb').close()", "../outside.txt", "outside.txt"),
    "a further case": ("", f"list(HERE.glob('cases/*.txt')); {LOG}", "cases/2.txt", "cases/*.txt"),
    "one beside the task": ("", "[file.read_text() for file in HERE.glob('*.txt')]", "2.txt", "task/*.txt"),
    "a download": ("(new := HERE / 'new').exists() or new.write_text('1')", "new.read_text()", "new", "new"),
}
NO_DATA = {
    "a tally": ("", f"(HERE / 'answers.txt').write_text({READ} + '1')", "answers.txt"),
    "a late tally": ("", f"{READ}; candidate.seed and (HERE / 'answers.txt').write_text('3')", "answers.txt"),
    "a replaced cache": ("", f"{READ}; os.replace(tempfile.mkstemp(dir=HERE)[1], HERE / 'answers.txt')", "answers.txt"),
    "a command's output": ("", "os.system(f'sleep 0.02; date > {HERE}/out'); (HERE / 'out').read_text()", "out"),
    "made on each import": ("(HERE / 'answers.txt').write_text(os.urandom(8).hex())", READ, "answers.txt"),
    "a numbered log": ("open(HERE / f'cases/{len(os.listdir(HERE / \"cases\"))}.log', 'w').close()", "", "notes.txt"),
    "a key": ("", "(HERE / '.env').read_text()", ".env"),
    "beside the task": ("", "list(HERE.iterdir())", "notes.txt"),
    "beside the cases": ("", "list(HERE.glob('cases/*.txt'))", "cases/README.md"),
}


@pytest.mark.parametrize("name", DATA)
def test_changed_data_is_refused_until_the_change_is_taken_back(tmp_path, name):
    *code, changed, named = DATA[name]
    run, file = searched(tmp_path, *code), tmp_path / "task" / changed
    was_there = file.exists()
    file.write_text("2")
    with pytest.raises(InputError, match=re.escape(f"{named}, which the task reads, has changed")):
        Search.resume(run, roles=ROLES).run()
    file.write_text("1") if was_there else file.unlink()
    assert Search.resume(run, roles=ROLES).run().best.id == 0


@pytest.mark.parametrize("name", NO_DATA)
def test_what_is_no_data_may_change(tmp_path, name):
    *code, changed = NO_DATA[name]
    run = searched(tmp_path, *code)
    (tmp_path / "task" / changed).write_text("2")
    assert Search.resume(run, roles=ROLES).run().best.id == 0


@pytest.mark.parametrize("data", ["answers.txt", "../outside.txt"])
def test_the_data_moves_with_the_task(tmp_path, data):
    searched(tmp_path / "project", on_scoring=f"(HERE / '{data}').read_text()")
    moved = shutil.move(tmp_path / "project", tmp_path / "moved") / "task"
    assert Search.resume(moved / "run", roles=ROLES).run().best.id == 0
    (moved / data).write_text("2")
    with pytest.raises(InputError, match=r"moved/[\w/]+\.txt, which the task reads"):
        Search.resume(moved / "run", roles=ROLES).run()
