"""A budget does not miss in silence the requests that nothing covers."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiobotocore.session
import groq
import grpc
import pytest
import urllib3

import wakeline
from tests.support.providers import HELLO, NOVA, chat_reply, converse_reply
from tests.support.wire import totals

CHAT = "/xai_api.Chat/GetCompletion"


@pytest.fixture
def grpc_at(server):
    class Echo(grpc.GenericRpcHandler):
        def service(self, details):
            server.seen.append(details.method)
            return grpc.unary_unary_rpc_method_handler(lambda request, _: request)

    listener = grpc.server(ThreadPoolExecutor(1), [Echo()])
    port = listener.add_insecure_port("127.0.0.1:0")
    listener.start()
    yield f"127.0.0.1:{port}"
    listener.stop(None).wait()


async def with_http_off(server, _):
    server.reply = chat_reply()
    groq.Groq(api_key="x", base_url=server.url, max_retries=0).chat.completions.create(
        model="m", messages=HELLO
    )


async def with_urllib(server, _):
    server.reply, body = chat_reply(), json.dumps({"model": "m", "messages": HELLO}).encode()
    urllib.request.urlopen(f"{server.url}/v1/chat/completions", body).close()


async def with_urllib3(server, _):
    server.reply, body = chat_reply(), {"model": "m", "messages": HELLO}
    urllib3.request("POST", f"{server.url}/v1/chat/completions", json=body)


async def with_aiobotocore(server, _):
    server.reply, session = converse_reply(), aiobotocore.session.get_session()
    async with session.create_client("bedrock-runtime", endpoint_url=server.url) as client:
        await client.converse(modelId=NOVA, messages=[])


async def with_grpc(_, address, method=CHAT):
    with grpc.insecure_channel(address) as channel:
        channel.unary_unary(method)(b"Hello")


async def with_async_grpc(_, address):
    async with grpc.aio.insecure_channel(address) as channel:
        await channel.unary_unary(CHAT)(b"Hello")


ON_HTTP = (with_http_off, with_urllib, with_urllib3)


@pytest.mark.parametrize("ask", [*ON_HTTP, with_aiobotocore, with_grpc, with_async_grpc])
async def test_a_budget_warns_and_a_strict_one_refuses(ask, server, grpc_at, traced, caplog):
    if ask in ON_HTTP:
        wakeline.instrument(integrations=[])
    strict = wakeline.Budget(model_calls=5, strict=True)
    with wakeline.agent("a", budget=strict), wakeline.model("m"):
        await ask(server, grpc_at)
    assert "cannot count" not in caplog.text

    with wakeline.agent("a", budget=wakeline.Budget(cost=1)):
        await ask(server, grpc_at)
    assert "Budgets cannot count requests to" in caplog.text and totals(traced) == (0, None, True)

    refused = pytest.raises(wakeline.BudgetExceeded, match="cannot count requests")
    with refused, wakeline.agent("a", budget=strict):
        await ask(server, grpc_at)
    assert len(server.seen) == 2


async def test_other_requests_are_not_noticed(server, grpc_at, traced):
    with wakeline.agent("a", budget=wakeline.Budget(cost=1, strict=True)):
        await with_grpc(server, grpc_at, "/shop.Orders/Find")
    assert totals(traced) == (0, 0, False)
