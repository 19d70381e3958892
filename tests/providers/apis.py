"""Every API in its sync and async form, behind one interface, so that one test covers all."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest

from tests.support import providers as mock
from tests.support.providers import CLAUDE, GEMINI, GPT, HELLO, NOVA, AwsEvents, Events


@dataclass
class Api:
    name: str
    provider: str
    model: str
    reply: Callable
    chunks: Callable
    connect: Callable  # (server, is_async, retries) -> client
    send: Callable  # (client, is_async, stream) -> result, or an awaitable of it
    is_async: bool = False

    def client(self, server, retries=0):
        return self.connect(server, self.is_async, retries)

    def events(self, chunks):
        return (AwsEvents if self.name == "bedrock" else Events)(chunks)

    async def call(self, client):
        return await settled(self.send(client, self.is_async, False))

    async def stream(self, client):
        stream = await settled(self.send(client, self.is_async, True))
        return stream["stream"] if isinstance(stream, dict) else stream


def _openai(server, is_async, retries):
    return server.openai("AsyncOpenAI" if is_async else "OpenAI", max_retries=retries)


def _anthropic(server, is_async, retries):
    return server.anthropic("AsyncAnthropic" if is_async else "Anthropic", max_retries=retries)


def _gemini(server, _, retries):
    options = {"attempts": retries + 1, "initial_delay": 0.001, "max_delay": 0.001}
    return server.gemini(retry_options=options)


def _chat(client, _, stream):
    asked = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return client.chat.completions.create(model=GPT, messages=HELLO, **asked)


def _respond(client, _, stream):
    return client.responses.create(model=GPT, input="Hello", stream=stream)


def _message(client, _, stream):
    return client.messages.create(model=CLAUDE, max_tokens=100, messages=HELLO, stream=stream)


def _generate(client, is_async, stream):
    models = client.aio.models if is_async else client.models
    generate = models.generate_content_stream if stream else models.generate_content
    return generate(model=GEMINI, contents="Hello")


def _converse(client, _, stream):
    messages = [{"role": "user", "content": [{"text": "Hello"}]}]
    return (client.converse_stream if stream else client.converse)(modelId=NOVA, messages=messages)


def _bedrock(server, _, retries):
    return server.bedrock(retries + 1)


_SYNC = [
    Api("chat", "openai", GPT, mock.chat_reply, mock.chat_chunks, _openai, _chat),
    Api("responses", "openai", GPT, mock.response_reply, mock.response_events, _openai, _respond),
    Api(
        "messages",
        "anthropic",
        CLAUDE,
        mock.message_reply,
        mock.message_events,
        _anthropic,
        _message,
    ),
    Api("gemini", "gcp.gemini", GEMINI, mock.gemini_reply, mock.gemini_chunks, _gemini, _generate),
    Api(
        "bedrock",
        "aws.bedrock",
        NOVA,
        mock.converse_reply,
        mock.converse_events,
        _bedrock,
        _converse,
    ),
]
ALL = _SYNC + [replace(api, is_async=True) for api in _SYNC if api.name != "bedrock"]
STAINLESS = [api for api in ALL if api.provider in ("openai", "anthropic")]


def on(apis):
    ids = [api.name + ("-async" if api.is_async else "") for api in apis]
    return pytest.mark.parametrize("api", apis, ids=ids)


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def drain(stream):
    if hasattr(stream, "__aiter__"):
        return [chunk async for chunk in stream]
    return list(stream)


async def take(stream, count):
    if hasattr(stream, "__anext__"):
        return [await anext(stream) for _ in range(count)]
    return [next(iter(stream)) for _ in range(count)]


async def close(stream):
    await settled((getattr(stream, "close", None) or stream.aclose)())


class entered:
    """`async with entered(x)` is `with x` or `async with x`, whichever x has."""

    def __init__(self, manager):
        self.manager, self.is_async = manager, hasattr(manager, "__aenter__")

    async def __aenter__(self):
        return await self.manager.__aenter__() if self.is_async else self.manager.__enter__()

    async def __aexit__(self, *error):
        leave = self.manager.__aexit__ if self.is_async else self.manager.__exit__
        return await settled(leave(*error))


def only(capture):
    """The attributes of the one span that has ended."""
    (span,) = capture.spans
    return span.attributes


def tokens(attributes):
    return tuple(attributes.get(f"gen_ai.usage.{way}_tokens") for way in ("input", "output"))


def content(attributes, name="output.messages"):
    return json.loads(attributes[f"gen_ai.{name}"])


def said(attributes):
    (answer,) = content(attributes)
    return "".join(part["content"] for part in answer["parts"] if part["type"] == "text")
