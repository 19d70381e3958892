import copy
import gc
import json

import openai
import pydantic
import pytest

import wakeline
from tests.providers.apis import content, only, said, tokens
from tests.support.providers import (
    GPT,
    HELLO,
    Events,
    Server,
    chat_chunk,
    chat_chunks,
    chat_reply,
    embeddings_reply,
    response_events,
    response_reply,
)

PIXELS = "QUJD" * 1000


def chat(*replies, client=None, **request):
    server = Server(*replies)
    create = server.openai(**client or {}).chat.completions.create
    return create(**{"model": GPT, "messages": HELLO, **request})


def test_the_whole_span_of_a_chat_call(traced):
    wakeline.instrument(prices={GPT: {"input": 2, "output": 10, "cache_read": 0.2}})
    reply = chat_reply(usage=(1000, 250), model="gpt-4o-2024-08-06")
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 800}
    reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": 200}
    chat(
        reply,
        temperature=0,
        seed=-3,
        stop="END",
        max_completion_tokens=300,
        user="someone",
        extra_body={"top_p": 0.5},
        response_format={"type": "json_object"},
    )
    assert dict(only(traced)) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.request.max_tokens": 300,
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.top_p": 0.5,
        "gen_ai.request.seed": -3,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.output.type": "json",
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "gpt-4o-2024-08-06",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 250,
        "gen_ai.usage.cache_read.input_tokens": 800,
        "gen_ai.usage.reasoning.output_tokens": 200,
        "server.address": "api.openai.com",
        "server.port": 443,
        "wakeline.kind": "model",
        "wakeline.cost": pytest.approx(0.00306),
    }


@pytest.mark.parametrize("absent", [getattr(openai, "omit", None), openai.NOT_GIVEN, None])
def test_sentinels_count_as_absent(absent, with_content, caplog):
    names = ("tools", "temperature", "stream", "stop", "n", "response_format", "stream_options")
    chat(chat_reply(), **dict.fromkeys(names, absent))
    asked = [
        name for name in only(with_content) if name.startswith(("gen_ai.request", "gen_ai.tool"))
    ]
    assert asked == ["gen_ai.request.model"]
    assert not caplog.records


def test_content_is_redacted_for_us_alone(traced):
    wakeline.instrument(
        capture_content=True, redact=lambda text: text.replace("ann@example.com", "*")
    )
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}}
    audio = {"type": "input_audio", "input_audio": {"format": "wav", "data": PIXELS}}
    call = {"id": "c1", "type": "function", "function": {"name": "mail", "arguments": '{"to": 1}'}}
    request = {
        "messages": [
            {
                "role": "user",
                "content": [{"type": "text", "text": "ann@example.com"}, image, audio],
            },
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "sent"},
        ],
        "tools": [{"type": "function", "function": {"name": "mail", "parameters": {"a": 1}}}],
        "extra_headers": {"x-key": "secret-header"},
    }
    before, server = copy.deepcopy(request), Server(chat_reply())
    client = server.openai(base_url="https://me:secret-url@gateway.test/v1")
    client.chat.completions.create(model=GPT, **request)

    assert request == before and server.bodies[0]["messages"] == before["messages"]
    assert "secret" not in traced.spans[0].to_json()
    asking, calling, answering = content(only(traced), "input.messages")
    assert [part["content"] for part in asking["parts"]] == [
        "*",
        "[image/png, 3000 bytes]",
        "[audio/wav, 3000 bytes]",
    ]
    assert calling["parts"] == [
        {"type": "tool_call", "id": "c1", "name": "mail", "arguments": {"to": 1}}
    ]
    assert answering["parts"] == [{"type": "tool_call_response", "id": "c1", "response": "sent"}]
    assert content(only(traced), "tool.definitions") == [
        {"type": "function", "name": "mail", "parameters": {"a": 1}}
    ]


def test_a_hosted_tools_headers_are_not_recorded(with_content):
    tool = {"type": "mcp", "server_label": "docs", "headers": {"X-Team": "secret"}}
    Server(response_reply()).openai().responses.create(model=GPT, input="Hi", tools=[tool])
    assert content(only(with_content), "tool.definitions") == [{"type": "mcp", "name": "mcp"}]


def test_messages_from_a_generator_are_sent_and_recorded(with_content):
    server = Server(chat_reply())
    server.openai().chat.completions.create(model=GPT, messages=(one for one in HELLO))
    assert server.bodies[0]["messages"] == HELLO
    assert len(content(only(with_content), "input.messages")) == 1


def fragment(arguments, name=None, **more):
    return chat_chunk(
        {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}
    )


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [
                fragment(None, "get", id="a", index=0),
                fragment('{"n"', "get", id="b", index=1),
                fragment('{"n": 1}', index=0),
                fragment(": 2", index=1),
            ],
            id="interleaved",
        ),
        pytest.param(
            [
                fragment('{"n"', "get", id="a"),
                fragment(": 1}"),
                fragment('{"n"', "get", id="b"),
                fragment(": 2", id="b"),
            ],
            id="no positions",
        ),
        pytest.param(
            [
                fragment({"n": 1}, "get", id="a", index=0),
                fragment('{"n"', "get", id="b", index=0),
                fragment(": 2", "get", id="b", index=0),
            ],
            id="one position for all",
        ),
    ],
)
def test_streamed_tool_calls_are_kept_apart(fragments, with_content):
    list(chat(Events(fragments), stream=True))
    assert content(only(with_content))[0]["parts"] == [
        {"type": "tool_call", "id": "a", "name": "get", "arguments": {"n": 1}},
        {"type": "tool_call", "id": "b", "name": "get", "arguments": '{"n": 2'},
    ]


def test_what_comes_beside_a_streams_text_is_recorded_too(with_content):
    call = {"index": 0, "id": "a", "function": {"name": "get", "arguments": "{}"}}
    chunks = [
        chat_chunk({"content": "one "}),
        chat_chunk({"content": "two ", "role": "assistant", "reasoning_content": None}),
        chat_chunk({"content": "three ", "reasoning_content": "Hm"}),
        chat_chunk({"content": "other"}, index=1),
        chat_chunk({"content": "four ", "reasoning": "m."}),
        chat_chunk({"content": "five ", "tool_calls": [call]}),
        chat_chunk({"content": "", "refusal": "six "}),
        chat_chunk({"content": "seven"}, "length"),
    ]
    list(chat(Events(chunks), stream=True, n=2))

    first, second = content(only(with_content))
    assert first["finish_reason"] == "length"
    assert first["parts"] == [
        {"type": "text", "content": "one two three four five six seven"},
        {"type": "reasoning", "content": "Hmm."},
        {"type": "tool_call", "id": "a", "name": "get", "arguments": {}},
    ]
    assert second["parts"] == [{"type": "text", "content": "other"}]


def test_each_choice_of_a_stream_has_its_finish_reason(traced):
    words = [chat_chunk({"content": "x"})] * 3
    chunks = [*words, chat_chunk({}, "length", index=1), *words, chat_chunk({}, "stop")]
    list(chat(Events(chunks), stream=True, n=2))
    assert only(traced)["gen_ai.response.finish_reasons"] == ("stop", "length")


def usage_if_asked(request):
    asked = request.get("stream_options", {}).get("include_usage")
    return Events(chat_chunks(usage=(10, 5) if asked else None))


def test_a_stream_that_did_not_ask_has_unknown_usage(traced):
    list(chat(usage_if_asked, stream=True))
    assert tokens(only(traced)) == (None, None) and "wakeline.cost" not in only(traced)
    assert "stream_usage=True" in only(traced)["wakeline.usage.unknown"]


@pytest.mark.parametrize(
    ("options", "recorded", "shown"),
    [
        ({}, True, False),
        ({"stream_options": {"include_obfuscation": False}}, True, False),
        ({"extra_body": {"stream_options": {"include_obfuscation": False}}}, True, False),
        ({"stream_options": {"include_usage": True}}, True, True),
        ({"stream_options": {"include_usage": False}}, False, False),
    ],
)
def test_stream_usage_asks_and_hides_the_extra_chunk(options, recorded, shown, traced):
    wakeline.instrument(stream_usage=True)
    server, before = Server(usage_if_asked), copy.deepcopy(options)
    create = server.openai().chat.completions.create
    chunks = list(create(model=GPT, messages=HELLO, stream=True, **options))

    assert any(not chunk.choices for chunk in chunks) == shown
    assert (tokens(only(traced)) == (10, 5)) == recorded
    assert options == before
    assert ("obfuscation" in json.dumps(server.bodies)) == ("obfuscation" in json.dumps(options))


def test_stream_usage_leaves_a_raw_stream_alone(traced):
    wakeline.instrument(stream_usage=True)
    server = Server(usage_if_asked)
    raw = server.openai().chat.completions.with_streaming_response
    with raw.create(model=GPT, messages=HELLO, stream=True) as response:
        assert b"usage" not in response.read()


class Answer(pydantic.BaseModel):
    value: int


@pytest.mark.parametrize("text", ['{"value": 4}', "no JSON"])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_parse_is_billed_whether_or_not_the_reply_fits(api, text, traced):
    def parse():
        if api == "responses":
            responses = Server(response_reply(text)).openai().responses
            return responses.parse(model=GPT, input="Hi", text_format=Answer).output_parsed
        completions = Server(chat_reply(text)).openai().chat.completions
        reply = completions.parse(model=GPT, messages=HELLO, response_format=Answer)
        return reply.choices[0].message.parsed

    if text == "no JSON":
        with pytest.raises(pydantic.ValidationError):
            parse()
        assert only(traced)["error.type"] == "ValidationError"
    else:
        assert parse() == Answer(value=4)
    assert tokens(only(traced)) == (10, 5)


def test_embeddings(traced):
    client = Server(embeddings_reply(1_000_000)).openai()
    client.embeddings.create(model="text-embedding-3-small", input=["a"])
    assert traced.spans[0].name == "embeddings text-embedding-3-small"
    assert tokens(only(traced)) == (1_000_000, None)
    assert only(traced)["wakeline.cost"] == 0.02
    assert only(traced)["gen_ai.embeddings.dimension.count"] == 3
    assert "wakeline.usage.unknown" not in only(traced)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_text_completions(with_content):
    reply = chat_reply() | {"choices": [{"index": 0, "text": "a time", "finish_reason": "length"}]}
    Server(reply).openai().completions.create(model=GPT, prompt="Once upon")
    assert with_content.spans[0].name == "text_completion gpt-4o"
    assert said(only(with_content)) == "a time"


def test_other_endpoints_are_not_model_calls(traced):
    client = Server(response_reply(), {"data": []}).openai()
    client.responses.retrieve("resp_1")
    client.chat.completions.list()
    client.models.list()
    assert not traced.spans


@pytest.mark.parametrize(
    ("client", "model", "provider", "cost"),
    [
        ({"base_url": "https://api.groq.com/openai/v1"}, "llama-3.1-8b-instant", "groq", 0.05),
        ({"base_url": "http://gateway.test/v1"}, GPT, "openai", 2.5),
        ({"base_url": "http://gateway.test/v1"}, "claude-haiku-4-5", "openai", 1),
        ({"base_url": "http://gateway.test/v1"}, "mistral-small-latest", "openai", None),
        (
            {"client": "AzureOpenAI", "azure_endpoint": "https://proxy.test", "api_version": "1"},
            GPT,
            "azure.ai.openai",
            2.5,
        ),
    ],
)
def test_compatible_services(client, model, provider, cost, traced):
    chat(chat_reply(usage=(1_000_000, 0), model=model), client=client, model="my-deployment")
    assert only(traced)["gen_ai.provider.name"] == provider
    assert only(traced).get("wakeline.cost") == cost


@pytest.mark.skipif(not hasattr(openai, "BedrockOpenAI"), reason="a newer client's")
def test_the_bedrock_client(traced):
    chat(chat_reply(), client={"client": "BedrockOpenAI", "aws_region": "us-east-1"})
    assert only(traced)["gen_ai.provider.name"] == "aws.bedrock"


def test_reasoning_that_a_service_leaves_out_of_the_completion(traced):
    usage = {"prompt_tokens": 10, "completion_tokens": 50, "total_tokens": 260}
    usage["completion_tokens_details"] = {"reasoning_tokens": 200}
    chat(chat_reply() | {"usage": usage}, client={"base_url": "https://api.x.ai/v1"})
    assert tokens(only(traced)) == (10, 250)


def test_a_response_that_failed_with_status_200(traced):
    failed = response_reply(status="failed", error={"code": "server_error", "message": "Sorry"})
    Server(failed).openai().responses.create(model=GPT, input="Hi")
    assert only(traced)["error.type"] == "server_error"


QUEUED = response_reply(status="queued", usage=None, background=True) | {"output": []}


def billed(capture):
    return [tokens(span.attributes) for span in capture.spans if "wakeline.cost" in span.attributes]


def test_a_background_response_in_a_run_is_one_span(with_content):
    responses = Server(QUEUED, QUEUED, response_reply()).openai().responses
    with wakeline.agent("patient", budget=wakeline.Budget(model_calls=1)):
        started = responses.create(model=GPT, input="Hi", background=True)
        for _ in range(4):
            responses.retrieve(started.id)

    call, run = with_content.spans
    assert (said(call.attributes), tokens(call.attributes)) == ("Hi there", (10, 5))
    assert run.attributes["wakeline.run.model_calls"] == 1
    assert "wakeline.run.cost_is_partial" not in run.attributes


def test_a_background_response_polled_after_its_run(wakeline_capture):
    responses = Server(QUEUED, response_reply()).openai().responses
    with wakeline.agent("hasty") as run:
        responses.create(model=GPT, input="Hi", background=True)
    assert "background" in wakeline_capture.spans[0].attributes["wakeline.usage.unknown"]

    responses.with_raw_response.retrieve("resp_1")
    responses.retrieve("resp_1")
    assert billed(wakeline_capture) == [(10, 5)]
    assert wakeline.inspect(run.id).run.usage.input == 10


@pytest.mark.parametrize("read", [2, None])
def test_a_background_stream_that_is_resumed(read, traced):
    events = response_events()
    responses = (
        Server(Events(events[:read]), Events(events[2:]), response_reply()).openai().responses
    )
    list(responses.create(model=GPT, input="Hi", background=True, stream=True))
    assert len(list(responses.retrieve("resp_1", stream=True, starting_after=1))) == len(events) - 2
    responses.cancel("resp_1")
    gc.collect()
    assert billed(traced) == [(10, 5)]
