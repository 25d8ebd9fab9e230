"""The HTTP side of the page: its parts, and the actions."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from ...benchmarks import InputError
from ...graph import Run
from ...graph.events import EXPECTED_ERRORS
from ..rendering.terminal import harmless
from .guard import Guard
from .site import Site

Body = TypeVar("Body", bound=BaseModel)


class _Revocation(BaseModel):
    why: str


class _Question(BaseModel):
    text: str
    reviewer: str | None = None


def application(site: Site) -> Guard:
    run = site.run

    def document(_: Request) -> Response:
        return HTMLResponse(site.document())

    def revision(_: Request) -> Response:
        return PlainTextResponse(f"{run.store.revision()} {run.is_live}")

    def part(request: Request) -> Response:
        return HTMLResponse(site.part(request.path_params["path"]))

    def approve(request: Request) -> Response:
        run.approve(request.path_params["id"])
        return PlainTextResponse("Approved.")

    def undo(request: Request) -> Response:
        run.undo(request.path_params["id"])
        return PlainTextResponse("Undone.")

    async def revoke(request: Request) -> Response:
        why = (await _body(request, _Revocation)).why
        audits = await run_in_threadpool(run.revoke, request.path_params["id"], why)
        examined = sum(not (audit.error or audit.other_conditions) for audit in audits)
        revoked = sum(audit.revoked for audit in audits)
        return PlainTextResponse(f"Revoked. Descendants examined again: {examined}. Of them revoked: {revoked}.")

    async def chat(request: Request) -> Response:
        events = _answer(run, request.path_params["id"], await _body(request, _Question))
        return StreamingResponse((json.dumps(event) + "\n" for event in events), media_type="application/x-ndjson")

    routes = [Route("/", document), Route("/revision", revision), Route("/part/{path:path}", part)]
    routes += [
        Route(f"/node/{{id:int}}/{act.__name__}", act, methods=["POST"]) for act in (approve, undo, revoke, chat)
    ]
    return Guard(Starlette(routes=routes, exception_handlers=dict.fromkeys(EXPECTED_ERRORS, _explain)), site.policy)


async def _body(request: Request, kind: type[Body]) -> Body:
    try:
        return kind.model_validate_json(await request.body())
    except ValidationError:
        raise InputError(f"The request must be a JSON object with {' and '.join(kind.model_fields)}.") from None


def _explain(_: Request, error: Exception) -> Response:
    text = " ".join([str(error), *getattr(error, "__notes__", ())])
    return PlainTextResponse(harmless(text), 400 if isinstance(error, InputError) else 500)


def _answer(run: Run, id: int, question: _Question) -> Iterator[dict[str, str]]:
    """The status line has left by the time that a model fails, so an error is an event too."""
    try:
        for event in run.chat(id, question.reviewer).stream(question.text):
            yield asdict(event) | {"text": harmless(event.text)}
    except EXPECTED_ERRORS as error:
        yield {"kind": "error", "text": harmless(error)}
