"""DSPy, which speaks HTTP on bare sockets. Its requests are read as any others on the wire."""

from typing import Any

from wakeline.integrations.models.exchange import Exchange
from wakeline.integrations.patching import Patches
from wakeline.integrations.wire.bodies import WireTap
from wakeline.integrations.wire.http_libraries import async_sender, post_to, sender
from wakeline.integrations.wire.recognition import Post
from wakeline.schema.errors import ConfigurationError, RunStopped

_TRANSPORTS = "dspy._vendor.lm15.transports"


def patch(patches: Patches) -> None:
    patches.wrap(_TRANSPORTS, "StdlibTransport.stream", sender(_read, _follow))
    patches.wrap(_TRANSPORTS, "StdlibAsyncTransport._do_stream", async_sender(_read, _follow))
    patches.wrap("dspy.clients.errors", "wrap_error", _keep_refusals)


def _read(_transport: Any, args: Any, kwargs: Any) -> Post | None:
    request = args[0] if args else kwargs["request"]
    if request.method.upper() != "POST":
        return None
    headers = {name.lower(): value for name, value in request.headers}
    return post_to(request.url, headers.get, request.body)


def _follow(exchange: Exchange, response: Any) -> None:
    tap, chunks = WireTap(exchange, response), response._chunks
    follow = tap.follow_async if hasattr(chunks, "__anext__") else tap.follow
    response._chunks = follow(chunks, "closed")


def _keep_refusals(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    is_ours = args and isinstance(args[0], RunStopped | ConfigurationError)
    return args[0] if is_ours else wrapped(*args, **kwargs)
