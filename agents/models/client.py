"""Model access for a run: every call is retried, capped, priced and stored, and none is paid for twice."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import tenacity

from ...knowledge import Call, Store
from ...knowledge.store import well_formed
from ..parsing.replies import MAX_REPLY_CHARS
from .budget import Budget
from .endpoints import Endpoint
from .retries import as_model_error, retry_policy

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage, UsageMetadata

Messages = Sequence[tuple[str, str]]  # (speaker, text)
_PREFLIGHT = [("user", "Reply with the word OK.")]
_PREFLIGHT_RETRIES = 4  # a wrong address should not take minutes to report


def priced_call(endpoint: Endpoint, node: int | None, role: str, messages: Messages, reply: "AIMessage") -> Call:
    usage: UsageMetadata = reply.usage_metadata or {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    cached = usage.get("input_token_details", {}).get("cache_read") or 0
    finish = reply.response_metadata.get("finish_reason") or reply.response_metadata.get("stop_reason")
    tokens = usage["input_tokens"], usage["output_tokens"]
    return Call(
        node=node,
        role=role,
        model=endpoint.label,
        messages=list(messages),
        reply=well_formed(endpoint.redact(reply.text[: MAX_REPLY_CHARS + 1])),
        truncated=finish in ("length", "max_tokens"),
        input_tokens=tokens[0],
        output_tokens=tokens[1],
        dollars=endpoint.dollars(*tokens, min(cached, tokens[0])) if reply.usage_metadata else None,
    )


class ModelClient:
    def __init__(
        self, endpoints: Mapping[str, Endpoint], store: Store, max_cost: float | None, notify: Callable[[str], None]
    ) -> None:
        self.endpoints = endpoints
        self._store = store
        self._notify = notify
        spent = sum(cost.dollars or 0 for cost in store.costs().values())
        self.budget = Budget(math.inf if max_cost is None else max_cost, spent)

    async def preflight(self) -> None:
        """Find a bad key, model or address before any training is paid for."""
        for label, endpoint in self.endpoints.items():
            retries = min(_PREFLIGHT_RETRIES, endpoint.settings.retries)
            await self.ask(f"preflight/{endpoint.name}/{endpoint.url}", None, "preflight", label, _PREFLIGHT, retries)

    async def ask(
        self, key: str, node: int | None, role: str, label: str, messages: Messages, retries: int | None = None
    ) -> Call:
        if stored := self._store.call(key):
            return stored
        endpoint = self.endpoints[label]
        worst_case = self._worst_case(endpoint, messages)
        async with self.budget.reserve(worst_case):
            with as_model_error(endpoint):
                retrying = tenacity.AsyncRetrying(**retry_policy(endpoint, self._notify, retries))
                reply = await retrying(self._invoke, endpoint, messages)
            call = priced_call(endpoint, node, role, messages, reply)
            self._store.add_call(key, call)
            if call.dollars is None and worst_case:
                self._notify(f"{label} reported no usage, so the cap counts this call at its worst: ${worst_case:.4f}.")
            self.budget.spent += worst_case if call.dollars is None else call.dollars
        return call

    def _worst_case(self, endpoint: Endpoint, messages: Messages) -> float:
        if self.budget.cap == math.inf:
            return 0.0
        most_tokens = sum(len(text.encode()) + 16 for _, text in messages)  # no token is shorter than a byte
        return endpoint.dollars(most_tokens, endpoint.max_tokens or 0) or 0.0

    @staticmethod
    async def _invoke(endpoint: Endpoint, messages: Messages) -> "AIMessage":
        # The client's own timeout starts afresh with each byte, so a trickling server would never meet it.
        async with asyncio.timeout(endpoint.settings.timeout):
            return await endpoint.chat.ainvoke(list(messages))

    async def aclose(self) -> None:
        for endpoint in self.endpoints.values():
            await endpoint.aclose()
