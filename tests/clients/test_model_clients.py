"""Real clients that have no integration of their own."""

import gc
import inspect

import cohere
import dspy
import groq
import httpx2
import huggingface_hub
import ollama
import pytest
from huggingface_hub.utils import _http as hub_http
from mistralai.client import Mistral

import wakeline
from tests.providers.apis import content, said, settled, tokens
from tests.support import providers, wire
from tests.support.providers import HELLO, Events, chat_chunks, chat_reply
from tests.support.wire import calls, totals

LLAMA, MISTRAL, COMMAND = "llama-3.3-70b-versatile", "mistral-large-latest", "command-r-08-2024"


def ask_groq(url, is_async, stream):
    client = (groq.AsyncGroq if is_async else groq.Groq)(api_key="x", base_url=url)
    return client.chat.completions.create(model=LLAMA, messages=HELLO, stream=stream)


def groq_chunks():
    *chunks, usage = chat_chunks(model=LLAMA)
    return [*chunks[:-1], {**chunks[-1], "x_groq": {"usage": usage["usage"]}}, b"data: [DONE]\n\n"]


def ask_mistral(url, is_async, stream):
    KEPT.append(client := Mistral(api_key="x", server_url=url))
    method = ("stream" if stream else "complete") + ("_async" if is_async else "")
    return getattr(client.chat, method)(model=MISTRAL, messages=HELLO)


KEPT = []  # Mistral's client closes its connections when it is collected


def mistral_chunks():
    *chunks, usage = chat_chunks(model=MISTRAL)
    return [*chunks[:-1], {**chunks[-1], "usage": usage["usage"]}, b"data: [DONE]\n\n"]


def ask_cohere(url, is_async, stream):
    client = (cohere.AsyncClientV2 if is_async else cohere.ClientV2)(api_key="x", base_url=url)
    return (client.chat_stream if stream else client.chat)(model=COMMAND, messages=HELLO)


def ask_first_cohere(url, is_async, stream):
    client = (cohere.AsyncClient if is_async else cohere.Client)(api_key="x", base_url=url)
    return (client.chat_stream if stream else client.chat)(model=COMMAND, message="Hello")


def ask_ollama(url, is_async, stream):
    client = (ollama.AsyncClient if is_async else ollama.Client)(host=url)
    return client.chat(model="llama3.2", messages=HELLO, stream=stream)


def ask_dspy(url, is_async, stream, **options):
    model = dspy.LM("openai/gpt-4o", api_base=f"{url}/v1", api_key="x", cache=False, **options)
    if not stream:
        return model.acall("Hello") if is_async else model("Hello")

    class Greeter(dspy.Module):
        def forward(self):
            return dspy.Prediction(said=model("Hello"))

        async def aforward(self):
            return dspy.Prediction(said=await model.acall("Hello"))

    return dspy.streamify(Greeter(), is_async_program=is_async, async_streaming=is_async)()


def ask_dspy_chat(*how):
    return ask_dspy(*how, model_type="chat")


# How to ask, the plain and the streamed reply, the provider, and the dollars for 10 and 5 tokens
CLIENTS = {
    "groq": (ask_groq, chat_reply(model=LLAMA), Events(groq_chunks()), "groq", 9.85e-6),
    "mistral": (
        ask_mistral,
        chat_reply(model=MISTRAL),
        Events(mistral_chunks()),
        "mistral_ai",
        5e-5,
    ),
    "cohere": (ask_cohere, wire.cohere_reply(), Events(wire.cohere_events()), "cohere", 4.5e-6),
    "cohere-v1": (
        *(ask_first_cohere, wire.cohere_first_reply(), wire.Lines(wire.cohere_first_events())),
        *("cohere", 4.5e-6),
    ),
    "ollama": (ask_ollama, wire.ollama_reply(), wire.Lines(wire.ollama_lines()), "ollama", 0),
    "dspy": (
        *(ask_dspy, providers.response_reply(), Events(providers.response_events())),
        *("openai", 7.5e-5),
    ),
    "dspy-chat": (ask_dspy_chat, chat_reply(), Events(chat_chunks()), "openai", 7.5e-5),
}


async def outcome(result, stream):
    result = await result if inspect.isawaitable(result) else result
    if not stream:
        return result
    return [each async for each in result] if hasattr(result, "__aiter__") else list(result)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("name", CLIENTS)
async def test_it_is_billed_and_then_gated(name, is_async, stream, server, traced):
    ask, plain, streamed, provider, cost = CLIENTS[name]
    server.reply = wire.in_pieces(streamed, 7) if stream else plain
    with wakeline.agent("a", budget=wakeline.Budget(tokens=15)):
        assert await outcome(ask(server.url, is_async, stream), stream)
        with pytest.raises(wakeline.BudgetExceeded):
            await outcome(ask(server.url, is_async, stream), stream)

    (call,) = calls(traced)
    assert len(server.seen) == 1
    assert (call["gen_ai.provider.name"], tokens(call), said(call)) == (
        provider,
        (10, 5),
        "Hi there",
    )
    assert content(call, "input.messages")[-1]["parts"] == [{"type": "text", "content": "Hello"}]
    assert totals(traced) == (1, cost, False)


def test_a_stop_is_not_retried(server, traced, monkeypatch):
    waits = []
    monkeypatch.setattr(groq.Groq, "_calculate_retry_timeout", lambda *_: waits.append(1) or 0)
    with wakeline.agent("a", budget=wakeline.Budget(model_calls=0)):
        for retries in 0, 2:
            client = groq.Groq(api_key="x", base_url=server.url, max_retries=retries)
            with pytest.raises(wakeline.BudgetExceeded):
                client.chat.completions.create(model=LLAMA, messages=HELLO)
    assert not waits and not server.seen


def test_embeddings_and_generation(server, traced):
    server.reply = {"id": "e", "embeddings": {}, "meta": {"billed_units": {"input_tokens": 8}}}
    client = cohere.ClientV2(api_key="x", base_url=server.url)
    client.embed(model="embed-v4.0", texts=["a"], input_type="search_query")
    server.reply = {"model": "nomic", "embeddings": [[0.1, 0.2]], "prompt_eval_count": 3}
    ollama.Client(host=server.url).embed(model="nomic", input="a")
    server.reply = {**wire.ollama_reply(), "message": None, "response": "Hi there"}
    ollama.Client(host=server.url).generate(model="llama3.2", prompt="Hello")

    assert [(call["gen_ai.operation.name"], tokens(call)) for call in calls(traced)] == [
        ("embeddings", (8, None)),
        ("embeddings", (3, None)),
        ("text_completion", (10, 5)),
    ]
    assert said(calls(traced)[2]) == "Hi there"


def test_reranking_is_gated_and_not_free(server, traced):
    server.reply = {"results": []}
    client = cohere.ClientV2(api_key="x", base_url=server.url)
    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=wakeline.Budget(model_calls=1)),
    ):
        for _ in range(2):
            client.rerank(model="rerank-v3.5", query="a", documents=["b"])
    assert len(server.seen) == 1 and totals(traced) == (1, None, True)


def test_a_hit_in_the_cache_of_dspy_is_no_call(server, traced):
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=True)
    server.reply = providers.response_reply()
    model = dspy.LM("openai/gpt-4o", api_base=f"{server.url}/v1", api_key="x")
    assert model("Hello") == model("Hello")
    assert len(server.seen) == len(calls(traced)) == 1


def leave_at_finish(server):
    """Its output limit costs $0.025, and its reply far less."""
    client = groq.Groq(api_key="x", base_url=server.url)
    stream = client.chat.completions.create(
        model=LLAMA, messages=HELLO, stream=True, max_tokens=32_000
    )
    while not next(stream).choices[0].finish_reason:
        pass
    return stream


def test_streams_left_at_their_finish_hold_only_what_they_used(server, traced):
    server.reply = Events(groq_chunks())
    with wakeline.agent("a", budget=wakeline.Budget(cost=0.04, strict=True)):
        kept = [leave_at_finish(server) for _ in range(5)]
    assert [tokens(call) for call in calls(traced)] == [(10, 5)] * 5
    assert totals(traced) == (5, pytest.approx(5 * (10 * 0.59e-6 + 5 * 0.79e-6)), False)
    assert [list(stream) for stream in kept] == [[]] * 5


def test_a_budget_does_not_refuse_for_a_stream_that_nothing_refers_to(server, traced):
    """After a large call each reserves as much, and counts only its own estimate once it ends."""
    client = groq.Groq(api_key="x", base_url=server.url)
    ask = {"model": LLAMA, "messages": HELLO, "max_tokens": 10}
    gc.disable()
    try:
        with wakeline.agent("a", budget=wakeline.Budget(tokens=1500)):
            server.reply = chat_reply(model=LLAMA, usage=(1000, 5))
            client.chat.completions.create(**ask)
            server.reply = Events(groq_chunks())
            next(client.chat.completions.create(**ask, stream=True))
            list(client.chat.completions.create(**ask, stream=True))
    finally:
        gc.enable()
    ends = [call.get("wakeline.stream.end") for call in calls(traced)]
    assert ends == [None, "abandoned", "exhausted"]


def test_a_stream_that_may_still_be_read_keeps_its_reservation(server, traced):
    client, server.reply = groq.Groq(api_key="x", base_url=server.url), Events(groq_chunks())
    ask = {"model": LLAMA, "messages": HELLO, "max_tokens": 2000, "stream": True}
    refused = pytest.raises(wakeline.BudgetExceeded, match="1 calls in flight")
    with refused, wakeline.agent("a", budget=wakeline.Budget(tokens=1500)):
        next(kept := client.chat.completions.create(**ask))
        client.chat.completions.create(**ask)
    list(kept)
    assert [tokens(call) for call in calls(traced)] == [(10, 5)]


def test_streams_left_at_their_finish_do_not_fill_a_limit(server, tmp_path):
    wakeline.instrument(store=str(tmp_path / "runs.db"))
    wakeline.set_limit("monthly", per="month", cost=0.04)
    server.reply = Events(groq_chunks())
    kept = [leave_at_finish(server) for _ in range(5)]
    assert len(kept) == len(server.seen) == 5


@pytest.fixture
def hub_requests():
    """Answers huggingface_hub on a mock transport, and lists the paths that it asks for."""
    paths = []

    def answer(request):
        paths.append(path := request.url.path)
        replies = {"/text": {"generated_text": "Hi"}, "/v1/chat/completions": chat_reply()}
        return httpx2.Response(200, json=replies.get(path, []))

    transport = httpx2.MockTransport(answer)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    huggingface_hub.set_async_client_factory(lambda: httpx2.AsyncClient(transport=transport))
    yield paths
    huggingface_hub.set_client_factory(hub_http.default_client_factory)
    huggingface_hub.set_async_client_factory(hub_http.default_async_client_factory)


@pytest.mark.parametrize("client", ["InferenceClient", "AsyncInferenceClient"])
async def test_every_task_of_hugging_face_is_gated(client, hub_requests, traced):
    def at(path):
        return getattr(huggingface_hub, client)(f"http://127.0.0.1:1{path}", api_key="x")

    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=wakeline.Budget(model_calls=3)),
    ):
        assert await settled(at("/text").text_generation("Hello")) == "Hi"
        await settled(at("/sound").audio_classification(b"RIFF"))
        await settled(at("").chat_completion(HELLO, model=providers.GPT))
        huggingface_hub.HfApi("http://127.0.0.1:1", token="x").get_paths_info("a/b", ["c"])
        await settled(at("/text").text_generation("Hello"))
    assert hub_requests == [
        *("/text", "/sound", "/v1/chat/completions"),
        "/api/models/a/b/paths-info/main",
    ]
    assert [tokens(call) for call in calls(traced)] == [(None, None), (None, None), (10, 5)]
    assert totals(traced) == (3, 0.000075, True)
