"""Gate what is sent to a model on a WebSocket. Replies are not read, so the cost is partial."""

import re
from collections.abc import Callable
from inspect import iscoroutinefunction
from operator import attrgetter
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from wakeline._runtime.faults import contained, report
from wakeline.calls.model_call import ModelCall, note_unseen_request
from wakeline.gates import admission
from wakeline.integrations.models.exchange import Unread, sending
from wakeline.integrations.models.fields import NOTHING, Fields, fields, word
from wakeline.integrations.models.http import decoded
from wakeline.integrations.patching import Patches
from wakeline.integrations.wire import SOCKETS
from wakeline.integrations.wire.recognition import Found, Post, provider_of
from wakeline.integrations.wire.transfers import Follow, Transfer, gated, gated_async, is_ignored
from wakeline.pipeline import scope

# For a host and a client that name no provider
_BY_ADDRESS = {
    r"/v1/realtime/?(\?|$)|/realtime/?\?(.*&)?(model|deployment)=": "openai",
    r"\.BidiGenerate": "gcp.gemini",
}
# A message's kind is its type, or else its first key.
_TURN = r"(?i)response\.create|client_?content|tool_?response"
_FREE = r"setup|conversation\.item\..*|.*\.(update|cancel|clear|close)"
_CONTROL_FRAMES = 8  # the first opcode of those that close, ping and pong
# The server takes turns by itself while it hears speech, so budgets and limits must keep counting.
SPEECH_SECONDS = 10.0


class _Session:
    """Each turn is a model call. Other input, such as speech, is one every `SPEECH_SECONDS`."""

    def __init__(self, url: str, header: Callable[[str], Any]) -> None:
        parts = urlsplit(url := re.sub("^ws", "http", url))
        self._post = Post(parts.hostname or "", parts.path, url, header, None)
        by_address = (name for shape, name in _BY_ADDRESS.items() if re.search(shape, url))
        self._provider = provider_of(self._post) or next(by_address, "")
        query = dict(parse_qsl(parts.query))
        self._model = query.get("model") or query.get("deployment")
        self.latest: ModelCall | None = None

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
        latest, here = self.latest, scope.current()
        if (
            is_turn
            or latest is None
            or latest.run is not (here.run if here else None)
            or latest.now_ns() - latest.started_ns > SPEECH_SECONDS * 1e9
        ):
            found = Found(Unread, self._provider, {**message, "model": self._model})
            return _Message(self._post, found, self)
        admission.check_switches(latest)
        admission.check_stops(here or latest)
        return None


class _Message(Transfer):
    def __init__(self, post: Post, found: Found, session: _Session) -> None:
        super().__init__(post, found)
        self._session = session

    def answered(self, response: Any, follow: Follow) -> None:
        self._session.latest = self.exchange.part_of or self.exchange.call
        follow(self.exchange, response)


def work_in(socket: Any, args: Any, kwargs: Any) -> tuple[Fields, bool] | None:
    """As `_Session.read`, given the instance and the arguments of a sending method."""
    if (session := getattr(socket, "_wakeline", None)) is None:
        session = socket._wakeline = _Session(*_handshake(socket))
    data = args[0] if args else kwargs.get("message", kwargs.get("data", kwargs.get("frame")))
    if hasattr(data, "opcode"):  # a frame of websocket-client's
        return session.read(data.data) if data.opcode < _CONTROL_FRAMES else None
    return session.read(data)


def _handshake(socket: Any) -> tuple[str, Callable[[str], Any]]:
    """The URL and the headers of the request that opened it."""
    if hasattr(socket, "_response"):  # aiohttp's
        sent = socket._response.request_info
        return str(sent.url), sent.headers.get
    if hasattr(socket, "handshake_response"):  # websocket-client's, opened before it was patched
        return f"https://{getattr(socket.sock, 'server_hostname', None) or ''}", NOTHING.get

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


def patch(patches: Patches, module: ModuleType) -> None:
    for method in SOCKETS[module.__name__]:
        is_async = iscoroutinefunction(attrgetter(method)(module))
        send = (gated_async if is_async else gated)(_transfer_of, lambda sent, _: sent.finish())
        patches.wrap(module, method, send)
    if module.__name__ == "websocket._core":
        patches.wrap(module, "WebSocket.connect", _note_address)


def _note_address(wrapped: Any, socket: Any, args: Any, kwargs: Any) -> Any:
    """websocket-client does not keep it."""
    result = wrapped(*args, **kwargs)
    with contained("recognising a request"):
        socket._wakeline = _Session(args[0] if args else kwargs["url"], NOTHING.get)
    return result
