"""Model access against a real HTTP server that misbehaves."""

import asyncio
from contextlib import closing
from email.utils import formatdate
from time import time

import pytest
from langchain_core.language_models import FakeListChatModel
from model_server import ModelServer, Reply, failure

from cliffguard.agents import ModelError
from cliffguard.agents.models.budget import BudgetSpent
from cliffguard.agents.models.client import ModelClient
from cliffguard.agents.models.endpoints import Endpoint, ModelSettings
from cliffguard.agents.models.retries import RequestRefused
from cliffguard.benchmarks import InputError
from cliffguard.knowledge import Rules, RunInfo, Store

KEY = "sk-test-0123456789"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def store(tmp_path):
    fields = {"identity": {}, "settings": {}, "versions": {}, "rules": Rules(direction="min")}
    info = RunInfo(task="t", metric="m", data_name="", seeds=1, started_at=0, **fields)
    with closing(Store.create(tmp_path, info, [])) as store:
        yield store


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def in_turn(*replies):
    remaining = list(replies)
    return ModelServer(lambda request: remaining.pop(0))


def ask(store, server, name="m", keys=("key",), max_cost=None, notify=print, **settings):
    async def all_at_once():
        endpoint = Endpoint(name, ModelSettings(base_url=server.url, **settings), max_cost is not None)
        models = ModelClient({name: endpoint}, store, max_cost, notify)
        calls = [models.ask(key, 0, "role", name, HELLO) for key in keys]
        try:
            return await asyncio.gather(*calls, return_exceptions=len(keys) > 1)
        finally:
            await models.aclose()

    return asyncio.run(all_at_once())


@pytest.mark.parametrize(
    "fault",
    [
        failure(429, "Slow down", "rate_limit_exceeded"),
        failure(500, "Oops"),
        failure(529, "Overloaded"),
        Reply(status=502, raw=b"<html>Bad gateway</html>"),
        Reply(raw=b"<html>Sign in</html>"),
        Reply(raw=b'{"error": {"message": "upstream died"}}'),
        Reply(raw=b'{"choices": []}'),
        Reply(raw=b'{"choices": [{"mess'),
        Reply(hang_up=True),
        Reply("late", delay=30),
    ],
)
def test_a_passing_fault_is_retried(store, fault):
    with in_turn(fault, "Hi") as server:
        [call] = ask(store, server, timeout=3)
    assert (call.reply, len(server.requests)) == ("Hi", 2)


@pytest.mark.parametrize("header", [lambda: "300", lambda: formatdate(time() + 301, usegmt=True)])
def test_a_long_retry_after_is_honoured(store, header):
    class Waiting(BaseException):
        pass

    def notify(note):
        raise Waiting(note)

    slow_down = failure(429, "Slow down", Retry_After=header())
    with in_turn(slow_down) as server, pytest.raises(Waiting, match=r"Again in (29|30)\d s"):
        ask(store, server, notify=notify)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (failure(401, f"Incorrect API key {KEY}"), "the key was refused"),
        (failure(404, "The model m does not exist"), "no such model"),
        (failure(429, "You exceeded your current quota", "insufficient_quota"), "quota is spent"),
        (failure(400, "Your credit balance is too low"), "quota is spent"),
        (failure(402, "Insufficient credits"), "quota is spent"),
    ],
)
def test_a_lasting_fault_stops_at_once_and_shows_no_key(store, fault, cause):
    with in_turn(fault) as server, pytest.raises(ModelError, match=cause) as caught:
        ask(store, server)
    assert len(server.requests) == 1
    assert KEY not in str(caught.value)
    assert not isinstance(caught.value, RequestRefused)


def test_a_prompt_that_is_too_long_concerns_only_its_node(store):
    with in_turn(failure(400, "context length exceeded")) as server, pytest.raises(RequestRefused):
        ask(store, server)


def test_the_request_suits_any_compatible_server(store):
    with in_turn(Reply(f"Cut {KEY}", finish="length")) as server:
        [call] = ask(store, server, name="gpt-5-pro", max_tokens=7)
        assert ask(store, server, name="gpt-5-pro") == [call]  # from the store
    [request] = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert request.body.keys() <= {"model", "messages", "stream", "max_tokens"}
    assert request.body["max_tokens"] == 7
    assert (call.reply, call.truncated) == ("Cut [key]", True)
    assert call.dollars > 0


def test_the_cap_counts_calls_in_flight(store):
    prices = {"input_price": 0, "output_price": 1e4, "max_tokens": 100}  # a dollar a call, at worst
    with ModelServer(lambda request: Reply("x" * 396, delay=0.1)) as server:
        results = ask(store, server, keys="abcdefgh", max_cost=3.5, **prices)
    assert len(server.requests) == 3
    assert sum(isinstance(result, BudgetSpent) for result in results) == 5
    assert store.costs()["role"].dollars == 3


def test_a_cap_needs_a_price_and_a_hosted_model_needs_a_key(monkeypatch):
    with pytest.raises(InputError, match="input_price"):
        Endpoint("my-own-model", ModelSettings(), capped=True)
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        Endpoint("gpt-5", ModelSettings(), capped=False)


def test_any_langchain_model_serves(store):
    with ModelServer() as server:
        [call] = ask(store, server, chat=FakeListChatModel(responses=["Hi"]))
    assert (call.reply, call.dollars, server.requests) == ("Hi", None, [])
