"""The Task contract. Built-in tasks use nothing that a user's task cannot."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from inspect import cleandoc, unwrap
from pathlib import Path
from textwrap import dedent
from types import ModuleType
from typing import Any, Literal

from .candidate import Candidate
from .findings import Finding
from .inputs import MAX_CODE_BYTES, InputError, read_text
from .languages.python import parses
from .layout import Layout
from .programs import DEFAULT_MAIN, Atoms, Program
from .trees import is_inner_path, read_tree

# The task file that is being loaded, if any. A Task takes its default name and its relative paths from it.
task_file: ContextVar[Path | None] = ContextVar("task_file", default=None)


@dataclass(frozen=True)
class Score:
    """What a scorer may return in place of a bare number.

    The agents and `show` see the means of `metrics`. One that is not finite is dropped, unless the task gives it a
    direction, which makes the program invalid.
    """

    metric: float
    feedback: str = ""  # shown to the agents
    curve: Sequence[tuple[int, float]] = ()  # (step, training loss), for display only
    metrics: Mapping[str, float] = field(default_factory=dict)  # further figures, which the agents see


Scorer = Callable[[Candidate], float | Score]
Probe = Callable[[Candidate], Finding | Iterable[Finding] | None]


@dataclass(frozen=True)
class Ablation:
    """Scores a program with one part taken away, so that confirmation can say whether its gain needs that part."""

    description: str  # completes "With ...", such as "its streams averaged after every module"
    score: Scorer


@dataclass(frozen=True, kw_only=True)
class Task:
    """What to evolve, and how to score it. docs/tasks.md describes the fields, except for these:

    - `identity`: JSON values that must not change within a run, or it does not resume. The digests of the task file,
      its helpers, the modules that it imports from its folder, its starting folder, its `mounts` and the `--data` file
      join them. `audit` accepts a changed source, and the key `version` counts as source.
    - `settled`: options that the task chose by itself. A run stores them, and passes them as `options` on resume.
    - `data_file`: a file that the task found by itself, which a run remembers as its `data`.
    - `data_name`: shown beside every metric.
    - `notes`: lines that are printed when a search begins.

    In `starts`, a string of one line that looks like a path must exist. Any other is source text, which becomes
    `candidate.py`, or `candidate.txt` if it does not look like Python. Further folders may differ from the first
    only in editable files. `editable` takes globs with `*`, `**` and `?`.

    A probe gets a fresh process, and may return several findings. Any result but None or findings, True and False
    included, is a TaskError. With `gpu_memory_gb`, a job may have two live processes at most. Unless the task is
    `thread_safe`, each scorer has its own global `random`, numpy and torch generators.
    """

    preamble: str
    starts: Sequence[Any] = ()  # source text, files, folders or Programs, which all become Programs
    editable: Sequence[str] = ()  # the files, folders or globs of a starting folder that may change, the main one first
    direction: Literal["min", "max"]
    score: Scorer  # runs on the trusted side, once a seed
    name: str = ""
    metric: str = "score"
    directions: Mapping[str, Literal["min", "max"]] = field(default_factory=dict)  # of the `Score.metrics` that matter
    seeds: int = 1
    probes: Sequence[Probe] = ()  # run in order before any scoring, each on a fresh process; the first to fail ends it
    # Turns a program into the text that is really scored, which probes and scorers get as `candidate.translation`.
    translate: Callable[[Candidate], str] | None = None
    test_split: bool = False  # whether `score` honours `candidate.split == "test"`
    # Given a metric and the starting nodes' metrics, the reason to hold the node for approval, if any.
    implausible: Callable[[float, Sequence[float]], str | None] | None = None
    references: Mapping[str, Scorer] = field(default_factory=dict)  # lines to compare with; they never breed
    ablations: Mapping[str, Ablation] = field(default_factory=dict)  # by the name of what each takes away
    runtime: str = ""  # the source that calls the candidate, shown to the agents
    atoms: Atoms | None = None
    needs_originality: bool | None = None  # by default, whether it has literature
    allow_nonfinite: bool = False  # let NaN and infinity in answers reach the scorer; a metric must always be finite
    thread_safe: bool = False  # scorers and probes share no state, such as a global generator, so need not take turns
    literature: Sequence[Path] = ()
    helpers: Sequence[Path | ModuleType] = ()  # trusted files, modules or packages that run beside the candidate
    packages: Sequence[str] = ()
    image: str | None = None
    tools: Sequence[str] = ()  # programs on PATH that candidates need. Common compilers are there unasked
    mounts: Mapping[str, Any] = field(default_factory=dict)  # files or folders to read, by name in the scratch copy
    caches: Sequence[str] = ()  # the names of mounts that hold no data, and so may change within a run
    gpu: bool | None = None  # whether candidates run on a GPU if there is one. By default, whether it seems to
    timeout: float = 60.0  # seconds for each process
    memory_gb: float = 4.0
    scratch_gb: float = 2.0  # for all files of one process, its copy of the program included
    gpu_memory_gb: float | None = None  # for each process. With a limit, several jobs may share a GPU
    data_name: str = ""  # stands beside every metric
    data_file: Path | None = None  # if the task found it by itself; a run remembers it as its `data`
    identity: Mapping[str, Any] = field(default_factory=dict)  # JSON: what must not change within a run
    trust: Literal["sealed", "contained"] = "sealed"  # contained, if the score is computed where the candidate runs
    hidden: Sequence[Path] = ()  # files or folders that no candidate may read, even if PYTHONPATH names them
    notes: Sequence[str] = ()  # for the user, when a search begins
    settled: Mapping[str, Any] = field(default_factory=dict)  # options that it chose by itself, and that a run keeps
    layout: Layout = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(
            name=self.name or _default_name(),
            starts=_several(self.starts),
            editable=tuple(item.as_posix() if isinstance(item, Path) else item for item in _several(self.editable)),
            probes=_several(self.probes),
            packages=_several(self.packages),
            tools=_several(self.tools),
            caches=_several(self.caches),
            notes=_several(self.notes),
            hidden=tuple(_existing("hidden", path) for path in _several(self.hidden)),
            literature=tuple(_existing("literature", path) for path in _several(self.literature)),
            helpers=tuple(_helper(helper) for helper in _several(self.helpers)),
        )
        if self.needs_originality is None:
            vars(self).update(needs_originality=bool(self.literature))
        for name, (wanted, accepts) in _RULES.items():
            if not accepts(value := getattr(self, name)):
                raise InputError(f"The task's `{name}` must be {wanted}, not {value!r:.80}.")
        if strays := [name for name in self.caches if name not in self.mounts]:
            raise InputError(f"The task's `caches` name {strays[0]!r:.80}, which is none of its `mounts`.")
        mounts = {name: _existing("mounts", path) for name, path in self.mounts.items()}
        vars(self).update(preamble=cleandoc(self.preamble), mounts=mounts)
        starts = [self._program(start, number) for number, start in enumerate(self.starts, 1)]
        layout = Layout(starts, self.editable, mounts)
        vars(self).update(layout=layout, starts=layout.starts)
        if self.gpu is None:
            names_a_gpu = any(re.search(r"cuda|\.device\b", text) for text in self._code())
            vars(self).update(gpu=self.gpu_memory_gb is not None or names_a_gpu)

    def _program(self, start: Any, number: int) -> Program:
        if isinstance(start, Program):
            if odd := [path for path in (start.main or DEFAULT_MAIN, *start.files) if not is_inner_path(path)]:
                raise InputError(f"A program's files need plain relative paths, not {odd[0]!r:.80}.")
            return start
        if isinstance(start, str) and not _names_a_path(start):
            text = dedent(start).lstrip("\n")
            return Program(f"start-{number}", text, main=DEFAULT_MAIN if _is_meant_as_python(text) else "candidate.txt")
        path = _existing("starts", start)
        if not path.is_dir():
            hides_a_module = path.suffix == ".py" and path.stem in sys.stdlib_module_names
            return Program(path.stem, read_text(path, MAX_CODE_BYTES), main="" if hides_a_module else path.name)
        for what, file in {"task": task_file.get(), "scorer": source_file(self.score)}.items():
            if file and file.is_relative_to(path) and file.is_file():
                raise InputError(
                    f"The starting folder {path} holds {file.name}, which has the {what}. Candidates and models can "
                    "read all of a program. Give it a folder of its own, without the task and its answers."
                )
        return Program(path.name, "", tree=read_tree(path, self.mounts.values()))

    def may_use_torch(self) -> bool:
        """Whether a starting program or the scorer's file names it, or a package could build on it."""
        return bool(self.packages) or any("torch" in text for text in self._code())

    def _code(self) -> list[str]:
        """The scorer's file, the starting programs, and any further Python of their folder."""
        file = source_file(self.score)
        scorer = file.read_text(errors="replace") if file and file.is_file() else ""
        texts = [text for start in self.starts for text in self.layout.files_of(start).values()]
        texts += [text for path, text in self.layout.texts.items() if path.endswith(".py")]
        return [scorer, *texts]

    def helper_sources(self) -> dict[str, str]:
        """The helpers' source by module name: all of the task that enters the sandbox."""
        sources: dict[str, str] = {}
        files: dict[str, Path] = {}
        for name, file in (module for helper in self.helpers for module in _modules(helper)):
            if name == "candidate" or not all(part.isidentifier() for part in name.split(".")):
                raise InputError(f"The helper {file} cannot be imported as {name!r}. Rename it.")
            if files.setdefault(name, file) != file:
                raise InputError(f"The helpers {files[name]} and {file} have the same name. Rename one.")
            if file in (task_file.get(), source_file(self.score)):
                raise InputError(f"{file} holds the task or its scorer, so it cannot be a helper in the sandbox.")
            sources[name] = read_text(file, MAX_CODE_BYTES)
            try:
                compile(sources[name], file, "exec", dont_inherit=True)
            except (SyntaxError, ValueError) as error:  # its text is left out, since it may be data
                raise InputError(
                    f"The helper {file} is not valid Python (line {getattr(error, 'lineno', 1)})."
                ) from None
        return sources


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def _is_ablation(name: Any, value: Any) -> bool:
    return _is_text(name) and isinstance(value, Ablation) and _is_text(value.description) and callable(value.score)


def _is_json_object(value: Any) -> bool:
    try:
        return isinstance(value, Mapping) and bool(json.dumps(dict(value), allow_nan=False))
    except (TypeError, ValueError):
        return False


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(("name", "preamble", "metric"), ("text that is not empty", _is_text)),
    **dict.fromkeys(("runtime", "data_name"), ("text", lambda value: isinstance(value, str))),
    **dict.fromkeys(("timeout", "memory_gb", "scratch_gb"), ("a number above 0", _is_positive)),
    **dict.fromkeys(
        ("test_split", "needs_originality", "allow_nonfinite", "thread_safe"),
        ("True or False", lambda value: isinstance(value, bool)),
    ),
    "gpu": ("True or False", lambda value: value is None or isinstance(value, bool)),
    "starts": ("at least one program", bool),
    "editable": ("paths inside the starting folder", lambda value: all(map(_is_text, value))),
    "directions": (
        'names of metrics, each with "min" or "max"',
        lambda value: isinstance(value, Mapping) and all(_is_text(n) and d in ("min", "max") for n, d in value.items()),
    ),
    "direction": ('"min" or "max"', lambda value: value in ("min", "max")),
    "trust": ('"sealed" or "contained"', lambda value: value in ("sealed", "contained")),
    "notes": ("lines of text", lambda value: all(map(_is_text, value))),
    "score": ("a function of the candidate", callable),
    "seeds": ("a whole number above 0", lambda value: _is_positive(value) and isinstance(value, int)),
    "probes": ("functions of the candidate", lambda value: all(map(callable, value))),
    "implausible": ("a function of a metric and the starts' metrics", lambda value: value is None or callable(value)),
    "references": (
        "names with scorers",
        lambda value: isinstance(value, Mapping) and all(map(callable, value.values())),
    ),
    "translate": ("a function of the candidate", lambda value: value is None or callable(value)),
    "ablations": (
        "names, each with an Ablation(description, scorer)",
        lambda value: isinstance(value, Mapping) and all(_is_ablation(*item) for item in value.items()),
    ),
    "gpu_memory_gb": ("a number above 0", lambda value: value is None or _is_positive(value)),
    "atoms": ("an Atoms", lambda value: value is None or isinstance(value, Atoms)),
    "packages": ("pip requirements", lambda value: all(map(_is_text, value))),
    "caches": ("names of mounts", lambda value: all(map(_is_text, value))),
    "tools": ("names of programs", lambda value: all(map(_is_text, value))),
    "mounts": (
        "plain relative names, each with a path",
        lambda value: isinstance(value, Mapping) and all(map(is_inner_path, value)),
    ),
    "image": ("the name of a Docker image", lambda value: value is None or _is_text(value)),
    **dict.fromkeys(("identity", "settled"), ("a dict of JSON values", _is_json_object)),
}


def _several(value: Any) -> tuple[Any, ...]:
    """One item may stand for a list of one. A string is one item, never its letters."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _default_name() -> str:
    file = task_file.get()
    if file is None:
        return "task"
    return (file.stem == "task" and file.parent.name) or file.stem


def _anchored(path: str | Path) -> Path:
    file = task_file.get()
    return (file.parent if file else Path()) / os.path.expanduser(path)  # noqa: PTH111 (this one never raises)


def _existing(field: str, path: Any) -> Path:
    if not isinstance(path, str | Path):
        raise InputError(f"The task's `{field}` cannot hold {path!r:.80}.")
    path = _anchored(path).resolve()
    if not path.exists():
        raise InputError(f"The task's `{field}` names {path}, which does not exist.")
    return path


def _names_a_path(start: str) -> bool:
    """Even one that does not exist, so that a slip in a file's name is never scored as a program."""
    if "\n" in start or not start or start == "pass":
        return False
    is_word_or_file = re.fullmatch(r"[\w./~+@-]+|(?!from |import |#)[^=()]*(/|\.[A-Za-z]\w{0,5})", start)
    return bool(is_word_or_file) or os.path.exists(_anchored(start))  # noqa: PTH110 (this one never raises)


def _is_meant_as_python(text: str) -> bool:
    return parses(text) or bool(re.search(r"^\s*(def \w+ ?\(|class \w+[(:]|import \w|[\w.]+ = )", text, re.MULTILINE))


def _helper(helper: Any) -> Path | ModuleType:
    if isinstance(helper, ModuleType):
        return helper
    path = _existing("helpers", helper)
    if not path.is_dir() and path.suffix.lower() != ".py":
        raise InputError(
            f"The helper {path} is not a Python file or package. To give a candidate data, pass it in a call."
        )
    return path


def _modules(helper: Path | ModuleType) -> Iterator[tuple[str, Path]]:
    if isinstance(helper, Path):
        yield from _package(helper.name, helper) if helper.is_dir() else [(helper.stem, helper)]
    elif hasattr(helper, "__path__"):
        for folder in helper.__path__:
            yield from _package(helper.__name__, Path(folder).resolve())
    else:
        yield helper.__name__, Path(helper.__file__ or "").resolve()


def _package(name: str, folder: Path) -> Iterator[tuple[str, Path]]:
    """Every file that could be imported from it. That leaves out such folders as .ipynb_checkpoints."""
    for file in sorted(folder.rglob("*.py")):
        parts = file.relative_to(folder).with_suffix("").parts
        if all(part.isidentifier() for part in parts):
            # With a member, even a folder that holds only its __init__.py is a package in the sandbox.
            yield ".".join([name, *parts]), file
            if file.stem == "__init__":
                yield ".".join([name, *parts[:-1]]), file


def source_file(function: Scorer) -> Path | None:
    """Where it was written, also for a partial, a decorated function or a callable object."""
    inner = unwrap(function)
    if isinstance(inner, partial):
        return source_file(inner.func)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    return Path(code.co_filename).resolve() if code else None
