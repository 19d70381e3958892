"""Gate what is sent to a model on a WebSocket. Replies are not read, so the cost is partial."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any
from urllib.parse import parse_qs, urlsplit

from wakeline._runtime.faults import report
from wakeline.calls.model_call import note_unseen_request
from wakeline.gates import admission
from wakeline.integrations.models.exchange import Unread, sending
from wakeline.integrations.models.fields import Fields, fields, word
from wakeline.integrations.models.http import decoded
from wakeline.integrations.patching import Patches, Wrapper
from wakeline.integrations.wire.recognition import Found, Post, provider_of
from wakeline.integrations.wire.transfers import Transfer, is_ignored
from wakeline.pipeline import scope

Handshake = Callable[[Any], tuple[str, Callable[[str], Any]]]
"""Given a socket: the URL and the headers of the request that opened it."""

# For a host and a client that name no provider
_BY_ADDRESS = {r"/realtime/?\?(.*&)?(model|deployment)=": "openai", r"\.BidiGenerate": "gcp.gemini"}
# A message's kind is its type, or else its first key.
_TURN = r"(?i)response\.create|client_?content|tool_?response"
_FREE = r"setup|conversation\.item\..*|.*\.(update|cancel|clear|close)"


class _Session:
    """Each turn is a model call. Other input, such as speech, is one for a run that has none."""

    def __init__(self, url: str, header: Callable[[str], Any]) -> None:
        parts = urlsplit(url)
        self._post = Post(parts.hostname or "", parts.path, url, header, None)
        by_address = (name for shape, name in _BY_ADDRESS.items() if re.search(shape, url))
        self._provider = provider_of(self._post) or next(by_address, "")
        self._model = next(iter(parse_qs(parts.query).get("model", ())), None)
        self._counted_in: object = self  # the latest call's run, or None outside any

    def read(self, data: object) -> tuple[Fields, bool] | None:
        """The message, and whether it is a turn. None unless it puts a model to work."""
        if not self._provider or is_ignored(self._post):
            return None
        message = fields(decoded(data) if isinstance(data, str | bytes) else None)
        named = fields(message.get("setup") or message.get("session") or message).get("model")
        self._model = word(named) or self._model
        kind = word(message.get("type")) or next(iter(message), "")
        return None if re.fullmatch(_FREE, kind) else (message, bool(re.fullmatch(_TURN, kind)))

    def transfer_for(self, message: Fields, is_turn: bool) -> Transfer | None:
        if is_turn or self._counted_in != _run_id():
            return Transfer(
                self._post, Found(Unread, self._provider, {**message, "model": self._model})
            )
        if call := scope.current():
            admission.check_stops(call)
        return None

    def sent(self, transfer: Transfer) -> None:
        self._counted_in = _run_id()
        transfer.exchange.finish()


def _run_id() -> str | None:
    call = scope.current()
    return call.run.id if call and call.run else None


def _transfer_of(handshake: Handshake, socket: Any, args: Any, kwargs: Any) -> Transfer | None:
    if (outer := sending.get()) is not None and outer.at_work:  # it has passed the gates
        return None
    try:
        if (session := getattr(socket, "_wakeline", None)) is None:
            session = socket._wakeline = _Session(*handshake(socket))
        work = session.read(args[0] if args else kwargs.get("message", kwargs.get("data")))
    except Exception as error:
        report("recognising a request", error)
        note_unseen_request()
        return None
    return session.transfer_for(*work) if work else None


def _send(wrapped: Any, socket: Any, args: Any, kwargs: Any) -> Any:
    if (transfer := _transfer_of(_of_websockets, socket, args, kwargs)) is None:
        return wrapped(*args, **kwargs)
    with transfer:
        result = wrapped(*args, **kwargs)
    socket._wakeline.sent(transfer)
    return result


def _async_sender(handshake: Handshake) -> Wrapper:
    async def send(wrapped: Any, socket: Any, args: Any, kwargs: Any) -> Any:
        if (transfer := _transfer_of(handshake, socket, args, kwargs)) is None:
            return await wrapped(*args, **kwargs)
        async with transfer:
            result = await wrapped(*args, **kwargs)
        socket._wakeline.sent(transfer)
        return result

    return send


def _of_websockets(socket: Any) -> tuple[str, Callable[[str], Any]]:
    request = socket.request

    def header(name: str) -> str | None:
        return next(iter(request.headers.get_all(name)), None)

    is_secure = getattr(getattr(socket.protocol, "uri", None), "secure", True)
    return f"{'https' if is_secure else 'http'}://{header('host')}{request.path}", header


def _of_aiohttp(socket: Any) -> tuple[str, Callable[[str], Any]]:
    request = socket._response.request_info
    return re.sub("^ws", "http", str(request.url)), request.headers.get


def patch_websockets(patches: Patches, client: ModuleType) -> None:
    is_async = ".asyncio." in client.__name__
    send = _async_sender(_of_websockets) if is_async else _send
    patches.wrap(client, "ClientConnection.send", send)


def patch_aiohttp(patches: Patches, aiohttp: ModuleType) -> None:
    for method in "send_str", "send_bytes":
        patches.wrap(aiohttp, f"ClientWebSocketResponse.{method}", _async_sender(_of_aiohttp))
