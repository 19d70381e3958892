"""Raw HTTP, through each library and each way to read a body."""

import gzip
import io
import json
import threading
import urllib.request
import zlib
from contextlib import closing
from http.client import IncompleteRead

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3
import websocket
from aiohttp import test_utils, web
from urllib3 import Retry

import wakeline
from tests.providers.apis import said, tokens
from tests.support.providers import (
    GPT,
    HELLO,
    Events,
    Reply,
    Server,
    chat_chunks,
    chat_reply,
    failure,
)
from tests.support.sockets import listening
from tests.support.wire import calls, in_pieces, totals

PATH, ASK = "/v1/chat/completions", {"model": GPT, "messages": HELLO}


def with_httpx(http, how):
    async def post(url, body, timeout=30):
        options = {"json": body, "timeout": timeout}
        if how.startswith("a"):
            async with http.AsyncClient(verify=False) as client:
                if how == "apost":
                    return (await client.post(url, **options)).content
                async with client.stream("POST", url, **options) as response:
                    return [piece async for piece in getattr(response, how)()]
        with http.Client(verify=False) as client:
            if how == "post":
                return client.post(url, **options).content
            with client.stream("POST", url, **options) as response:
                return list(getattr(response, how)())

    return post


def with_requests(read, stream=True):
    async def post(url, body, timeout=30):
        with requests.post(url, json=body, stream=stream, timeout=timeout) as response:
            return read(response)

    return post


def with_aiohttp(read, **options):
    async def post(url, body, timeout=30):
        limit = aiohttp.ClientTimeout(sock_read=timeout)
        async with (
            aiohttp.ClientSession(timeout=limit, **options) as session,
            session.post(url, json=body) as response,
        ):
            return await read(response)

    return post


def with_urllib(read):
    async def post(url, body, timeout=30):
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return read(response)
        except urllib.error.HTTPError as refusal:
            refusal.close()

    return post


def with_urllib3(read, preload=False):
    async def post(url, body, timeout=30):
        options = {"json": body, "timeout": timeout, "preload_content": preload, "retries": False}
        with (
            urllib3.PoolManager() as pool,
            closing(pool.request("POST", url, **options)) as response,
        ):
            return read(response)

    return post


def through_a_buffer(response):
    buffer, whole = bytearray(7), b""
    while size := response.readinto(buffer):
        whole += buffer[:size]
    return whole


async def lines_of(response):
    return [line async for line in response.content]


WAYS = {
    **{
        f"{http.__name__}.{how}": with_httpx(http, how)
        for http in (httpx, httpx2)
        for how in ("post", "iter_lines", "iter_raw", "apost", "aiter_lines", "aiter_raw")
    },
    "requests.post": with_requests(lambda response: response.content, stream=False),
    "requests.text": with_requests(lambda response: response.text),
    "requests.iter_lines": with_requests(lambda response: list(response.iter_lines())),
    "requests.raw.read": with_requests(lambda response: response.raw.read()),
    "requests.raw.stream": with_requests(lambda response: b"".join(response.raw.stream(5))),
    "urllib.read": with_urllib(lambda response: response.read()),
    "urllib.lines": with_urllib(list),
    "urllib.mixed": with_urllib(lambda it: (it.read(3), it.readline(), it.read())),
    "urllib.read1": with_urllib(lambda response: b"".join(iter(response.read1, b""))),
    "urllib.readinto": with_urllib(through_a_buffer),
    "urllib3.preloaded": with_urllib3(lambda response: response.data, preload=True),
    "urllib3.data": with_urllib3(lambda response: response.data),
    "urllib3.lines": with_urllib3(list),
    "urllib3.read1": with_urllib3(lambda response: b"".join(iter(response.read1, b""))),
    "urllib3.read_chunked": with_urllib3(lambda response: b"".join(response.read_chunked())),
    "urllib3.readinto": with_urllib3(through_a_buffer),
    "aiohttp.read": with_aiohttp(lambda response: response.read()),
    "aiohttp.lines": with_aiohttp(lines_of),
    "aiohttp.raw": with_aiohttp(lambda response: response.read(), auto_decompress=False),
}
ONE_OF_EACH = ["httpx.post", "httpx2.aiter_lines", "requests.iter_lines", "aiohttp.read"]
ONE_OF_EACH += "urllib.read", "urllib3.preloaded"
LOST = (httpx.HTTPError, httpx2.HTTPError, OSError, aiohttp.ClientError, IncompleteRead)


@pytest.mark.parametrize("way", WAYS)
async def test_the_same_bytes_go_both_ways_and_are_billed(way, server, traced):
    codings = [(None,), (gzip.compress, "gzip"), (zlib.compress, "deflate")]
    replies = {False: Reply(chat_reply("Grüß dich")), True: Events(chat_chunks("Grüß dich"))}
    cases = [(on, in_pieces(replies[on], 11, *coding)) for on in replies for coding in codings]

    async def send_all():
        got, server.seen = [], []
        for stream, server.reply in cases:
            got.append(await WAYS[way](server.url + PATH, {**ASK, "stream": stream}))
        return got, server.seen

    with wakeline.agent("a"):
        watched = await send_all()
    assert [(tokens(call), said(call)) for call in calls(traced)] == [((10, 5), "Grüß dich")] * 6
    assert totals(traced) == (6, 0.00045, False)
    wakeline.shutdown()
    assert watched == await send_all()


@pytest.mark.parametrize("way", ONE_OF_EACH)
async def test_a_spent_budget_keeps_a_request_off_the_network(way, server, traced):
    server.reply = chat_reply(usage=(100_000, 5))
    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=wakeline.Budget(cost=0.01)),
    ):
        for _ in range(2):
            await WAYS[way](server.url + PATH, ASK)
    assert len(server.seen) == 1 and totals(traced) == (1, 0.25005, False)


@pytest.mark.parametrize("way", ONE_OF_EACH)
async def test_a_refusal_is_free_and_a_lost_reply_is_not(way, server, traced):
    async def totals_after(reply, **options):
        server.reply = reply
        with wakeline.agent("a"):
            try:
                await WAYS[way](server.url + PATH, ASK, **options)
            except (*LOST, urllib3.exceptions.HTTPError):
                assert reply.status == 200
        return totals(traced)

    assert await totals_after(failure(429)) == (1, 0, False)
    assert calls(traced)[0]["error.type"] == "429"
    for status in 504, 524:
        assert await totals_after(failure(status)) == (1, None, True)
    assert await totals_after(Reply([b'{"id": ', None])) == (1, None, True)
    over = threading.Event()
    assert await totals_after(Reply([over.wait]), timeout=0.1) == (1, None, True)
    over.set()


@pytest.mark.parametrize("library", ["httpx", "requests", "urllib", "urllib3", "aiohttp"])
async def test_a_stream_is_not_read_ahead_and_may_be_left(library, server, traced):
    """The server holds back all but the first event until the caller has closed the stream."""
    left = threading.Event()
    first, *rest = Events(chat_chunks()).pieces()
    server.reply = Reply([first, left.wait, *rest], content_type="text/event-stream")
    url, body = server.url + PATH, {**ASK, "stream": True}
    if library == "httpx":
        with httpx.stream("POST", url, json=body) as response:
            assert next(response.iter_bytes()) == first
    elif library == "requests":
        with requests.post(url, json=body, stream=True) as response:
            assert next(response.iter_content(None)) == first
    elif library == "urllib":
        assert await with_urllib(lambda response: response.read1())(url, body) == first
    elif library == "urllib3":
        assert await with_urllib3(lambda response: response.read(len(first)))(url, body) == first
    else:
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            assert await response.content.readany() == first
        assert type(response.content) is aiohttp.StreamReader
    left.set()
    (call,) = calls(traced)
    assert call["wakeline.stream.end"] == "closed" and "closed" in call["wakeline.usage.unknown"]


def retrying_requests(url, retry):
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        session.post(url, json=ASK)


def retrying_urllib3(url, retry):
    with urllib3.PoolManager() as pool:
        pool.request("POST", url, json=ASK, retries=retry)


@pytest.mark.parametrize("post", [retrying_requests, retrying_urllib3])
def test_urllib3_does_not_retry_in_a_stopped_run(post, server):
    wakeline.instrument()
    with pytest.raises(wakeline.RunAborted), wakeline.agent("a") as run:
        server.reply = lambda _: (wakeline.abort(run.id), failure(500))[1]
        post(server.url + PATH, Retry(3, status_forcelist=[500], allowed_methods=None))
    assert len(server.seen) == 1


@pytest.mark.parametrize("post", [retrying_requests, retrying_urllib3])
@pytest.mark.parametrize(("first", "partial"), [(500, False), (504, True), ("dropped", True)])
def test_a_retry_does_not_make_a_lost_reply_free(post, first, partial, server, traced):
    def reply(_):
        if len(server.seen) > 1:
            return chat_reply()
        if first == "dropped":
            raise ConnectionAbortedError
        return failure(first)

    server.reply = reply
    with wakeline.agent("a"):
        post(server.url + PATH, Retry(3, status_forcelist=[500, 504], allowed_methods=None))
    assert (len(server.seen), totals(traced)) == (2, (1, 0.000075, partial))


@pytest.mark.parametrize("post", [retrying_requests, retrying_urllib3])
def test_a_gateways_timeout_on_the_last_attempt_is_not_free(post, server, traced):
    server.reply = failure(504)
    with wakeline.agent("a"), pytest.raises((OSError, urllib3.exceptions.HTTPError)):
        post(server.url + PATH, Retry(0, status_forcelist=[504], allowed_methods=None))
    assert totals(traced) == (1, None, True)


@pytest.mark.parametrize("library", ["urllib", "urllib3"])
def test_a_reply_of_a_stated_length_is_billed_once_it_is_read(library, traced):
    body = json.dumps(chat_reply())
    server = Server(Reply(body, headers={"content-length": str(len(body))}))
    with server.listening() as url, wakeline.agent("a"):
        if library == "urllib":
            response = urllib.request.urlopen(url + PATH, json.dumps(ASK).encode())
            response.readline()
        else:
            response = urllib3.request("POST", url + PATH, json=ASK, preload_content=False)
            response.read(100_000)
    response.close()
    assert totals(traced) == (1, 0.000075, False)


@pytest.mark.parametrize("way", ["urllib.read", "urllib3.preloaded"])
async def test_other_requests_pass_a_spent_budget(way, server, traced):
    server.reply = chat_reply()
    with wakeline.agent("a", budget=wakeline.Budget(model_calls=1)):
        for path in PATH, "/orders", "/v1/traces":
            await WAYS[way](server.url + path, ASK)
    assert (len(server.seen), totals(traced)) == (3, (1, 0.000075, False))


async def test_a_websocket_of_aiohttp_is_gated(traced):
    heard = []

    async def answer(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        heard.extend([message.json() async for message in socket])
        return socket

    (app := web.Application()).router.add_get("/v1/realtime", answer)
    turn, budget = {"type": "response.create"}, wakeline.Budget(model_calls=1)
    async with (
        test_utils.TestServer(app) as server,
        aiohttp.ClientSession() as session,
        session.ws_connect(server.make_url("/v1/realtime?model=m")) as socket,
    ):
        with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=budget):
            for _ in range(2):
                await socket.send_json(turn)
    assert (heard, totals(traced)) == ([turn], (1, None, True))


def test_websocket_client_is_gated_and_can_still_ping_and_close(traced):
    turn, budget = '{"type": "response.create"}', wakeline.Budget(model_calls=1)
    with listening() as (url, heard):
        socket = websocket.create_connection(f"{url}/v1/realtime?model=m")
        with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=budget):
            try:
                socket.send(turn)
                socket.send_bytes(turn.encode())
            finally:
                socket.ping("still here")
                pong = socket.recv_frame().data
                socket.close()
    assert (heard, totals(traced)) == ([turn], (1, None, True))
    assert pong == b"still here"


async def transcribe_with_aiohttp(url):
    form = aiohttp.FormData({"model": "whisper-1"})
    form.add_field("file", b"RIFF", filename="a.wav")
    async with aiohttp.ClientSession() as session, session.post(url, data=form) as response:
        await response.read()


async def transcribe_with_requests(url):
    requests.post(url, data={"model": "whisper-1"}, files={"file": b"RIFF"})


@pytest.mark.parametrize("transcribe", [transcribe_with_aiohttp, transcribe_with_requests])
async def test_a_form_names_its_model(transcribe, server, traced):
    server.reply = {"text": "Hello"}
    with wakeline.agent("a"):
        await transcribe(f"{server.url}/v1/audio/transcriptions")
    assert [call["gen_ai.request.model"] for call in calls(traced)] == ["whisper-1"]
    assert b"RIFF" in server.seen[0][2] and totals(traced) == (1, None, True)


@pytest.mark.parametrize(("post", "body"), [(requests.post, "data"), (httpx.post, "content")])
def test_a_body_in_a_bytes_io_is_read_and_not_used_up(post, body, server, traced):
    server.reply, asked = {}, json.dumps({"model": "text-embedding-3-small", "input": "a"}).encode()
    with (
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=wakeline.Budget(model_calls=1)),
    ):
        for _ in range(2):
            post(f"{server.url}/v1/embeddings", **{body: io.BytesIO(asked)})
    assert [sent for _, _, sent in server.seen] == [asked]
