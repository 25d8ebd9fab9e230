"""One model: how to reach it, and what it charges."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...benchmarks import InputError
from .model_loop import on_model_loop

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

CAPPED_REPLY_TOKENS = 16_384  # a cost cap needs a bound on each reply
_OPENAI_URL = "https://api.openai.com/v1"
_KEY_VARIABLE = "OPENAI_API_KEY"
_SHORTEST_KEY = 8  # shorter ones are placeholders, such as "ollama"


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https://")
    if parts.username or parts.password or parts.query:
        raise ValueError("is stored with the run, so it may hold no credentials or query: use api_key_env")
    return url


BaseUrl = Annotated[str, AfterValidator(_plain_url)]


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str | None = None  # as the endpoint knows it; by default, the table's key
    base_url: BaseUrl | None = None
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    input_price: float | None = Field(default=None, ge=0)  # dollars a million tokens
    output_price: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = None
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=9, ge=0)
    extra_body: dict[str, Any] = {}
    chat: Any = Field(default=None, exclude=True)  # any LangChain chat model, in place of an endpoint
    from_python: bool = False  # what a run remembers of `chat`


class Endpoint:
    def __init__(self, label: str, settings: ModelSettings, capped: bool) -> None:
        chat: BaseChatModel | None = settings.chat
        if settings.from_python and not chat:
            raise InputError(f"Model {label!r} was a Python object. Pass it again, or name another with --model.")
        self.label = label
        self.settings = settings
        self.name = settings.name or (model_name(chat) if chat else label)
        self.url = settings.base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        self.where = f"Model {label!r}" if chat else f"Model {label!r} at {self.url}"
        self._key = read_key(settings.api_key_env)
        own_limit = settings.max_tokens or getattr(chat, "max_tokens", None)
        self.max_tokens: int | None = own_limit or (CAPPED_REPLY_TOKENS if capped and not chat else None)
        if capped and self.dollars(1, 1) is None:
            raise InputError(
                f"--max-cost needs the price of {label!r}, which is not known. In the config, set input_price and "
                f'output_price (dollars a million tokens) under [models."{label}"].'
            )
        if capped and not self.max_tokens:
            raise InputError(f"--max-cost needs a bound on each reply: give the chat model {label!r} a max_tokens.")
        if not (chat or self._key) and (settings.api_key_env or self.url == _OPENAI_URL):
            variable = settings.api_key_env or _KEY_VARIABLE
            raise InputError(f"Model {label!r} needs a key: set {variable}, or --base-url for a local server.")
        self._own_client: Any = None

    @cached_property
    def chat(self) -> "BaseChatModel":
        """Made at first use, since importing the client takes a second."""
        return self.settings.chat or self._openai_compatible()

    def _openai_compatible(self) -> "BaseChatModel":
        from langchain_openai import ChatOpenAI
        from openai import DefaultAsyncHttpxClient

        # OpenAI's reasoning models refuse the older name of this field, and Ollama ignores the newer.
        hosted_by_openai = (urlsplit(self.url).hostname or "").endswith((".openai.com", ".azure.com"))
        limit = {"max_completion_tokens" if hosted_by_openai else "max_tokens": self.max_tokens}
        # The default client is shared with the rest of the process, whose event loops may have used it.
        self._own_client = DefaultAsyncHttpxClient()
        key = self._key or "none"
        return ChatOpenAI(
            model=self.name,
            base_url=self.url,
            api_key=key,  # pyright: ignore[reportArgumentType]
            temperature=self.settings.temperature,
            timeout=self.settings.timeout,
            max_retries=0,
            use_responses_api=False,
            stream_usage=True,
            extra_body=(limit if self.max_tokens else {}) | self.settings.extra_body,
            http_async_client=self._own_client,
        )

    async def aclose(self) -> None:
        if self._own_client:
            await on_model_loop(self._own_client.aclose())

    def redact(self, text: str) -> str:
        """Servers echo keys in their errors."""
        return without_keys(text, [self._key])

    def dollars(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        if self.settings.input_price is not None and self.settings.output_price is not None:
            return (input_tokens * self.settings.input_price + output_tokens * self.settings.output_price) / 1e6
        from genai_prices import Usage, calc_price

        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens)
        for provider_url in (self.url, None):  # a proxy's address names no provider
            with suppress(LookupError):
                return float(calc_price(usage, self.name, provider_api_url=provider_url).total_price)
        return None


def read_key(variable: str | None) -> str:
    return os.environ.get(variable or _KEY_VARIABLE, "").strip()


def without_keys(text: str, keys: Iterable[str]) -> str:
    for key in keys:
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, "[key]")
    return text


def model_name(chat: "BaseChatModel") -> str:
    return str(getattr(chat, "model_name", None) or getattr(chat, "model", None) or type(chat).__name__)
