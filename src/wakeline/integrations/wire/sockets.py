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
from wakeline.integrations.patching import Patches
from wakeline.integrations.wire.recognition import Found, Post, provider_of
from wakeline.integrations.wire.transfers import Transfer, is_ignored
from wakeline.pipeline import scope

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
        inner = fields(message.get(kind))  # Gemini's
        is_unfinished = inner.get("turnComplete", inner.get("turn_complete")) is False
        if is_unfinished or re.fullmatch(_FREE, kind):
            return None
        return message, "text" in inner or bool(re.fullmatch(_TURN, kind))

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


def work_in(socket: Any, args: Any, kwargs: Any) -> tuple[Fields, bool] | None:
    """As `_Session.read`, given the instance and the arguments of a sending method."""
    if (session := getattr(socket, "_wakeline", None)) is None:
        session = socket._wakeline = _Session(*_handshake(socket))
    return session.read(args[0] if args else kwargs.get("message", kwargs.get("data")))


def _handshake(socket: Any) -> tuple[str, Callable[[str], Any]]:
    """The URL and the headers of the request that opened it."""
    if hasattr(socket, "_response"):  # aiohttp's
        sent = socket._response.request_info
        return re.sub("^ws", "http", str(sent.url)), sent.headers.get

    def header(name: str) -> str | None:
        return next(iter(request.headers.get_all(name)), None)

    request = socket.request
    is_secure = getattr(getattr(socket.protocol, "uri", None), "secure", True)
    return f"{'https' if is_secure else 'http'}://{header('host')}{request.path}", header


def _transfer_of(socket: Any, args: Any, kwargs: Any) -> Transfer | None:
    if (outer := sending.get()) is not None and outer.at_work:  # it has passed the gates
        return None
    try:
        work = work_in(socket, args, kwargs)
    except Exception as error:
        report("recognising a request", error)
        note_unseen_request()
        return None
    return socket._wakeline.transfer_for(*work) if work else None


def _send(wrapped: Any, socket: Any, args: Any, kwargs: Any) -> Any:
    if (transfer := _transfer_of(socket, args, kwargs)) is None:
        return wrapped(*args, **kwargs)
    try:
        with transfer:
            result = wrapped(*args, **kwargs)
        socket._wakeline.sent(transfer)
    except BaseException as error:
        transfer.recover(error)
        raise
    return result


async def _send_async(wrapped: Any, socket: Any, args: Any, kwargs: Any) -> Any:
    if (transfer := _transfer_of(socket, args, kwargs)) is None:
        return await wrapped(*args, **kwargs)
    try:
        async with transfer:
            result = await wrapped(*args, **kwargs)
        socket._wakeline.sent(transfer)
    except BaseException as error:
        transfer.recover(error)
        raise
    return result


def patch_websockets(patches: Patches, client: ModuleType) -> None:
    send = _send_async if ".asyncio." in client.__name__ else _send
    patches.wrap(client, "ClientConnection.send", send)


def patch_aiohttp(patches: Patches, aiohttp: ModuleType) -> None:
    for method in "send_str", "send_bytes":
        patches.wrap(aiohttp, f"ClientWebSocketResponse.{method}", _send_async)
