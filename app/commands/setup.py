"""`new` and `doctor`."""

import asyncio
import shlex
from argparse import Namespace
from collections.abc import Callable
from contextlib import aclosing

from ...agents import ModelError
from ...agents.models.endpoints import Endpoint
from ...agents.models.request import GREETING, request
from ...benchmarks import InputError
from ...benchmarks.scaffold import write_task
from ...graph.resources import Resources
from ...graph.settings import resolve
from ...sandbox import Check, SandboxError, diagnose
from ..rendering.terminal import plain, say
from .status import BROKE, DONE


def new(arguments: Namespace) -> None:
    for path in write_task(arguments.folder):
        say(f"Wrote {path}")
    say(f"Try it: cliffguard run --config {shlex.quote(str(arguments.folder / 'cliffguard.toml'))}")


def doctor(arguments: Namespace) -> int:
    resources = Resources(resolve(arguments.settings))
    machine = diagnose()
    has_sandbox = any(check.ok for check in machine if check.name in ("local sandbox", "Docker"))
    for check in machine:
        _print(check, needed=not has_sandbox or "GPU" in check.name or "CUDA" in check.name)
    checks = [_attempt("task and text", lambda: _task(resources)), _attempt("embeddings", _embeddings)]
    if checks[0].ok:
        checks.append(_attempt("model", lambda: _models(resources)))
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


def _task(resources: Resources) -> str:
    return f"{resources.task.name} loads" + (f", on {resources.task.data_name}" if resources.task.data_name else "")


def _embeddings() -> str:
    from ...knowledge.embeddings import MODEL, embed_one

    embed_one("doctor")
    return f"{MODEL} runs"


def _models(resources: Resources) -> str:
    labels, settings = resources.team.model_labels(), resources.settings
    for label in labels:
        asyncio.run(_greet(Endpoint(label, settings.endpoint(label), settings.max_cost is not None)))
    return f"{', '.join(labels)} answers" if labels else "none is named, so roles are rule-based. Name one with --model"


async def _greet(endpoint: Endpoint) -> None:
    async with aclosing(endpoint):
        await request(endpoint, GREETING, print, retries=0)
