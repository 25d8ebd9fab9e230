"""Which failures of a model call to retry, for how long, and what to call the rest."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import tenacity

from .endpoints import Endpoint

LONGEST_WAIT = 3600.0
_BACKOFF = tenacity.wait_exponential(0.5, max=60) + tenacity.wait_random(0, 0.25)
_SPENT_QUOTA = ("insufficient_quota", "credit balance", "billing_hard_limit")
_CAUSES = {
    401: "the key was refused",
    402: "the quota is spent",
    403: "access was refused",
    404: "no such model or URL",
}


class ModelError(Exception):
    """The endpoint cannot serve the run. This is no fault of any candidate."""


class RequestRefused(ModelError):
    """The endpoint refused this one prompt, for instance as too long."""


def _status(error: BaseException) -> int:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else 0


def _lasting_cause(error: BaseException) -> str | None:
    spent = any(sign in f"{error} {getattr(error, 'body', '')}" for sign in _SPENT_QUOTA)
    return _CAUSES[402] if spent else _CAUSES.get(_status(error))


def _refused(error: BaseException) -> bool:
    return 400 <= _status(error) < 500 and _status(error) not in (408, 409, 429)


def _retry_after(error: BaseException | None) -> float:
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0


def _describe(endpoint: Endpoint, error: BaseException | None) -> str:
    return endpoint.redact(f"{type(error).__name__}: {error}")[:600]


def retry_policy(endpoint: Endpoint, notify: Callable[[str], None], retries: int | None = None) -> dict[str, Any]:
    """Arguments for tenacity's retrying loops."""

    def error_of(state: tenacity.RetryCallState) -> BaseException | None:
        return state.outcome.exception() if state.outcome else None

    def transient(error: BaseException) -> bool:
        lasting = _lasting_cause(error) or _refused(error) or _retry_after(error) > LONGEST_WAIT
        return isinstance(error, Exception) and not lasting

    return {
        "retry": tenacity.retry_if_exception(transient),
        "wait": lambda state: max(_BACKOFF(state), _retry_after(error_of(state))),
        "stop": tenacity.stop_after_attempt(1 + (endpoint.settings.retries if retries is None else retries)),
        "before_sleep": lambda state: notify(
            f"{endpoint.label}: {_describe(endpoint, error_of(state))[:160]} Again in {state.upcoming_sleep:.0f} s."
        ),
        "reraise": True,
    }


@contextmanager
def as_model_error(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # any LangChain model may be behind this, with exceptions of its own
        cause = _lasting_cause(error)
        kind = RequestRefused if _refused(error) and not cause else ModelError
        cause = cause or ("the request was refused" if kind is RequestRefused else "no answer")
        raise kind(f"{endpoint.where}: {cause}. {_describe(endpoint, error)}") from None
