"""One model: how to reach it, what it charges, and how much it may write."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ...benchmarks import InputError
from .addresses import Address, read_key, without_keys
from .limits import ReplyLimit
from .model_loop import on_model_loop
from .prices import Prices
from .protocols import CONNECTIONS, Connection
from .providers import PROVIDERS, origin
from .settings import ModelSettings, in_table

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

Message = dict[str, Any]  # `role` and `content`; any `tool_calls` or `tool_call_id`; or a reply as it came, as `whole`


class Endpoint:
    def __init__(self, label: str, settings: ModelSettings, address: Address, capped: bool) -> None:
        if settings.from_python and not settings.chat:
            raise InputError(f"Model {label!r} was a Python object. Pass it again, or name another with --model.")
        self.label, self.settings, self.address = label, settings, address
        self.where = f"Model {label!r} at {address.url}" if address.url else f"Model {label!r}"
        self.prices = Prices(label, settings, address)
        if capped and self.prices.at_most(1, 1) is None:
            raise InputError(
                f"--max-cost needs the price of {label!r}, which is not known. If all your models are free, as local "
                "ones are, leave out --max-cost. Otherwise, set input_price and output_price (dollars a million "
                f"tokens; 0 for a local model) {in_table(label)}."
            )
        needs_limit = capped and bool(self.prices.at_most(0, 1))
        self.limit = ReplyLimit(label, settings, needs_limit or address.protocol == "anthropic")
        if needs_limit and not self.limit.tokens:
            raise InputError(f"--max-cost needs a bound on each reply: give the chat model {label!r} a max_tokens.")
        self._check_key()

    def _check_key(self) -> None:
        variable, url = self.address.key_variable, self.address.url
        key = read_key(variable)
        owner = next((own for own in PROVIDERS.values() if origin(url) == origin(own.default_url)), None)
        if url and not key and (variable or owner):
            wanted = variable or (owner.key_variable if owner and owner.owns(url) else "api_key_env")
            raise InputError(f"Model {self.label!r} needs a key: set {wanted}, or --base-url for a local server.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds a line break or another character that no key has. Set it again.")

    @cached_property
    def connection(self) -> Connection | None:
        """Made at first use, since importing an SDK takes a second. None for a chat model of the user's."""
        if self.settings.chat:
            return None
        kind = CONNECTIONS[self.address.protocol]
        try:
            connection = kind(self.address, self.settings, read_key(self.address.key_variable), self.limit)
        except Exception as error:  # each SDK has its own
            raise InputError(f"{self.where} cannot be set up. {self._setup_advice(error, kind)}") from None
        if most := (connection.chat.profile or {}).get("max_output_tokens"):
            self.limit.keep_within(most)
        return connection

    def _setup_advice(self, error: Exception, kind: type[Connection]) -> str:
        problem = error.errors()[0] if isinstance(error, ValidationError) else {"loc": (), "msg": str(error)}
        if re.search(r"proxy|\bport\b", problem["msg"], re.IGNORECASE):  # not shown, since it may hold a password
            variables = ", ".join(filter(None, [kind.proxy_variable, "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"]))
            return f"A proxy's address must start with http://, https:// or socks5://. Check {variables}."
        if isinstance(error, OSError):
            return f"{error.strerror}. Check SSL_CERT_FILE and SSL_CERT_DIR."
        cause = ": ".join([*map(str, problem["loc"]), self.redact(problem["msg"]).removeprefix("Value error, ")])
        return f"{cause}. Mend that {in_table(self.label)}."

    @property
    def chat(self) -> "BaseChatModel":
        return self.connection.chat if self.connection else self.settings.chat

    def prompt(self, messages: Sequence[Message]) -> list[Any]:
        """The messages as LangChain takes them, with their shared start marked for the provider's cache."""
        from langchain_core.messages import AIMessage

        mark = self.connection.cache_mark if self.connection else {}
        prompt: list[Any] = [AIMessage(**message["whole"]) if "whole" in message else message for message in messages]
        if mark and messages[0]["role"] == "system":
            prompt[0] = {"role": "system", "content": [{"type": "text", "text": messages[0]["content"], **mark}]}
        return prompt

    async def aclose(self) -> None:
        if connection := vars(self).pop("connection", None):
            await on_model_loop(connection.http.aclose())

    def redact(self, text: str) -> str:
        """Servers echo keys in their errors."""
        return without_keys(text, [self.address.key_variable])
