"""The one path that every model call takes, from a search, a chat or `doctor`."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import tenacity

from .endpoints import Endpoint
from .model_loop import on_model_loop
from .retries import as_model_error, retry_policy

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage
    from langchain_core.tools import BaseTool

Message = dict[str, Any]  # `role` and `content`, and any `tool_calls` or `tool_call_id`
GREETING = [{"role": "user", "content": "Reply with the word OK."}]


async def request(
    endpoint: Endpoint,
    messages: Sequence[Message],
    notify: Callable[[str], None],
    retries: int | None = None,
    tools: Sequence["BaseTool"] = (),
    on_text: Callable[[str], None] | None = None,
) -> "AIMessage":
    """Retries what may pass, and raises ModelError for the rest. With `on_text`, the reply is streamed."""
    from langchain_core.messages import convert_to_messages
    from langsmith import tracing_context

    shown: list[str] = []

    async def attempt() -> "AIMessage":
        chat, prompt = endpoint.chat, convert_to_messages(messages)
        model = chat.bind_tools(tools) if tools else chat
        # The client's own timeout starts afresh with each byte, so a trickling server would never meet it.
        async with asyncio.timeout(endpoint.settings.timeout):
            if on_text is None:
                return await model.ainvoke(prompt)
            reply: Any = None
            async for chunk in model.astream(prompt):
                reply = chunk if reply is None else reply + chunk
                if chunk.text:
                    shown.append(chunk.text)
                    on_text(chunk.text)
            return reply

    async def attempt_on_model_loop() -> "AIMessage":
        return await on_model_loop(attempt())

    policy = retry_policy(endpoint, notify, retries)
    policy["stop"] |= lambda _: bool(shown)  # a retry would show the same text again
    with as_model_error(endpoint), tracing_context(enabled=False):  # or LangChain may upload the prompt
        return await tenacity.AsyncRetrying(**policy)(attempt_on_model_loop)
