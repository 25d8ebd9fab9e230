"""What a run was measured under, and whether a resume or an audit has the same."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from ..benchmarks import InputError, Task
from ..benchmarks.loading import built_in_name
from ..knowledge import Ledger, Rules, RunInfo, Threshold
from ..knowledge.records import Trust, weakest
from ..sandbox import Device
from .mounts import is_same, mount_digests
from .rejections import take_back_failures
from .resources import Resources
from .run_folder import best_path
from .settings import Settings, resolve
from .strategies import default_strategy

_PATH_KEYS = ("task", "data", "prompts", "prompt", "use")
_TASK_FILE = "source of task file"
_SEARCH_KEYS = ("seed", "mode")  # in a run's identity, but nothing to an audit


def trust(task: Task, sandbox_kind: str) -> Trust:
    """What the scores of this task rest on, in this kind of sandbox."""
    return "unconfined" if sandbox_kind == "none" else task.trust


def describe(
    resources: Resources, thresholds: list[Threshold], device: Device | None = None, folder: str | None = None
) -> RunInfo:
    task, settings = resources.task, resources.settings
    return RunInfo(
        task=task.name,
        metric=task.metric,
        data_name=task.data_name,
        seeds=len(resources.seeds),
        identity={**task.identity, **task.layout.identity, "seed": settings.seed, "mode": settings.mode},
        mounts=mount_digests(task),
        rules=Rules(
            direction=task.direction,
            directions=dict(task.directions),
            population=settings.population,
            thresholds=thresholds,
        ),
        settings=_resolved(settings, task, thresholds, device),
        versions={"python": python_version(), **{name: version(name) for name in ("cliffguard", "torch")}},
        started_at=time.time(),
        device=device,
        folder=folder,
        trust=trust(task, settings.sandbox),
        confirmable=task.test_split or len(resources.seeds) > 1,
    )


def _resolved(settings: Settings, task: Task, thresholds: list[Threshold], device: Device | None) -> dict[str, Any]:
    """The settings, with what the launch chose by itself, so that another machine chooses the same."""
    stored = settings.stored()
    stored["options"] |= task.settled
    stored["strategy"]["use"] = settings.strategy.use or default_strategy(task.directions)
    if task.data_file and not settings.task_object:
        stored["data"] = str(task.data_file)
    if built_in_name(settings.task):
        stored["preset"] = task.identity.get("preset", settings.preset)
        if precision := task.identity.get("precision"):
            stored["options"] = {key.lower(): value for key, value in settings.options.items()} | {
                "precision": precision
            }
    if device == "cpu":  # a GPU is not asked for, since a machine without one may still audit the run
        stored["device"] = "cpu"
    if any(threshold.reviewer == "originality" for threshold in thresholds):
        stored["roles"].setdefault("originality", {})
    return stored


def settings_of_run(info: RunInfo, folder: Path, changes: Mapping[str, Any]) -> Settings:
    """The run's settings with these changes. A file that is gone is looked for beside the moved run or task."""
    stored, given = info.settings, resolve(changes)
    if not (stored.get("strategy", {}).get("use") or info.rules.directions):  # it began when `cliff` was the default
        stored = stored | {"strategy": stored.get("strategy", {}) | {"use": "cliff"}}
    moves = [(info.folder, folder)] if info.folder else []
    if "task" in given.model_fields_set and Path(given.task).is_absolute():
        moves.insert(0, (str(_task_folder(stored["task"])), _task_folder(given.task)))
    return resolve(changes, _relocated(stored, moves))


def _task_folder(task: str) -> Path:
    return Path(task).parent if task.lower().endswith(".py") else Path(task)


def _relocated(table: Mapping[str, Any], moves: list[tuple[str, Path]]) -> dict[str, Any]:
    result = dict(table)
    for key, value in table.items():
        if isinstance(value, dict) and key not in ("options", "models"):
            result[key] = _relocated(value, moves)
        elif key in _PATH_KEYS and (found := re.fullmatch(r"(/.*?)(:\w+)?", str(value))):
            path, class_name = Path(found[1]), found[2] or ""
            places = [path, *((new / os.path.relpath(path, old)).resolve() for old, new in moves)]
            result[key] = f"{next((place for place in places if place.exists()), path)}{class_name}"
    return result


def continue_run(ledger: Ledger, now: RunInfo, resources: Resources) -> bool:
    """Refuses a change that would make old and new nodes incomparable. Other settings take effect.

    A task that broke the run may be mended where no old score would meet a new one: before anything was scored, or
    when only its confirmation is left. In that last case the answer is True, and the launch must do nothing else.
    """
    then, store = ledger.info, ledger.store
    sources = _sources(now)
    if then.may_lack_sources:
        sources = {key: value for key, value in sources.items() if key in then.identity or key == "version"}
    edits = [*_differences("", _sources(then), sources), *_other_mounts(then, now)]
    edits += resources.opened_files.changes(store)
    unscored = bool(edits) and _nothing_was_scored(ledger, resources)
    only_confirm = bool(edits) and _only_confirmation_is_left(ledger, resources)
    differences = list(_differences("", _scoring(then) | _rules(then), _scoring(now) | _rules(now)))
    if differences := differences + _other_data(then, now) + ([] if unscored or only_confirm else edits):
        raise InputError(
            f"This run of {then.task!r} cannot go on, since old scores would be mixed with those of a changed task: "
            f"{'; '.join(differences)}. Take the change back to resume. Or, to carry its "
            f"leaders and lessons over, begin a new run with --from {now.folder}. For its best program alone, "
            f"use --start {best_path(ledger, Path(now.folder or ''))}."
        )
    if then.device not in (None, now.device) and resources.settings.device is None:
        raise InputError(f"This run was on {then.device}. To go on here all the same, add --device {now.device}.")
    if unscored:
        store.forget_opened_files(store.opened_files())
        _forget_old_gates(ledger)
    elif then.task_broke:
        take_back_failures(ledger, then.task_worked_at)
    if only_confirm:
        look = store.looks()[-1]
        store.forget_trials(look.split, look.seeds, only_failures=False)
    changed = [
        "settings",
        "device",
        "folder",
        "task_broke",
        "ending",
        *([] if only_confirm else ["identity", "mounts", "may_lack_sources", "confirmable"]),
    ]
    update = {name: getattr(now, name) for name in changed} | {"trust": weakest(then.trust, now.trust)}
    store.update_info(**update)
    return only_confirm


def _forget_old_gates(ledger: Ledger) -> None:
    """The task was edited, so every node that has faced its gates must face them again."""
    for node in (ledger.node(entry.id) for entry in ledger.standings.entries):
        if node.checked:
            ledger.store.reopen(node.untried())


def _nothing_was_scored(ledger: Ledger, resources: Resources) -> bool:
    starts = [ledger.node(entry.id).program.contents for entry in ledger.standings.entries if entry.is_tasks_own]
    return not ledger.store.has_trials() and starts == [start.contents for start in resources.task.starts]


def _only_confirmation_is_left(ledger: Ledger, resources: Resources) -> bool:
    standings, ending = ledger.standings, ledger.info.ending
    finished = sum(entry.status != "pending" and not (entry.is_start or entry.is_added) for entry in standings.entries)
    is_over = finished >= resources.settings.nodes or bool(ending and ending.reason in ("target", "time"))
    return is_over and any(look.problem for look in standings.looks[-1:])


def require_same_task(ledger: Ledger, task: Task) -> None:
    """It may have been edited or renamed."""
    starts = {ledger.node(entry.id).code_content for entry in ledger.standings.starts()}
    if task.name != ledger.info.task and starts.isdisjoint(start.code for start in task.starts):
        raise InputError(f"This is a run of {ledger.info.task!r}, not of {task.name!r}.")


def other_conditions(then: RunInfo, resources: Resources) -> list[str]:
    """How an audit's conditions differ from the run's. The task's source may, since new probes are its purpose."""
    now = describe(resources, [], resources.evaluator.sandbox.device)
    device = {"device": then.device or now.device}, {"device": now.device}
    data = [*_other_data(then, now), *_other_mounts(then, now)]
    return [*_differences("", _scoring(then), _scoring(now)), *data, *_differences("", *device)]


def _other_mounts(then: RunInfo, now: RunInfo) -> list[str]:
    if then.mounts is None:
        return []
    old, new = then.mounts, now.mounts or {}
    return [
        f"the mount {name!r} was {old.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
        for name in old | new
        if not is_same(old.get(name, "absent"), new.get(name, "absent"))
    ]


def _other_data(then: RunInfo, now: RunInfo) -> list[str]:
    """A folder of data has no digest. It counts as the same only at the same place, or if that place is gone."""
    old, new = then.settings.get("data"), now.settings.get("data")
    has_digest = built_in_name(then.settings["task"]) or "data file" in then.identity
    if has_digest or old == new or (old and new and not Path(old).exists()):
        return []
    return [f"data was {old!r}, and is now {new!r}"]  # in full, since two paths may differ only at their ends


def _scoring(info: RunInfo) -> dict[str, Any]:
    conditions = {
        "metric": info.metric,
        "direction": info.rules.direction,
        "directions": [*info.rules.directions.items()],
    }
    if not built_in_name(info.settings["task"]):  # a built-in task has them in its identity, with defaults filled in
        conditions |= {key: info.settings.get(key) or None for key in ("preset", "options")}
    not_scoring = {*_sources(info), *_SEARCH_KEYS}
    conditions |= {key: value for key, value in info.identity.items() if key not in not_scoring}
    return json.loads(json.dumps(conditions))  # as it is stored, where a tuple becomes a list


def _sources(info: RunInfo) -> dict[str, Any]:
    return {key: value for key, value in info.identity.items() if key.startswith("source of ") or key == "version"}


def _rules(info: RunInfo) -> dict[str, Any]:
    rules: dict[str, Any] = {f"the threshold of {item.reviewer}": item.model_dump() for item in info.rules.thresholds}
    rules |= {key: info.identity.get(key) for key in _SEARCH_KEYS}
    # A file's default name follows its folder, and its source says more than its name.
    name = {} if _TASK_FILE in info.identity else {"task": info.task}
    return name | rules | {"seeds": info.seeds, "population": info.rules.population}


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(key, old.get(key), new.get(key))
    elif old != new:
        yield f"{name} was {old!r:.40}, and is now {new!r:.40}"
