"""An agent on a real model, through the real clients and the real Collector, read from Jaeger."""

import json

import anthropic
import openai
import pytest

import wakeline
from tests.stack.rig.process import eventually

QUESTION = "What is the weather in Paris?"
DESCRIPTION = "Get the weather in a city."
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Oslo"]}},
    "required": ["city"],
}


@wakeline.tool
def weather(city):
    return f"It is sunny in {city}."


def ask_openai(server):
    """A streamed tool call, then a plain answer. Returns each reply's input and output tokens."""
    client = openai.OpenAI(base_url=server.openai_url, api_key="none")
    function = {"name": "weather", "description": DESCRIPTION, "parameters": SCHEMA}
    messages = [{"role": "user", "content": QUESTION}]
    request = {"model": server.model, "tools": [{"type": "function", "function": function}]}
    chunks = list(
        client.chat.completions.create(
            **request,
            messages=messages,
            tool_choice="required",
            max_tokens=60,
            stream=True,
            stream_options={"include_usage": True},
        )
    )
    parts = [part for c in chunks if c.choices for part in c.choices[0].delta.tool_calls or ()]
    arguments = "".join(part.function.arguments or "" for part in parts)
    call = {
        "id": parts[0].id,
        "type": "function",
        "function": {"name": "weather", "arguments": arguments},
    }
    messages += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": weather(**json.loads(arguments))},
    ]
    answer = client.chat.completions.create(**request, messages=messages, max_tokens=12)
    return [(u.prompt_tokens, u.completion_tokens) for u in (chunks[-1].usage, answer.usage)]


def ask_anthropic(server):
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    messages = [{"role": "user", "content": QUESTION}]
    tool = {"name": "weather", "description": DESCRIPTION, "input_schema": SCHEMA}
    request = {"model": server.model, "tools": [tool]}
    with client.messages.stream(
        **request, messages=messages, tool_choice={"type": "any"}, max_tokens=60
    ) as stream:
        first = stream.get_final_message()
    call = next(block for block in first.content if block.type == "tool_use")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
    messages += [
        {"role": "assistant", "content": [call.to_dict()]},
        {"role": "user", "content": [result]},
    ]
    answer = client.messages.create(**request, messages=messages, max_tokens=12)
    return [
        (u.input_tokens + (u.cache_read_input_tokens or 0), u.output_tokens)
        for u in (first.usage, answer.usage)
    ]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("ask", [ask_openai, ask_anthropic])
def test_an_agents_trace_reaches_jaeger(
    ask, protocol, model_server, collector, jaeger, prometheus, service, monkeypatch
):
    endpoint = collector.grpc_url if protocol == "grpc" else collector.http_url
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    wakeline.instrument(service, prices={model_server.model: {"input": 1.0, "output": 2.0}})
    read_before, written_before = model_server.tokens()

    with wakeline.agent("forecaster") as run:
        replies = ask(model_server)
    assert wakeline.flush()

    root, *children = spans = jaeger.wait_for(service, spans=4)
    assert [span.name for span in spans] == [
        "invoke_agent forecaster",
        "chat smol",
        "execute_tool weather",
        "chat smol",
    ]
    assert root.parent_id is None
    assert {(span.trace_id, span.parent_id) for span in children} == {(root.trace_id, root.span_id)}
    assert root.attributes["wakeline.run.id"] == run.id
    assert not any(span.failed for span in spans)
    assert "Paris" not in repr(spans)

    calls = [span.attributes for span in spans if "gen_ai.usage.input_tokens" in span.attributes]
    assert [
        (c["gen_ai.usage.input_tokens"], c["gen_ai.usage.output_tokens"]) for c in calls
    ] == replies
    assert calls[0]["gen_ai.response.time_to_first_chunk"] > 0

    # The server's own counters, which never passed through a client.
    read, written = model_server.tokens()
    inputs, outputs = map(sum, zip(*replies, strict=True))
    cached = sum(call.get("gen_ai.usage.cache_read.input_tokens", 0) for call in calls)
    assert (inputs - cached, outputs) == (read - read_before, written - written_before)
    assert root.attributes["wakeline.run.cost"] == pytest.approx((inputs + 2 * outputs) / 1e6)

    tokens = f'sum(gen_ai_client_token_usage_sum{{service_name="{service}"}})'
    assert eventually(lambda: prometheus.query(tokens)) == [({}, inputs + outputs)]


STORY = {"messages": [{"role": "user", "content": "Tell me a long story."}], "max_tokens": 60}


def stream_openai(server):
    client = openai.OpenAI(base_url=server.openai_url, api_key="none")
    chunks = client.chat.completions.create(model=server.model, stream=True, **STORY)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def stream_anthropic(server):
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    with client.messages.stream(model=server.model, **STORY) as stream:
        return stream.get_final_text()


@pytest.mark.parametrize("tell", [stream_openai, stream_anthropic])
def test_text_arrives_while_the_model_is_still_writing(tell, model_server):
    wakeline.instrument()
    running = wakeline.stream(wakeline.agent("teller")(tell), model_server)

    deltas, was_writing = [], None
    for event in running.events:
        if event.kind == "text.delta":
            was_writing = was_writing if deltas else model_server.is_writing()
            deltas.append(event.data["text"])

    assert was_writing
    assert len(deltas) > 10
    assert "".join(deltas) == running.result()
