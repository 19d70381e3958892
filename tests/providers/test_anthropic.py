import base64
import json

import anthropic
import pydantic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.providers.apis import content, only, said, tokens
from tests.support.providers import (
    CLAUDE,
    HELLO,
    AwsEvents,
    Events,
    Server,
    message_events,
    message_reply,
)

REQUEST = {"model": CLAUDE, "max_tokens": 100, "messages": HELLO}
CACHED = {
    "input_tokens": 200,
    "cache_read_input_tokens": 800,
    "output_tokens": 250,
    "output_tokens_details": {"thinking_tokens": 200},
}


def test_input_includes_the_cache(traced):
    wakeline.instrument(prices={CLAUDE: {"input": 2, "output": 10, "cache_read": 0.2}})
    Server(message_reply() | {"usage": CACHED}).anthropic().messages.create(**REQUEST)
    assert tokens(only(traced)) == (1000, 250)
    assert only(traced)["gen_ai.usage.reasoning.output_tokens"] == 200
    assert only(traced)["wakeline.cost"] == pytest.approx(0.00306)


def test_a_stream_is_priced_with_its_long_cache_and_web_searches(traced):
    events = message_events(usage=(0, 0))
    events[0]["message"]["usage"] |= {
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 0},
    }
    events[-2]["usage"] |= {"server_tool_use": {"web_search_requests": 2}, "input_tokens": None}
    list(Server(Events(events)).anthropic().messages.create(**REQUEST, stream=True))
    assert only(traced)["wakeline.cost"] == pytest.approx(1000 * 6e-6 + 2 * 0.01)


def test_compaction_counts_though_the_totals_leave_it_out(traced):
    reply = message_reply()
    reply["usage"]["iterations"] = [
        {"type": "compaction", "input_tokens": 990, "output_tokens": 95},
        {"type": "message", "input_tokens": 10, "output_tokens": 5},
    ]
    Server(reply).anthropic().beta.messages.create(**REQUEST)
    assert tokens(only(traced)) == (1000, 100)
    assert only(traced)["wakeline.cost"] == pytest.approx(1000 * 3e-6 + 100 * 15e-6)


@pytest.mark.skipif(not hasattr(anthropic.Anthropic, "open_telemetry"), reason="no span of its own")
def test_the_clients_own_span_gives_way_only_to_ours(wakeline_capture):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    wakeline_capture.instrument(tracer_provider=provider)
    server = Server(message_reply(), Events(message_events()), {"input_tokens": 3}, message_reply())
    messages = server.anthropic(open_telemetry={"tracer_provider": provider}).messages

    messages.create(**REQUEST)
    with messages.stream(**REQUEST) as stream:
        stream.until_done()
    messages.count_tokens(model=CLAUDE, messages=HELLO)
    wakeline.shutdown()
    messages.create(**REQUEST)

    assert [span.name for span in exporter.get_finished_spans()] == [
        f"chat {CLAUDE}",
        f"chat {CLAUDE}",
        "anthropic.messages.count_tokens",
        "anthropic.messages.create",
    ]


@pytest.mark.parametrize("beta", [False, True])
@pytest.mark.parametrize(
    ("client", "model", "provider"),
    [
        ("AnthropicBedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock"),
        ("AnthropicVertex", "claude-sonnet-4-5@20250929", "gcp.vertex_ai"),
    ],
)
def test_the_cloud_clients(client, model, provider, beta, with_content):
    events = message_events(model="claude-sonnet-4-5-20250929")
    wrapped = [
        {"chunk": {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}} for e in events
    ]
    server = Server(message_reply(), AwsEvents(wrapped) if "Bedrock" in client else Events(events))
    cloud = server.anthropic(client)
    messages = cloud.beta.messages if beta else cloud.messages

    messages.create(**REQUEST | {"model": model})
    list(messages.create(**REQUEST | {"model": model}, stream=True))

    assert [span.name for span in with_content.spans] == [f"chat {model}"] * 2
    for span in with_content.spans:
        assert span.attributes["gen_ai.provider.name"] == provider
        assert (said(span.attributes), tokens(span.attributes)) == ("Hi there", (10, 5))
        assert span.attributes["wakeline.cost"] > 0


def test_a_conversation_of_generators_objects_and_files(with_content, tmp_path):
    (picture := tmp_path / "a.png").write_bytes(b"x" * 300)
    server = Server(message_reply(tool_calls=[("look", {"at": "a"})]))
    messages = server.anthropic().messages
    first = messages.create(**REQUEST)
    with_content.spans.clear()

    source = {"type": "base64", "media_type": "image/png", "data": picture}
    result = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": [{"type": "image", "source": source}],
    }
    history = [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    messages.create(**REQUEST | {"messages": iter(history)}, system="Be brief")

    assert len(server.bodies[1]["messages"]) == 2 and source["data"] is picture
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png"}
    call = {"type": "tool_call", "id": "call_0_look", "name": "look", "arguments": {"at": "a"}}
    response = [blob | {"content": "[image/png, 300 bytes]"}]
    assert content(only(with_content), "input.messages") == [
        {"role": "assistant", "parts": [call]},
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "c", "response": response}],
        },
    ]
    assert content(only(with_content), "system_instructions") == [
        {"type": "text", "content": "Be brief"}
    ]


def test_an_error_event_in_a_stream(traced):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    client = Server(Events([*message_events()[:3], overloaded])).anthropic()
    with pytest.raises(anthropic.APIStatusError) as raised:
        list(client.messages.create(**REQUEST, stream=True))
    assert only(traced)["error.type"] == type(raised.value).__name__
    assert tokens(only(traced)) == (10, None)


@pytest.mark.skipif(not hasattr(anthropic, "Middleware"), reason="a newer client's")
@pytest.mark.parametrize("streamed", [False, True])
def test_middleware_that_reads_the_reply_adds_no_span(streamed, traced):
    server = Server(Events(message_events()) if streamed else message_reply())
    middleware = [anthropic.BetaRefusalFallbackMiddleware([{"model": "claude-haiku-4-5"}])]
    reply = server.anthropic(middleware=middleware).beta.messages.create(**REQUEST, stream=streamed)
    list(reply)
    assert tokens(only(traced)) == (10, 5)


@pytest.mark.skipif(not hasattr(anthropic, "beta_tool"), reason="a newer client's")
@pytest.mark.parametrize("streamed", [False, True])
def test_the_tool_runner_bills_each_turn_once(streamed, traced):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Look up the weather."""
        return "rain"

    build = (lambda **reply: Events(message_events(**reply))) if streamed else message_reply
    server = Server(build(tool_calls=[("weather", {"city": "Oslo"})]), build())
    messages = server.anthropic().beta.messages
    messages.tool_runner(**REQUEST, tools=[weather], stream=streamed).until_done()
    counts = [tokens(span.attributes) for span in traced.spans]
    assert [count for count in counts if any(count)] == [(10, 5)] * 2


@pytest.mark.skipif(not hasattr(anthropic.resources.Messages, "parse"), reason="a newer client's")
def test_parse_is_billed_when_the_reply_does_not_fit(traced):
    class Answer(pydantic.BaseModel):
        value: int

    with pytest.raises(pydantic.ValidationError):
        Server(message_reply("no JSON")).anthropic().messages.parse(**REQUEST, output_format=Answer)
    assert tokens(only(traced)) == (10, 5)


@pytest.mark.skipif(not hasattr(anthropic, "AnthropicFoundry"), reason="a newer client's")
def test_the_foundry_client(traced):
    Server(message_reply()).anthropic("AnthropicFoundry", resource="test").messages.create(
        **REQUEST
    )
    assert only(traced)["gen_ai.provider.name"] == "azure.ai.inference"
    assert only(traced)["wakeline.cost"] > 0
