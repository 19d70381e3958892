"""What holds for a call through any client."""

import asyncio

import pytest
from opentelemetry import trace

import wakeline
from tests.providers.apis import ALL, STAINLESS, content, drain, on, only, tokens
from tests.support import internals
from tests.support.providers import HANG, Reply, Server, failure

CALLS = [("get_stock", {"symbol": "A"}), ("get_stock", {"symbol": "B"})]


@on(ALL)
async def test_a_call_is_one_span_with_usage_and_cost(api, traced):
    await api.call(api.client(Server(api.reply())))

    (span,) = traced.spans
    operation = "generate_content" if api.name == "gemini" else "chat"
    assert (span.name, span.kind) == (f"{operation} {api.model}", trace.SpanKind.CLIENT)
    assert span.attributes["gen_ai.provider.name"] == api.provider
    assert span.attributes["server.port"] == 443
    assert len(span.attributes["gen_ai.response.finish_reasons"]) == 1
    assert tokens(span.attributes) == (10, 5)
    assert span.attributes["wakeline.cost"] > 0
    assert "Hello" not in span.to_json() and "there" not in span.to_json()


@on(ALL)
async def test_a_client_that_was_used_before_is_traced_only_while_on(api, traced):
    wakeline.shutdown()
    client = api.client(Server(api.reply()))
    counts = []
    for turn_on in (False, True, True, False, True):
        if turn_on:
            wakeline.instrument(store=False, metrics=False)
        else:
            wakeline.shutdown()
        await api.call(client)
        counts.append(len(traced.spans))
    assert counts == [0, 1, 2, 2, 3]


@on(ALL)
async def test_a_refused_request_fails_the_span(api, traced):
    with pytest.raises(Exception, match=r"400|It failed") as raised:
        await api.call(api.client(Server(failure(400))))

    (span,) = traced.spans
    assert span.status.status_code is trace.StatusCode.ERROR
    assert span.attributes["error.type"] == type(raised.value).__name__
    assert tokens(span.attributes) == (None, None)
    assert "It failed" not in span.to_json()


@on(ALL)
async def test_retries_are_events_on_the_one_span(api, traced, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    server = Server(failure(429), failure(503), api.reply())
    await api.call(api.client(server, retries=2))

    assert only(traced)["wakeline.retries"] == 2
    reasons = [event.data["reason"] for event in traced.events if event.kind == "model.retry"]
    assert reasons == (["botocore"] * 2 if api.name == "bedrock" else ["429", "503"])
    assert tokens(only(traced)) == (10, 5)


@on([api for api in ALL if api.is_async])
async def test_cancellation_passes_and_ends_the_span(api, traced):
    client = api.client(Server(Reply([HANG])))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(api.call(client), 0.05)
    assert only(traced)["wakeline.status"] == "cancelled"


@on(ALL)
async def test_a_budget_stops_the_call_before_it_is_sent(api):
    server = Server(api.reply())
    client = api.client(server)
    with pytest.raises(wakeline.BudgetExceeded):  # with no instrument()
        async with wakeline.agent("thrifty", budget=wakeline.Budget(tokens=20)):
            for _ in range(3):
                await api.call(client)
    assert len(server.requests) == 2


@on([api for api in ALL if api.is_async])
async def test_concurrent_runs_on_one_client_keep_their_own_calls(api, traced):
    client = api.client(Server(api.events(api.chunks())))

    async def work(number):
        async with wakeline.agent(f"agent-{number}"):
            stream = await api.stream(client)
            await asyncio.sleep(0)
            await drain(stream)

    await asyncio.gather(*map(work, range(5)))
    names = {span.context.span_id: span.name for span in traced.spans}
    calls = [span for span in traced.spans if span.attributes["wakeline.kind"] == "model"]
    assert sorted(names[span.parent.span_id] for span in calls) == [
        f"invoke_agent agent-{number}" for number in range(5)
    ]


@on(ALL)
@pytest.mark.parametrize("streamed", [False, True])
async def test_tool_calls_are_recorded_alike_streamed_or_not(api, streamed, with_content):
    if streamed:
        client = api.client(Server(api.events(api.chunks(tool_calls=CALLS))))
        await drain(await api.stream(client))
    else:
        await api.call(api.client(Server(api.reply(tool_calls=CALLS))))

    attributes = only(with_content)
    assert content(attributes, "input.messages") == [
        {"role": "user", "parts": [{"type": "text", "content": "Hello"}]}
    ]
    (answer,) = content(attributes)
    assert [(part["name"], part["arguments"]) for part in answer["parts"]] == CALLS
    if api.name != "gemini":
        assert answer["finish_reason"] == "tool_call"
        assert [part["id"] for part in answer["parts"]] == ["call_0_get_stock", "call_1_get_stock"]


@on([api for api in ALL if not api.is_async])
@pytest.mark.parametrize("streamed", [False, True])
def test_text_reaches_a_listener_with_content_off(api, streamed, traced):
    client = api.client(Server(api.events(api.chunks()) if streamed else api.reply()))

    async def ask():
        return await drain(await api.stream(client)) if streamed else await api.call(client)

    running = wakeline.stream(lambda: asyncio.run(ask()))
    deltas = [event.data["text"] for event in running.events if event.kind == "text.delta"]
    assert deltas == (["Hi", " there"] if streamed else ["Hi there"])
    assert "gen_ai.output.messages" not in only(traced)


@on(STAINLESS)
@pytest.mark.parametrize("odd", [None, "text", 7, [], [None], [7], {"index": {}}])
async def test_one_odd_field_loses_no_other(api, odd, with_content):
    reply = api.reply()
    details = dict.fromkeys(["prompt_tokens_details", "input_tokens_details", "iterations"], odd)
    reply |= dict.fromkeys(["choices", "output", "content", "model", "id"], odd)
    await api.call(api.client(Server(reply | {"usage": reply["usage"] | details})))
    assert tokens(only(with_content)) == (10, 5)
    assert only(with_content)["wakeline.cost"] > 0


@on(STAINLESS)
async def test_a_reply_that_is_not_json_has_unknown_usage(api, with_content):
    page = Reply("<html>Log in</html>", content_type="text/html")
    assert await api.call(api.client(Server(page))) == "<html>Log in</html>"
    assert "wakeline.cost" not in only(with_content)
    assert only(with_content)["wakeline.usage.unknown"] == "the reply reported no usage"


@on(ALL)
@pytest.mark.contained_errors
async def test_a_fault_of_ours_does_not_reach_the_caller(api, with_content, monkeypatch):
    internals.replace(monkeypatch, "read a reply", lambda _: 1 / 0)
    server = Server(api.reply(), api.events(api.chunks()))
    client = api.client(server)

    assert await api.call(client)
    assert len(await drain(await api.stream(client))) == len(api.chunks())
    assert len(server.requests) == len(with_content.spans) == 2
    assert internals.contained_errors()
