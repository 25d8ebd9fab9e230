"""Makes a Task of a folder."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...sandbox import Device, SandboxKind, open_sandbox
from ..candidate import Candidate
from ..inputs import InputError, unknown
from ..needs import environment
from ..programs import Program
from ..task import Score, Task
from . import guest, needs
from .cargo import CARGO_HOME, cargo_home
from .contents import TaskFolder, read_folder
from .go import go_cache
from .scoring import SCORE, STAGES, Evaluation
from .settling import Settling

_TASK_FIELDS = ("memory_gb", "scratch_gb", "gpu", "tools", "packages", "image")
_OPTIONS = ("trust", "noisy", "config", "program", "timeout", *_TASK_FIELDS)
_GOAL = "Improve the program. An evaluator that you cannot see calls it as it is now, and a higher {} is better."
_MOST_RUNTIME_CHARS = 20_000
_SEEDS_IF_NOISY = 3
_NOISY = "The score is noisy, so the task takes several seeds, and gains are confirmed on fresh ones."


def folder_task(
    path: Path,
    preset: str | None,
    data: Path | None,
    options: Mapping[str, Any],
    device: Device,
    sandbox: SandboxKind,
    start: Path | None,
) -> Task:
    """Scores the starting program, unless an earlier command has done so for the same files."""
    if preset:
        raise InputError("A task folder takes no preset.")
    _check(options)
    program = path / options["program"] if "program" in options else None
    folder = read_folder(path, data and data.resolve(), options.get("config"), program, start)
    folder.config.timeout = options.get("timeout", folder.config.timeout)
    mounts, cargo_config = cargo_home() if folder.uses_cargo else ({}, b"")
    if folder.start.suffix == ".go":
        mounts |= go_cache()
    draft = _draft(folder, options, mounts)
    helpers = draft.helper_sources()
    library = needs.library(helpers, folder.needed_imports)
    evaluation = Evaluation(folder, {needs.LIBRARY: library, f"{CARGO_HOME}/config.toml": cargo_config})
    # Every file counts, since an evaluator can read one that its source does not name.
    contents = {name: zlib.crc32(data) for name, data in folder.files.items()}
    settlement = Settling(
        evaluation,
        draft.timeout,
        key=[draft.identity, contents, helpers, sandbox, {name: getattr(draft, name) for name in _TASK_FIELDS}],
        open_sandbox=lambda: open_sandbox(sandbox, environment(draft), slots=1, device=device if draft.gpu else "cpu"),
    ).settle(options.get("trust"), options.get("noisy"))

    def score(candidate: Candidate) -> Score:
        return evaluation.score(candidate, settlement.sealed, settlement.habits)

    trust = "sealed" if settlement.sealed else "contained"
    metric = SCORE if settlement.habits.has_combined_score else "mean of metrics"
    return replace(
        draft,
        preamble=_preamble(folder, metric),
        metric=metric,
        score=score,
        trust=trust,
        seeds=_SEEDS_IF_NOISY if settlement.noisy else 1,
        notes=[note for note in (_not_taken(folder), _NOISY * settlement.noisy, settlement.note) if note],
        settled={"trust": trust, "noisy": settlement.noisy}
        | ({"program": str(folder.start)} if folder.start == start else {}),
    )


def _check(options: Mapping[str, Any]) -> None:
    for name in options.keys() - _OPTIONS:
        raise unknown("option of a task folder", name, _OPTIONS)
    if options.get("trust") not in (None, "sealed", "contained"):
        raise InputError(f'The option `trust` must be "sealed" or "contained", not {options["trust"]!r:.80}.')
    if not isinstance(options.get("noisy", False), bool):
        raise InputError(f"The option `noisy` must be true or false, not {options['noisy']!r:.80}.")
    if not all(isinstance(options.get(name, ""), str) for name in ("config", "program")):
        raise InputError("The options `config` and `program` must be names of files.")
    if type(timeout := options.get("timeout", 1)) not in (int, float) or not timeout > 0:
        raise InputError(f"The option `timeout` must be a number above 0, not {timeout!r:.80}.")


def _draft(folder: TaskFolder, options: Mapping[str, Any], mounts: Mapping[str, Path]) -> Task:
    """The task as far as it is known before anything has run."""
    config = folder.config
    sources = b"\n".join([folder.start_code.encode(), *folder.evaluator_modules.values()])
    fields = {
        "packages": sorted({*needs.packages(folder.needed_imports), *needs.listed_packages(folder.path)}),
        "gpu": bool(re.search(rb"\bcuda\b|\bcupy\b|\btriton\b|\bnvcc\b", sources)),
    }
    shared = (
        f"# {path}\n{text.decode(errors='replace')}"
        for path, text in folder.program_files.items()
        if path[-3:] == ".py"
    )
    runtime = "\n\n".join(shared)
    return Task(
        name=folder.path.name,
        preamble=_preamble(folder, SCORE),
        starts=[Program(Path(folder.start_name).stem, folder.start_code, main=folder.start_name)],
        direction="max",
        score=lambda _: 0.0,
        runtime=runtime if len(runtime) <= _MOST_RUNTIME_CHARS else "",
        thread_safe=True,
        helpers=[guest],
        mounts=mounts,
        caches=list(mounts),
        hidden=[path for path in (folder.path, folder.data) if path],
        timeout=config.timeout * (len(STAGES) if config.thresholds and STAGES[0].encode() in sources else 1),
        identity={
            **{f"source of {name}": digest for name, digest in folder.digests().items()},
            **{name: getattr(config, name) for name in ("timeout", "thresholds", "features", "arguments")},
            **{f"variable {name}": value for name, value in folder.variables.items()},
        },
        **fields | {name: options[name] for name in _TASK_FIELDS if name in options},
    )


def _preamble(folder: TaskFolder, metric: str) -> str:
    language = folder.config.language
    parts = [folder.config.description, _GOAL.format(metric)]
    if language and not folder.is_python:
        parts.append(f"The program's language is {language}.")
    return "\n\n".join(filter(None, parts))


def _not_taken(folder: TaskFolder) -> str:
    config = folder.config
    if not config.files:
        return "The folder has no config, so the agents get no description of the task."
    names = [*config.not_taken, *(["early stopping"] if b"early_stop_method" in folder.files[folder.evaluator] else [])]
    parts = [f"Not taken from {' and '.join(config.files)}: {', '.join(names)}."] if names else []
    parts += [f"To use its model, add {config.model_flags}."] if config.model_flags else []
    parts += [] if config.description else ["It has no description of the task for the agents."]
    return " ".join(parts)
