"""`new` and `doctor`."""

import shlex
from argparse import Namespace
from collections.abc import Callable

from ...agents import ModelError
from ...agents.models.endpoints import Endpoint
from ...agents.models.retries import as_model_error
from ...benchmarks import InputError
from ...benchmarks.scaffold import write_task
from ...graph.resources import Resources
from ...graph.settings import resolve
from ...sandbox import Check, SandboxError, diagnose
from ..cli import BROKE, DONE
from ..rendering.terminal import plain, say


def new(arguments: Namespace) -> None:
    for path in write_task(arguments.folder):
        say(f"Wrote {path}")
    say(f"Try it: cliffguard run --config {shlex.quote(str(arguments.folder / 'cliffguard.toml'))}")


def doctor(arguments: Namespace) -> int:
    bench = Resources(resolve(arguments.settings))
    machine = diagnose()
    has_sandbox = any(check.ok for check in machine if check.name in ("local sandbox", "Docker"))
    for check in machine:
        _print(check, needed=not has_sandbox or "GPU" in check.name or "CUDA" in check.name)
    checks = [_attempt("task and text", lambda: _task(bench)), _attempt("embeddings", _embeddings)]
    if checks[0].ok:
        checks.append(_attempt("model", lambda: _models(bench)))
    gpus_work = all(check.ok for check in machine if "GPU" in check.name or "CUDA" in check.name)
    return DONE if has_sandbox and gpus_work and all(check.ok for check in checks) else BROKE


def _attempt(name: str, trial: Callable[[], str]) -> Check:
    try:
        check = Check(name, True, trial())
    except (InputError, ModelError, SandboxError) as error:
        check = Check(name, False, str(error))
    _print(check, needed=True)
    return check


def _print(check: Check, needed: bool) -> None:
    mark = plain("ok  ", "green") if check.ok else plain("FAIL", "bold red") if needed else plain("no  ", "yellow")
    say(mark + plain(f" {check.name}: {check.detail}"))


def _task(bench: Resources) -> str:
    return f"{bench.task.name} loads" + (f", on {bench.task.data_name}" if bench.task.data_name else "")


def _embeddings() -> str:
    from ...knowledge.embeddings import MODEL, embed_one

    embed_one("doctor")
    return f"{MODEL} runs"


def _models(bench: Resources) -> str:
    from langsmith import tracing_context

    labels = bench.team.model_labels()
    for label in labels:
        endpoint = Endpoint(label, bench.settings.endpoint(label), bench.settings.max_cost is not None)
        with as_model_error(endpoint), tracing_context(enabled=False):
            endpoint.chat.invoke("Reply with the word OK.")
    return f"{', '.join(labels)} answers" if labels else "none is named, so roles are rule-based. Name one with --model"
