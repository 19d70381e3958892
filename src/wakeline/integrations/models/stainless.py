"""The OpenAI and Anthropic clients, which come from one generator and share their insides.

They are patched at `request`. Every helper and raw form ends there, and looks it up on each
call, so clients that were in use before `instrument()` are traced too.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from copy import copy
from functools import lru_cache
from typing import Any

from wakeline._runtime.faults import contained, report
from wakeline.calls.model_call import note_unseen_request
from wakeline.integrations.models.exchange import Exchange, sending
from wakeline.integrations.models.fields import NOTHING, Fields
from wakeline.integrations.models.http import BodyTap, ResponseTap, decoded
from wakeline.integrations.models.services import Service, service_at
from wakeline.integrations.models.streams import tap_of
from wakeline.integrations.patching import Patches

Opener = Callable[[Any, Any, bool], Exchange | None]
"""Given a client, a request's options and whether it streams: its exchange, if it has one."""

_CLOUDS = {
    "AzureOpenAI": "azure.ai.openai",
    "Foundry": "azure.ai.inference",
    "Bedrock": "aws.bedrock",
    "Vertex": "gcp.vertex_ai",
}
# Spelling a URL object out is slow, and so is hashing it. Most programs have one.
_latest: tuple[object, type, Service] | None = None


def patch_client(patches: Patches, package: str, opener: Opener) -> None:
    def prepare(client: Any, args: Any, kwargs: Any) -> tuple[Exchange | None, Any]:
        exchange = None
        try:
            options = args[1] if len(args) > 1 else kwargs["options"]
            exchange = opener(client, options, bool(kwargs.get("stream")))
            if exchange is None:
                return None, args
            exchange.path = options.url
            if exchange.added_to_request or callable(options.post_parser):
                options = _changed(options, exchange)
                kwargs.pop("options", None)
                args = (args[0] if args else kwargs.pop("cast_to"), options, *args[2:])
        except Exception as error:
            report(f"reading a request of {package}", error)
            if exchange is None:
                note_unseen_request()
            else:
                exchange.added_to_request = NOTHING
        return exchange, args

    def request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        exchange, args = prepare(client, args, kwargs)
        if exchange is None:
            return wrapped(*args, **kwargs)
        try:
            with exchange:
                result = wrapped(*args, **kwargs)
            _settle(exchange, result)
        except BaseException as error:
            exchange.recover(error)
            raise
        return result

    async def request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        exchange, args = prepare(client, args, kwargs)
        if exchange is None:
            return await wrapped(*args, **kwargs)
        try:
            async with exchange:
                result = await wrapped(*args, **kwargs)
            _settle(exchange, result)
        except BaseException as error:
            exchange.recover(error)
            raise
        return result

    base = f"{package}._base_client"
    patches.wrap(base, "SyncAPIClient.request", request)
    patches.wrap(base, "AsyncAPIClient.request", request_async)
    for name, wrapper in ("SyncAPIClient", request), ("AsyncAPIClient", request_async):
        for holder in _holding_a_copy(getattr(sys.modules.get(base), name, None)):
            patches.wrap(holder, "request", wrapper)
    patches.wrap(base, "BaseClient._should_retry", _note_status)
    for client, stream in ("SyncAPIClient", "Stream"), ("AsyncAPIClient", "AsyncStream"):
        patches.wrap(base, f"{client}._sleep_for_retry", _note_retry)
        patches.wrap(f"{package}._streaming", f"{stream}.__init__", _follow_parsed)


def _holding_a_copy(base: Any) -> Iterator[type]:
    """The clients on which another library has wrapped the inherited `request`, hiding ours."""
    clients = base.__subclasses__() if hasattr(base, "request") else []
    for client in clients:
        clients += client.__subclasses__()
        own = vars(client).get("request")
        if own and inspect.unwrap(own) is inspect.unwrap(base.request):
            yield client


def service_of(client: Any, maker: str) -> Service:
    global _latest
    url, kind, latest = client.base_url, client.__class__, _latest
    if latest is None or latest[0] is not url or latest[1] is not kind:
        latest = _latest = url, kind, service_at(str(url), _cloud_of(kind) or maker)
    return latest[2]


def body_of(options: Any) -> Fields:
    """The request as it will be sent, with `extra_body`."""
    body = options.json_data if isinstance(options.json_data, dict) else NOTHING
    return {**body, **options.extra_json} if options.extra_json else body


def is_raw(options: Any) -> bool:
    return bool(options.headers) and "X-Stainless-Raw-Response" in options.headers


@lru_cache(maxsize=64)
def _cloud_of(client: type) -> str | None:
    lineage = " ".join(base.__name__ for base in client.__mro__)
    return next((provider for mark, provider in _CLOUDS.items() if mark in lineage), None)


def _changed(options: Any, exchange: Exchange) -> Any:
    options = copy(options)
    changes = vars(options)
    if exchange.added_to_request:
        changes["extra_json"] = {**(options.extra_json or NOTHING), **exchange.added_to_request}
    if callable(parse := options.post_parser) and not exchange.streamed and not is_raw(options):
        # `parse()` raises on a reply that does not fit its schema, which is billed all the same.
        def parse_or_record(reply: Any) -> Any:
            try:
                return parse(reply)
            except Exception:
                exchange.take_reply(reply)
                raise

        changes["post_parser"] = parse_or_record
    return options


def _settle(exchange: Exchange, result: Any) -> None:
    try:
        held = getattr(result, "__dict__", NOTHING)
        if (response := held.get("http_response")) is not None:
            if exchange.streamed or not hasattr(response, "_content"):
                BodyTap(exchange, response)
                return
            result = decoded(response.content)
        elif exchange.streamed and hasattr(result, "_iterator"):
            ResponseTap(exchange, result.response).follow_events(result)
            return
        exchange.take_reply(result)
    except Exception as error:
        report("reading a reply", error)
    exchange.finish()


def _follow_parsed(wrapped: Any, stream: Any, args: Any, kwargs: Any) -> None:
    """A raw response makes its stream later, in `parse()`."""
    wrapped(*args, **kwargs)
    if (tap := tap_of(kwargs.get("response"))) is not None:
        with contained("following a stream"):
            tap.follow_events(stream)


def _note_status(wrapped: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := sending.get()) is not None and args:
        exchange.attempt_status = getattr(args[0], "status_code", None)
        exchange.failure = str(exchange.attempt_status or "")
    return wrapped(*args, **kwargs)


def _note_retry(wrapped: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := sending.get()) is not None:
        error = sys.exception()
        exchange.retried(kwargs.get("reason") or (type(error).__name__ if error else "connection"))
    return wrapped(*args, **kwargs)
