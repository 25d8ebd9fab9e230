"""Model access for a run: every call is retried, capped, priced and stored, and none is paid for twice."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...knowledge import Call, Store
from ...knowledge.texts import well_formed
from ..parsing.replies import MAX_REPLY_CHARS
from .budget import Budget
from .endpoints import Endpoint
from .request import GREETING, Message, request

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage, UsageMetadata

Messages = Sequence[Message]
_PREFLIGHT_RETRIES = 4  # a wrong address should not take minutes to report


def said(speaker: str, text: str) -> Message:
    return {"role": speaker, "content": text}


def _priced_call(endpoint: Endpoint, node: int | None, role: str, messages: Messages, reply: "AIMessage") -> Call:
    usage: UsageMetadata = reply.usage_metadata or {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    cached = usage.get("input_token_details", {}).get("cache_read") or 0
    finish = reply.response_metadata.get("finish_reason") or reply.response_metadata.get("stop_reason")
    whole = reply.model_dump(exclude={"content"} if isinstance(reply.content, str) else None, exclude_defaults=True)
    tokens = usage["input_tokens"], usage["output_tokens"]
    return Call(
        node=node,
        role=role,
        model=endpoint.label,
        messages=[(message["role"], message["content"]) for message in messages],
        message=json.loads(endpoint.redact(json.dumps(whole, default=str))),
        reply=well_formed(endpoint.redact(reply.text[: MAX_REPLY_CHARS + 1])),
        truncated=finish in ("length", "max_tokens"),
        input_tokens=tokens[0],
        output_tokens=tokens[1],
        dollars=endpoint.dollars(*tokens, min(cached, tokens[0])) if reply.usage_metadata else None,
    )


class ModelClient:
    """The models of one run, with its budget and its stored replies."""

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
            await self.ask(
                f"preflight/{endpoint.name}/{endpoint.url}", None, "preflight", label, GREETING, retries=retries
            )

    async def ask(
        self, key: str | None, node: int | None, role: str, label: str, messages: Messages, **options: Any
    ) -> Call:
        """A call with a `key` is made once in a run, and then answered from the store. `options` go to `request`."""
        if key and (stored := self._store.call(key)):
            return stored
        endpoint = self.endpoints[label]
        worst_case = self._worst_case(endpoint, messages)
        async with self.budget.reserve(worst_case):
            reply = await request(endpoint, messages, self._notify, **options)
            call = _priced_call(endpoint, node, role, messages, reply)
            self._store.add_call(key, call)
            if call.dollars is None and worst_case:
                self._notify(f"{label} reported no usage, so the cap counts this call at its worst: ${worst_case:.4f}.")
            self.budget.spent += worst_case if call.dollars is None else call.dollars
        return call

    def _worst_case(self, endpoint: Endpoint, messages: Messages) -> float:
        if self.budget.cap == math.inf:
            return 0.0
        # No token is shorter than a byte.
        most_tokens = sum(len(message["content"].encode()) + 16 for message in messages)
        return endpoint.dollars(most_tokens, endpoint.max_tokens or 0) or 0.0

    async def aclose(self) -> None:
        for endpoint in self.endpoints.values():
            await endpoint.aclose()
