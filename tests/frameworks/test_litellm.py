import asyncio
import gc
import time
from contextlib import ExitStack
from functools import partial

import litellm
import pytest
from litellm import completion

import wakeline
from tests.providers.apis import drain, said, settled, take, tokens
from tests.support import providers as mock
from tests.support.providers import CLAUDE, GPT, HELLO, Events, Server, failure

ROUTES = {
    "openai": (GPT, mock.chat_reply, mock.chat_chunks),  # through the OpenAI client
    "anthropic": (CLAUDE, mock.message_reply, mock.message_events),  # over LiteLLM's own HTTP
}
COSTS = {"openai": 10 * 2.5e-6 + 5 * 10e-6, "anthropic": 10 * 3e-6 + 5 * 15e-6}
either_form = pytest.mark.parametrize("prefix", ["", "a"], ids=["sync", "async"])


@pytest.fixture
def serve():
    """Gives the arguments that point LiteLLM at these replies."""
    with ExitStack() as stack:
        yield lambda *replies: {
            "api_base": stack.enter_context(Server(*replies).listening()),
            "api_key": "test",
        }


def billable(capture):
    return [
        span.attributes for span in capture.spans if span.attributes["wakeline.kind"] == "model"
    ]


@either_form
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("streamed", [False, True])
async def test_one_request_is_billed_once(prefix, route, streamed, serve, wakeline_capture):
    wakeline.instrument(capture_content=True)
    model, reply, chunks = ROUTES[route]
    request = serve(Events(chunks()) if streamed else reply())
    deltas = []
    wakeline.on("text.delta", lambda event: deltas.append(event.data["text"]))

    async with wakeline.agent("lite", budget=wakeline.Budget(model_calls=1)) as run:
        send = getattr(litellm, f"{prefix}completion")
        result = await settled(send(f"{route}/{model}", HELLO, stream=streamed, **request))
        if streamed:
            assert type(result) is litellm.CustomStreamWrapper
            await drain(result) if prefix else list(result)

    (call,) = billable(wakeline_capture)
    assert (call["gen_ai.provider.name"], call["gen_ai.request.model"]) == (route, model)
    assert (said(call), "".join(deltas), tokens(call)) == ("Hi there", "Hi there", (10, 5))
    assert sum("gen_ai.usage.input_tokens" in s.attributes for s in wakeline_capture.spans) == 1
    assert wakeline.inspect(run.id).run.cost == pytest.approx(COSTS[route])


def test_a_name_imported_before_instrument(serve, wakeline_capture):
    for _ in range(2):
        completion(model=CLAUDE, messages=HELLO, **serve(mock.message_reply()))
        wakeline.shutdown()
    (call,) = billable(wakeline_capture)
    assert call["gen_ai.provider.name"] == "anthropic"


def test_cached_tokens_are_not_added_twice(serve, wakeline_capture):
    reply = mock.message_reply(usage=(150, 5))
    reply["usage"] |= {"cache_read_input_tokens": 800, "cache_creation_input_tokens": 50}
    litellm.completion(f"anthropic/{CLAUDE}", HELLO, **serve(reply))
    (call,) = billable(wakeline_capture)
    assert tokens(call) == (1000, 5)
    assert call["wakeline.cost"] == pytest.approx((150 * 3 + 800 * 0.3 + 50 * 3.75 + 5 * 15) / 1e6)


@either_form
async def test_embeddings_and_responses(prefix, serve, wakeline_capture):
    embed, respond = (getattr(litellm, prefix + name) for name in ("embedding", "responses"))
    request = serve(mock.embeddings_reply(), mock.response_reply(), Events(mock.response_events()))
    await settled(embed("openai/text-embedding-3-small", ["a"], **request))
    await settled(respond("Hi", f"openai/{GPT}", **request))
    stream = await settled(respond("Hi", f"openai/{GPT}", stream=True, **request))
    await drain(stream) if prefix else list(stream)
    assert [tokens(call) for call in billable(wakeline_capture)] == [(8, None), (10, 5), (10, 5)]


@either_form
@pytest.mark.parametrize("route", ROUTES)
async def test_a_budget_stops_it_with_our_own_error(prefix, route, serve):
    model, reply, _ = ROUTES[route]
    request = serve(reply())
    async with wakeline.agent("lite", budget=wakeline.Budget(tokens=10)):
        send = getattr(litellm, f"{prefix}completion")
        await settled(send(f"{route}/{model}", HELLO, **request))
        with pytest.raises(wakeline.BudgetExceeded):
            await settled(send(f"{route}/{model}", HELLO, num_retries=2, **request))


async def test_a_routers_fallback_bills_the_model_that_answered(serve, wakeline_capture):
    deployments = {
        "first": {"model": f"openai/{GPT}", "max_retries": 0, **serve(failure(500))},
        "second": {"model": f"anthropic/{CLAUDE}", **serve(mock.message_reply())},
    }
    router = litellm.Router(
        [{"model_name": name, "litellm_params": params} for name, params in deployments.items()],
        fallbacks=[{"first": ["second"]}],
        num_retries=0,
    )
    await router.acompletion("first", HELLO)
    failed, answered = billable(wakeline_capture)
    assert failed["error.type"] == "InternalServerError"
    assert answered["wakeline.cost"] == pytest.approx(COSTS["anthropic"])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_hit_in_its_cache_is_free(streamed, serve, wakeline_capture, monkeypatch):
    monkeypatch.setattr(litellm, "cache", litellm.Cache(type="local"))
    server = Server(Events(mock.message_events()) if streamed else mock.message_reply())
    with server.listening() as url:
        request = {"api_base": url, "api_key": "test", "stream": streamed, "caching": True}
        for _ in range(3):
            list(litellm.completion(f"anthropic/{CLAUDE}", HELLO, **request))
            time.sleep(0.1)  # it fills its cache in the background
    if streamed and len(server.requests) == 3:
        pytest.skip("this version of LiteLLM did not cache the stream")
    assert len(billable(wakeline_capture)) == len(server.requests) < 3


async def test_a_stream_that_is_dropped(serve, wakeline_capture):
    request = serve(Events(mock.message_events("one two three four")))
    stream = await litellm.acompletion(f"anthropic/{CLAUDE}", HELLO, stream=True, **request)
    await take(stream, 1)
    del stream
    await asyncio.sleep(0.1)  # its logging holds the stream for a moment
    gc.collect()
    wakeline.flush()
    (call,) = billable(wakeline_capture)
    assert call["wakeline.stream.end"] == "abandoned" and tokens(call) == (None, None)


@either_form
@pytest.mark.parametrize(
    ("function", "model", "asked"),
    [
        ("rerank", "cohere/rerank-v3.5", {"query": "Hi", "documents": ["a"]}),
        ("speech", "elevenlabs/eleven_multilingual_v2", {"input": "Hi", "voice": "alloy"}),
    ],
)
async def test_other_paid_work_at_any_host(prefix, function, model, asked, wakeline_capture):
    if function == "speech":
        pytest.importorskip("litellm.llms.elevenlabs.text_to_speech")  # not in the lowest
    server = Server(*[{"id": "a", "created": 1, "data": [], "results": []}] * 2)
    send = partial(getattr(litellm, prefix + function), model=model, api_key="test", **asked)
    budget = wakeline.Budget(model_calls=1)
    with server.listening() as url, pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("lite", budget=budget) as run:
            for _ in range(2):
                await settled(send(api_base=url))
    found = wakeline.inspect(run.id).run
    assert (len(server.requests), found.model_calls, found.cost_is_partial) == (1, 1, True)


async def leave_at_finish(prefix, route, serve):
    model, _, chunks = ROUTES[route]
    send, request = getattr(litellm, f"{prefix}completion"), serve(Events(chunks()))
    stream = await settled(
        send(f"{route}/{model}", HELLO, stream=True, max_tokens=16_000, **request)
    )
    while not (await anext(stream) if prefix else next(stream)).choices[0].finish_reason:
        pass
    return stream


@either_form
async def test_streams_left_at_their_finish_are_billed(prefix, serve, wakeline_capture):
    async with wakeline.agent("lite", budget=wakeline.Budget(cost=0.3)) as run:
        kept = [await leave_at_finish(prefix, "anthropic", serve) for _ in range(4)]
    assert [tokens(call) for call in billable(wakeline_capture)] == [(10, 5)] * len(kept)
    ended = wakeline.inspect(run.id).run
    assert (ended.cost, ended.cost_is_partial) == (pytest.approx(4 * COSTS["anthropic"]), False)


@either_form
async def test_a_stream_left_before_its_usage_is_in_its_run(prefix, serve, wakeline_capture):
    async with wakeline.agent("lite") as run:
        _kept = await leave_at_finish(prefix, "openai", serve)
    assert [call["wakeline.stream.end"] for call in billable(wakeline_capture)] == ["abandoned"]
    assert wakeline.inspect(run.id).run.cost_is_partial


@either_form
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_mock_response_is_free(prefix, streamed, wakeline_capture):
    send = getattr(litellm, f"{prefix}completion")
    async with wakeline.agent("lite") as run:
        result = await settled(send(GPT, HELLO, mock_response="Hi", stream=streamed))
        if streamed:
            await drain(result) if prefix else list(result)
    ended = wakeline.inspect(run.id).run
    assert (ended.cost, ended.cost_is_partial, billable(wakeline_capture)) == (0, False, [])
