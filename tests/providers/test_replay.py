"""Recorded exchanges, through the real clients, with and without wakeline."""

import base64
import inspect
import json
import warnings
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import genai_prices
import pytest

import wakeline
from tests.providers.apis import content, only, tokens
from tests.support.providers import Reply, Server

EXCHANGES = Path(__file__).parents[3] / "shared" / "data" / "exchanges"

pytestmark = pytest.mark.skipif(not EXCHANGES.is_dir(), reason=f"{EXCHANGES} is absent")


def create(method, request):
    known = inspect.signature(method).parameters
    extra = {key: value for key, value in request.items() if key not in known}
    given = {"model": "unnamed"} | {key: request[key] for key in request if key in known}
    return method(**given, extra_body=extra, timeout=60)


def chat(connect, row):
    client = connect("openai", base_url=row["url"].removesuffix("/chat/completions"))
    return create(client.chat.completions.create, row["request"])


def responses(connect, row):
    client = connect("openai", base_url=row["url"].removesuffix("/responses"))
    return create(client.responses.create, row["request"])


def messages(connect, row):
    client = connect("anthropic", base_url=row["url"].removesuffix("/v1/messages"))
    return create(client.beta.messages.create, row["request"])


def gemini(connect, row):
    model, _, method = row["url"].rpartition("/")[2].partition(":")
    models = connect("gemini").models
    generate = models.generate_content_stream if "stream" in method else models.generate_content
    config = {"http_options": {"extra_body": row["request"]}}
    return generate(model=model, contents=row["request"]["contents"], config=config)


def converse(connect, row):
    def with_bytes(block):
        return {"bytes": base64.b64decode(block["bytes"])} if "bytes" in block else block

    request = json.loads(json.dumps(row["request"]), object_hook=with_bytes)
    return connect("bedrock").converse(modelId=unquote(row["url"].split("/")[-2]), **request)


FILES = {
    "openai-chat": (chat, "chat"),
    "openai-responses": (responses, "responses"),
    "anthropic-messages": (messages, "default"),
    "gemini-generate": (gemini, "default"),
    "bedrock-converse": (converse, "default"),
}


def replay(rows, send):
    """For each row, what went out and what came back."""
    now = []
    server = Server(lambda _: now[0])
    connect = cache(lambda kind, **options: getattr(server, kind)(**options))
    for row in rows:
        kind = "text/event-stream" if row["streamed"] else "application/json"
        now[:] = [Reply(row["body"], row["status"], content_type=kind)]
        server.requests.clear()
        with warnings.catch_warnings(action="ignore"):
            try:
                result = send(connect, row)
                outcome = [type(result), list(result) if row["streamed"] else result]
            except Exception as error:
                outcome = [type(error), str(error)]
        yield [_sent(request) for request in server.requests], outcome


def _sent(request):
    varying = ("authorization", "x-amz-date", "amz-sdk-invocation-id")
    headers = {key: value for key, value in request.headers.items() if key.lower() not in varying}
    return str(request.url), headers, getattr(request, "body", None) or request.content


def search_fees(body):
    text = json.dumps(body.get("output"))
    fees = 0.01 * text.count('"type": "search"') + 0.0025 * text.count('"file_search_call"')
    for candidate in body.get("candidates", ()):
        if queries := candidate.get("groundingMetadata", {}).get("webSearchQueries"):
            fees += 0.035 if "gemini-2" in body["modelVersion"] else 0.014 * len(queries)
    return fees


def listed_price(row, flavor):
    """What a whole reply says it cost, else genai-prices' price with the searches, or None."""
    body = json.loads(row["body"])
    if "output" in body and "/converse" in row["url"]:
        body["model"] = row["url"].split("/")[-2].replace("%3A", ":").replace("%2F", "/")
    usage = body.get("usage") or {}
    if "cost" in usage:
        own_key = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
        return usage["cost"] + own_key
    if len(usage.get("iterations") or ()) > 1:
        return None  # the library knows of one model a reply
    context = {
        "service_tier": body.get("service_tier") or usage.get("service_tier") or "",
        "speed": usage.get("speed") or "",
    }
    for api_flavor in (flavor, "default"):
        try:
            read = genai_prices.extract_usage(
                body, provider_api_url=row["url"], api_flavor=api_flavor
            )
            return float(read.calc_price(price_context=context).total_price) + search_fees(body)
        except (LookupError, ValueError):
            continue
    return None


@pytest.mark.parametrize("name", FILES)
def test_every_recorded_exchange(name, with_content):
    send, flavor = FILES[name]
    lines = (EXCHANGES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    wakeline.shutdown()
    plain = list(replay(rows, send))
    with_content.instrument(store=False, metrics=False, capture_content=True)

    priced = 0
    for row, expected, seen in zip(rows, plain, replay(rows, send), strict=True):
        assert seen == expected, row["id"]
        assert len(seen[0]) == 1, (row["id"], seen[1])
        attributes = only(with_content)
        with_content.spans.clear()
        assert content(attributes, "input.messages") is not None
        assert ("error.type" in attributes) == issubclass(seen[1][0], Exception), row["id"]
        if row["usage"] == {"input": 0, "output": 0}:  # a paid reply, whose usage says nothing
            assert (tokens(attributes), attributes.get("wakeline.cost")) == ((None, None), None)
        elif row["usage"]:
            assert tokens(attributes) == (row["usage"]["input"], row["usage"]["output"]), row["id"]
            assert all(answer["finish_reason"] != "error" for answer in content(attributes)), row[
                "id"
            ]
            if not row["streamed"] and (price := listed_price(row, flavor)) is not None:
                assert attributes.get("wakeline.cost") == pytest.approx(price, rel=1e-9), row["id"]
                priced += 1
    assert priced > len(rows) / 2
