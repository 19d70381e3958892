"""The integration named `http`: model requests, known by their shape, whatever sends them."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from wakeline.integrations.patching import Patches

_LIBRARIES = ("httpx", "httpx2", "requests", "aiohttp")
# The clients of one generator, which take any exception for a lost connection and try again.
_RETRYING = ("openai", "anthropic", "groq", "cerebras.cloud.sdk", "together", "perplexity")
_HUGGINGFACE = ("_client", "_generated._async_client")
_EXPORTS = ("/v1/traces", "/v1/metrics", "/v1/logs")
# Where each WebSocket client sends a message
SOCKETS = {
    "aiohttp.client_ws": ("ClientWebSocketResponse.send_str", "ClientWebSocketResponse.send_bytes"),
    "websocket._core": ("WebSocket.send_frame",),
    "websockets.asyncio.client": ("ClientConnection.send",),
    "websockets.sync.client": ("ClientConnection.send",),
}


def patch(patches: Patches) -> None:
    def on_import(library: str, ours: str, function: str) -> None:
        patches.when_imported(library, partial(_patch, ours, function, patches))

    for library in _LIBRARIES:
        on_import(library, "http_libraries", f"patch_{library.rstrip('2')}")
    for package in _RETRYING:
        on_import(f"{package}._base_client", "http_libraries", "let_stops_out")
    for module in SOCKETS:
        on_import(module, "sockets", "patch")
    for module in _HUGGINGFACE:
        on_import(f"huggingface_hub.inference.{module}", "http_libraries", "patch_huggingface")
    # Most programs import these two and ask no model with them, so their readers load on first use.
    for module, name, wrapper in (
        ("urllib.request", "AbstractHTTPHandler.do_open", _send_urllib),
        ("urllib3", "HTTPConnectionPool.urlopen", _send_urllib3),
        ("urllib3", "Retry.increment", _note_failure),
        ("urllib3", "Retry.sleep", _before_retry),
    ):
        patches.when_imported(module, partial(patches.wrap, name=name, wrapper=wrapper))


def _patch(ours: str, function: str, patches: Patches, module: ModuleType) -> None:
    # A program with no HTTP library does not pay for importing the readers.
    getattr(import_module(f"{__name__}.{ours}"), function)(patches, module)


def urllib_post(args: Any, kwargs: Any) -> Any:
    """The request of a `do_open`, if it is a POST that may be a model's."""
    request = args[1] if len(args) > 1 else kwargs["req"]
    is_post = request.get_method() == "POST" and not request.selector.endswith(_EXPORTS)
    return request if is_post else None


def urllib3_post(args: Any, kwargs: Any) -> dict[str, Any] | None:
    """The same for the arguments of a `urlopen`."""
    if (args[0] if args else kwargs.get("method")) not in ("POST", "post"):
        return None
    given = dict(zip(("method", "url", "body", "headers"), args, strict=False), **kwargs)
    # These two are gated further up. Each has a class of its own for headers.
    if type(given.get("headers")).__module__.startswith(("requests.", "botocore.")):
        return None
    url = given.get("url")
    return given if isinstance(url, str) and not url.endswith(_EXPORTS) else None


def _send_urllib(wrapped: Any, handler: Any, args: Any, kwargs: Any) -> Any:
    if urllib_post(args, kwargs) is None:
        return wrapped(*args, **kwargs)
    from wakeline.integrations.wire.http_libraries import send_urllib

    return send_urllib(wrapped, handler, args, kwargs)


def _send_urllib3(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    if urllib3_post(args, kwargs) is None:
        return wrapped(*args, **kwargs)
    from wakeline.integrations.wire.http_libraries import send_urllib3

    return send_urllib3(wrapped, pool, args, kwargs)


def _exchange_at_work() -> Any:
    # There is none before its module is imported.
    sending = getattr(sys.modules.get("wakeline.integrations.models.exchange"), "sending", None)
    exchange = sending and sending.get()
    return exchange if exchange and exchange.at_work and exchange.attempts else None


def _note_failure(wrapped: Any, _retry: Any, args: Any, kwargs: Any) -> Any:
    """urllib3 retries inside one request of its caller."""
    if exchange := _exchange_at_work():
        exchange.attempt_error = kwargs.get("error")
        exchange.attempt_status = getattr(kwargs.get("response"), "status", None)
    return wrapped(*args, **kwargs)


def _before_retry(wrapped: Any, _retry: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if exchange := _exchange_at_work():
        exchange.attempt()
