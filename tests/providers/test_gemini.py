import pytest
from google.genai import types

import wakeline
from tests.providers.apis import content, only, tokens
from tests.support.providers import GEMINI, Server, gemini_reply


def test_output_includes_thoughts(traced):
    wakeline.instrument(prices={GEMINI: {"input": 2, "output": 10, "cache_read": 0.2}})
    reply = gemini_reply(usage=(1000, 50))
    reply["usageMetadata"] |= {"cachedContentTokenCount": 800, "thoughtsTokenCount": 200}
    client = Server(reply).gemini()
    config = {"temperature": 0.5, "max_output_tokens": 300}
    client.models.generate_content(model=f"models/{GEMINI}", contents="Hi", config=config)

    assert tokens(only(traced)) == (1000, 250)
    assert only(traced)["gen_ai.request.model"] == GEMINI
    assert only(traced)["gen_ai.request.max_tokens"] == 300
    assert only(traced)["wakeline.cost"] == pytest.approx(0.00306)


def test_automatic_function_calling_is_a_span_for_each_request(with_content):
    @wakeline.tool
    def weather(city: str) -> str:
        """Look up the weather."""
        return "rain"

    client = Server(
        gemini_reply(tool_calls=[("weather", {"city": "Oslo"})]), gemini_reply()
    ).gemini()
    client.chats.create(model=GEMINI, config={"tools": [weather]}).send_message("Weather?")

    first, tool, second = with_content.spans
    assert (tool.name, tool.parent) == ("execute_tool weather", None)
    assert tokens(first.attributes) == tokens(second.attributes) == (10, 5)
    history = content(second.attributes, "input.messages")
    assert [message["role"] for message in history] == ["user", "assistant", "tool"]
    (definition,) = content(second.attributes, "tool.definitions")
    assert "city" in definition["parameters"]["properties"]


def test_media_on_vertex(with_content):
    client = Server(gemini_reply()).gemini(vertex=True)
    picture = types.Part.from_bytes(data=b"\xff" * 300, mime_type="image/png")
    client.models.generate_content(model=GEMINI, contents=[picture])

    assert only(with_content)["gen_ai.provider.name"] == "gcp.vertex_ai"
    assert only(with_content)["wakeline.cost"] > 0
    (asked,) = content(only(with_content), "input.messages")
    assert asked["parts"][0]["content"] == "[image/png, 300 bytes]"


def test_embeddings_and_other_endpoints(traced):
    embedded = {"values": [0.5], "statistics": {"token_count": 4}}
    client = Server({"totalTokens": 1}, {"predictions": [{"embeddings": embedded}] * 2}).gemini(
        True
    )
    client.models.count_tokens(model=GEMINI, contents="Hi")
    client.models.embed_content(model="gemini-embedding-001", contents=["a", "b"])
    assert traced.spans[0].name == "embeddings gemini-embedding-001"
    assert tokens(only(traced)) == (8, None)


def test_a_stream_that_is_never_read_sends_nothing(traced):
    server = Server(gemini_reply())
    client = server.gemini()
    client.models.generate_content_stream(model=GEMINI, contents="Hi").close()
    assert not server.requests and not traced.spans
