"""What a new run, or a comparison, takes over from an earlier run: its task, its leaders and its lessons."""

from collections.abc import Container, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..agents.evidence import LESSONS, lessons_that_hold
from ..benchmarks import Program, Task
from ..benchmarks.layout import Layout
from ..benchmarks.loading import built_in_name
from ..knowledge import Ledger, Node, Note, Standings, Store
from .conditions import require_same_task, settings_of_run
from .settings import MAX_SEED, Settings, resolve

LEADERS = 3
_TASK_SETTINGS = ("task", "preset", "data", "options")
_EARLIER_LESSONS = "earlier_run"  # the observer of their note


def with_task_of(folder: Path, given: Mapping[str, Any], also: tuple[str, ...] = ()) -> Settings:
    """The `given` settings, on top of the run's task and those of its settings that are `also` named."""
    with closing(Store(folder)) as store:
        earlier, wanted = settings_of_run(store.info(), folder.resolve(), {}), resolve(given)
    names = {*_TASK_SETTINGS, *also}
    if "task" in wanted.model_fields_set and wanted.task != earlier.task:
        names -= {*_TASK_SETTINGS}
    elif built_in_name(earlier.task) and wanted.preset not in (None, earlier.preset):
        names -= {"options"}  # they would cut the new preset down to the old one's steps, shapes and precision
    kept = {name: value for name, value in earlier.stored().items() if name in names}
    # The earlier run's leaders were chosen on its seeds, and look too good on them.
    return resolve(given, kept | {"seed": (earlier.seed + 1) % (MAX_SEED + 1)})


def leaders(standings: Standings, top: int, without: Container[int] = ()) -> list[int]:
    """The best node and the best scores next to it, without the task's own.

    A node that awaits its review counts too. If it has the best score of all, it comes along even beyond `top`.
    """
    candidates = [*standings.contenders(), *standings.awaiting_review()]
    by_score = sorted((entry for entry in candidates if entry.id not in without), key=standings.order)
    ids = [entry.id for entry in (standings.best(), *by_score) if entry and not entry.is_tasks_own]
    unreviewed_first = [entry.id for entry in by_score[:1] if not entry.sound]
    chosen = list(dict.fromkeys(ids))[:top]
    return chosen + [id for id in unreviewed_first if id not in chosen]


def _overrated(standings: Standings) -> set[int]:
    """The leaders whose search scores confirmation did not bear out, beside a best node whose gain it did.

    A new run would breed from them, and hand one over as its best if it found no gain.
    """
    best, results = standings.best(), standings.comparisons()
    if not best or not any(item.verdict == "improvement" for item in results.values()):
        return set()
    return {
        id
        for id, item in results.items()
        if item.verdict == "indistinguishable" or standings.order(standings.entries[id]) < standings.order(best)
    }


def program_for(layout: Layout, node: Node) -> Program:
    """A node of another run, whose task may since have changed its main file or its atoms."""
    program = replace(node.program, recipe=None)
    if layout.tree:
        program = replace(program, code=layout.open[layout.main], files=node.files)
    return layout.complete(program)


def inheritance(folder: Path | None, task: Task) -> tuple[list[Program], list[Note]]:
    """The starting programs and the notes of a run that begins from the one in `folder`."""
    if folder is None:
        return [], []
    with closing(Store(folder)) as store:
        require_same_task(ledger := Ledger(store), task)
        ids = leaders(ledger.standings, LEADERS, without=_overrated(ledger.standings))
        programs = [program_for(task.layout, ledger.node(id)) for id in ids]
        latest = {note.observer: note.text for note in store.notes(latest=1)}
    lessons = "\n".join(lessons_that_hold(latest.get(LESSONS, ""), ledger.standings)) or latest.get(_EARLIER_LESSONS)
    return programs, [Note(observer=_EARLIER_LESSONS, node=0, text=lessons)] if lessons else []
