"""However a stream ends, it has one span, and the caller sees no difference."""

import asyncio
import gc
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace

import wakeline
from tests.providers.apis import (
    ALL,
    STAINLESS,
    close,
    drain,
    entered,
    on,
    only,
    said,
    settled,
    take,
    tokens,
)
from tests.support.providers import CLAUDE, GPT, HANG, HELLO, Reply, Server

TEXT = "one two three four five six seven eight nine ten"


def serve(api, chunks=None):
    server = Server(api.events(chunks or api.chunks(TEXT)))
    return server, api.client(server)


async def finalisers_run():
    gc.collect()
    for _ in range(20):  # the loop closes nested async generators one at a time
        await asyncio.sleep(0)
    wakeline.flush()


@on(ALL)
async def test_an_exhausted_stream(api, traced):
    _, client = serve(api)
    stream = await api.stream(client)
    assert not traced.spans

    assert len(await drain(stream)) == len(api.chunks(TEXT))
    attributes = only(traced)
    assert tokens(attributes) == (10, 5)
    assert attributes["wakeline.stream.end"] == "exhausted"
    assert attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert len(attributes["gen_ai.response.finish_reasons"]) == 1
    assert "wakeline.usage.unknown" not in attributes


@on(ALL)
async def test_the_stream_is_the_clients_own_and_reads_no_further(api, traced):
    async def observe():
        server, client = serve(api)
        stream = await api.stream(client)
        seen = [type(stream), server.pieces_read]
        for _ in range(3):
            await take(stream, 1)
            seen += [server.pieces_read, trace.get_current_span()]
        await close(stream)
        await finalisers_run()
        return [*seen, server.closed]

    with_wakeline = await observe()
    wakeline.shutdown()
    assert with_wakeline == await observe()


@on(ALL)
async def test_a_stream_closed_early_and_twice(api, with_content):
    _, client = serve(api)
    stream = await api.stream(client)
    await take(stream, 5)
    await close(stream)
    await close(stream)
    if api.name == "gemini":  # its generators leave closing each other to Python
        await finalisers_run()

    attributes = only(with_content)
    assert attributes["wakeline.stream.end"] == "closed"
    assert attributes["wakeline.usage.unknown"] == "the reply was closed before its usage came"
    assert tokens(attributes)[1] is None
    assert said(attributes).startswith("one two") and "ten" not in said(attributes)
    assert with_content.spans[0].status.is_ok


@on([api for api in ALL if api.name != "gemini"])
@pytest.mark.parametrize("read", [0, 2])
async def test_a_stream_that_is_dropped(api, read, traced):
    _, client = serve(api)
    stream = await api.stream(client)
    await take(stream, read)
    del stream
    await finalisers_run()
    assert only(traced)["wakeline.stream.end"] == "abandoned"


@on(ALL)
async def test_a_cut_stream_leaves_its_runs_cost_partial(api, traced):
    _, client = serve(api)
    async with wakeline.agent("impatient"):
        stream = await api.stream(client)
        await take(stream, 2)
        await close(stream)
        await finalisers_run()
    assert traced.spans[-1].attributes["wakeline.run.cost_is_partial"] is True


@on(ALL)
async def test_a_connection_that_breaks(api, with_content):
    reset = ConnectionResetError("reset")
    _, client = serve(api, [*api.chunks(TEXT)[:5], reset])
    with pytest.raises(Exception) as raised:
        await drain(await api.stream(client))

    assert reset in (raised.value, raised.value.__cause__)
    attributes = only(with_content)
    assert attributes["error.type"] == type(raised.value).__name__
    assert attributes["wakeline.stream.end"] == "broken"
    assert said(attributes).startswith("one two")


@on(STAINLESS)
async def test_the_callers_own_error_inside_with(api, with_content):
    server, client = serve(api)
    mistake = KeyError("mine")
    with pytest.raises(KeyError) as raised:
        async with entered(await api.stream(client)) as stream:
            await take(stream, 5)
            raise mistake

    assert raised.value is mistake and server.closed
    assert only(with_content)["error.type"] == "KeyError"
    assert said(only(with_content)).startswith("one two")


@on(STAINLESS)
async def test_a_stream_opened_while_handling_an_error_has_not_failed(api, traced):
    _, client = serve(api)
    try:
        raise TimeoutError("the first model was too slow")
    except TimeoutError:
        async with entered(await api.stream(client)) as stream:
            await take(stream, 2)
    assert "error.type" not in only(traced)


@on([api for api in ALL if api.is_async])
async def test_a_cancelled_read(api, traced):
    _, client = serve(api, [*api.chunks(TEXT)[:3], HANG])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(drain(await api.stream(client)), 0.05)
    assert only(traced)["wakeline.status"] == only(traced)["wakeline.stream.end"] == "cancelled"


@on([api for api in ALL if api.name != "gemini"])
async def test_stopping_at_the_last_event_is_a_whole_stream(api, traced):
    _, client = serve(api)
    stream = await api.stream(client)
    await take(stream, len(api.chunks(TEXT)))
    assert only(traced)["wakeline.stream.end"] == "exhausted"
    assert tokens(only(traced)) == (10, 5)


@on(STAINLESS)
async def test_a_finished_stream_leaves_nothing_on_the_response(api, traced):
    _, client = serve(api)
    stream = await api.stream(client)
    tap = weakref.ref(stream.response._wakeline_tap)
    await drain(stream)
    assert tap() is None
    assert not {"close", "aclose"} & vars(stream.response).keys()


def resource_of(api, client):
    """The resource, and the arguments of a call to it."""
    if api.name == "chat":
        return client.chat.completions, {"model": GPT, "messages": HELLO}
    if api.name == "responses":
        return client.responses, {"model": GPT, "input": "Hello"}
    return client.messages, {"model": CLAUDE, "max_tokens": 100, "messages": HELLO}


@on(STAINLESS)
@pytest.mark.parametrize("way", ["loop", "final", "part"])
async def test_the_stream_helpers(api, way, with_content):
    resource, request = resource_of(api, serve(api)[1])
    final = {"chat": "completion", "responses": "response", "messages": "message"}[api.name]
    async with entered(resource.stream(**request)) as stream:
        if way == "loop":
            await drain(getattr(stream, "text_stream", stream))
        elif way == "final":
            await settled(getattr(stream, f"get_final_{final}")())
        else:
            await take(stream, 6)

    attributes = only(with_content)
    if way == "part":
        assert attributes["wakeline.stream.end"] == "closed"
    else:
        assert (said(attributes), tokens(attributes)) == (TEXT, (10, 5))


@on(STAINLESS)
@pytest.mark.parametrize("streamed", [False, True])
async def test_raw_responses_that_were_in_use_before(api, streamed, with_content):
    wakeline.shutdown()
    reply = api.events(api.chunks(TEXT)) if streamed else Reply(api.reply(TEXT))
    reply.headers["x-ratelimit-remaining"] = "7"
    resource, request = resource_of(api, api.client(Server(reply)))
    create = resource.with_raw_response.create
    wakeline.instrument(store=False, metrics=False, capture_content=True)

    raw = await settled(create(**request, stream=streamed))
    assert raw.headers["x-ratelimit-remaining"] == "7"
    parsed = await settled(raw.parse())
    del raw
    if streamed:
        await drain(parsed)
    assert (said(only(with_content)), tokens(only(with_content))) == (TEXT, (10, 5))


@on(STAINLESS)
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("way", ["parse", "read", "iter_bytes", "iter_lines", "unread"])
async def test_streaming_responses(api, streamed, way, with_content):
    reply = api.events(api.chunks(TEXT)) if streamed else Reply(api.reply(TEXT))
    body = b"".join(reply.pieces())
    reply.body = [body[start : start + 50] for start in range(0, len(body), 50)]
    resource, request = resource_of(api, api.client(Server(reply)))

    async with entered(resource.with_streaming_response.create(**request, stream=streamed)) as raw:
        if way == "parse":
            parsed = await settled(raw.parse())
            assert await drain(parsed) if streamed else parsed.usage
        elif way == "read":
            assert await settled(raw.read()) == body
        elif way == "iter_bytes":
            assert b"".join(await drain(raw.iter_bytes(7))) == body
        elif way == "iter_lines":
            assert await drain(raw.iter_lines()) == body.decode().splitlines()

    attributes = only(with_content)
    if way == "unread":
        assert attributes["wakeline.usage.unknown"] == "the reply was closed before its usage came"
    else:
        assert (said(attributes), tokens(attributes)) == (TEXT, (10, 5))


@on(STAINLESS)
def test_any_use_of_a_stream_goes_as_it_does_without_wakeline(api, with_content):
    steps = st.lists(st.sampled_from(["next", "next", "next", "drain", "close"]), max_size=8)

    async def use(client, steps):
        stream, seen = await api.stream(client), []
        for step in [*steps, "close"]:
            try:
                doing = {"next": lambda it: take(it, 1), "drain": drain, "close": close}[step]
                seen.append(repr(await doing(stream)))
            except Exception as error:
                seen.append(type(error))
        return seen

    @settings(max_examples=25)
    @given(steps, st.integers(0, 8), st.booleans(), st.booleans())
    def check(steps, cut, breaks, capture_content):
        chunks = api.chunks("a b c")[:cut] + [OSError("reset")] * breaks
        client = api.client(Server(api.events(chunks)))
        wakeline.shutdown()
        plain = asyncio.run(use(client, steps))
        with_content.spans.clear()
        with_content.instrument(store=False, metrics=False, capture_content=capture_content)
        assert asyncio.run(use(client, steps)) == plain
        assert only(with_content)["wakeline.stream.end"] in ("exhausted", "closed", "broken")

    check()


@on(ALL)
async def test_a_stream_still_open_at_shutdown(api, traced):
    _, client = serve(api)
    stream = await api.stream(client)
    await take(stream, 2)
    wakeline.shutdown()
    assert len(await drain(stream)) == len(api.chunks(TEXT)) - 2
    assert only(traced)["wakeline.stream.end"] == "abandoned"


@on([api for api in STAINLESS if api.is_async])
async def test_a_stream_that_outlives_its_run_is_still_billed_to_it(api, wakeline_capture):
    async with wakeline.agent("relay") as run:
        stream = await api.stream(serve(api)[1])
    await drain(stream)
    assert wakeline.inspect(run.id).run.usage.output == 5
