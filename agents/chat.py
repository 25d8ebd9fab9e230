"""A kept conversation with one reviewer about one node."""

import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import tenacity
from langchain_core.messages import AIMessage, ToolCall, convert_to_messages
from langchain_core.tools import BaseTool
from langsmith import tracing_context
from pydantic import ValidationError

from ..benchmarks import InputError
from ..knowledge import Store
from .models.client import priced_call
from .models.endpoints import Endpoint
from .models.retries import as_model_error, retry_policy
from .prompting import as_data
from .tools import MAX_RESULT_CHARS

MAX_QUESTION_CHARS = 100_000
TOOL_ROUNDS = 8
_REMEMBERED_CHARS = 200_000
_RETRIES = 3  # somebody is waiting


@dataclass(frozen=True)
class ChatEvent:
    kind: Literal["text", "tool", "result"]  # a piece of the reply; a tool's name and arguments; what it returned
    text: str


class Chat:
    def __init__(
        self, store: Store, node: int, reviewer: str, briefing: str, endpoint: Endpoint, tools: Sequence[BaseTool]
    ) -> None:
        self.node = node
        self.reviewer = reviewer
        self._store = store
        self._briefing = briefing
        self._endpoint = endpoint
        self._tools = {tool.name: tool for tool in tools}

    @property
    def history(self) -> list[dict[str, Any]]:
        """Every message so far: `role` (user, assistant or tool), `content`, and any `tool_calls`."""
        return self._store.chat(self.node, self.reviewer)

    def ask(self, question: str) -> str:
        return "".join(event.text for event in self.stream(question) if event.kind == "text")

    def stream(self, question: str) -> Iterator[ChatEvent]:
        if not question.strip() or len(question) > MAX_QUESTION_CHARS:
            raise InputError(f"A question must not be empty, nor longer than {MAX_QUESTION_CHARS:,} characters.")
        messages = [{"role": "system", "content": self._briefing}, *_latest_turns(self.history)]
        turn: list[dict[str, Any]] = [{"role": "user", "content": self._endpoint.redact(question)}]
        for rounds_left in range(TOOL_ROUNDS, -1, -1):
            reply = yield from self._reply(messages + turn)
            calls = (
                [*reply.tool_calls, *(_unreadable(call) for call in reply.invalid_tool_calls)] if rounds_left else []
            )
            turn.append({"role": "assistant", "content": self._endpoint.redact(reply.text), "tool_calls": calls})
            for call in calls:
                yield ChatEvent("tool", f"{call['name']} {json.dumps(call['args'], ensure_ascii=False)}")
                result = self._use(call)[:MAX_RESULT_CHARS]
                yield ChatEvent("result", result)
                turn.append({"role": "tool", "content": as_data(result, "tool result"), "tool_call_id": call["id"]})
            if reply.tool_calls and not calls:
                yield ChatEvent("text", f"\n[Stopped after {TOOL_ROUNDS} rounds of tool use. Ask again to go on.]")
            if not calls:
                break
        self._store.extend_chat(self.node, self.reviewer, turn)  # whole turns only, so that the history stays valid

    def _reply(self, messages: list[dict[str, Any]]) -> Generator[ChatEvent, None, AIMessage]:
        def begin() -> Iterator[Any]:
            with tracing_context(enabled=False):
                chunks = self._endpoint.chat.bind_tools(list(self._tools.values())).stream(
                    convert_to_messages(messages)
                )
                return chain([next(chunks)], chunks)  # once text has been shown, a retry would repeat it

        reply: Any = None
        with as_model_error(self._endpoint):
            for chunk in tenacity.Retrying(**retry_policy(self._endpoint, lambda _: None, _RETRIES))(begin):
                reply = chunk if reply is None else reply + chunk
                if chunk.text:
                    yield ChatEvent("text", chunk.text)
        prompt = [(message["role"], message["content"]) for message in messages]
        self._store.add_call(None, priced_call(self._endpoint, self.node, f"chat:{self.reviewer}", prompt, reply))
        return reply

    def _use(self, call: ToolCall) -> str:
        if call["name"] not in self._tools:
            return f"There is no such tool, or its arguments were not JSON. The tools are {', '.join(self._tools)}."
        try:
            with tracing_context(enabled=False):
                return self._tools[call["name"]].invoke(call["args"])
        except (ValidationError, InputError) as error:
            return f"The tool refused its arguments: {error}"


def _unreadable(call: Any) -> ToolCall:
    return ToolCall(name="unreadable", args={}, id=call["id"] or "unreadable")


def _latest_turns(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    size, start = 0, len(history)
    for index in reversed(range(len(history))):
        size += len(history[index]["content"])
        if size <= _REMEMBERED_CHARS and history[index]["role"] == "user":
            start = index
    return history[start:]
