"""Follow an httpx response that is still open when the client's call returns."""

import json
from collections.abc import Callable
from typing import Any

from wakeline.integrations.models.exchange import Exchange
from wakeline.integrations.models.streams import TAP, Tap

MAX_BODY_BYTES = 64 * 2**20  # past this a raw body is passed on unread, and its usage is unknown


class ResponseTap(Tap):
    """Learns of `close()` from the response, since every stream and helper ends there."""

    def __init__(self, exchange: Exchange, response: Any) -> None:
        super().__init__(exchange)
        self._overrides: dict[str, Any] = vars(response)
        self._override(TAP, self)
        for name in ("close", "aclose", "release"):
            if close := getattr(response, name, None):
                self._override(name, self._after_closed(close))

    def follow_events(self, stream: Any) -> None:
        """Step in between a client's stream object and the generator that feeds it."""
        events = stream._iterator
        follow = self.follow_async if hasattr(events, "__anext__") else self.follow
        stream._iterator = follow(events)

    def _after_closed(self, close: Callable[[], Any]) -> Callable[[], Any]:
        def noticed() -> Any:
            self.closed()
            return close()

        return noticed

    def _override(self, name: str, value: object, holder: object = None) -> None:
        overrides = self._overrides if holder is None else vars(holder)
        if name in overrides:  # another library's
            before = overrides[name]
            self.on_end.append(lambda: overrides.update({name: before}))
        else:
            self.on_end.append(lambda: overrides.pop(name, None))
        overrides[name] = value


class BodyTap(ResponseTap):
    """For a raw response, whose body the caller may parse, read in pieces, or ignore."""

    def __init__(self, exchange: Exchange, response: Any) -> None:
        super().__init__(exchange, response)
        self._pieces: list[bytes] = []
        self._room = MAX_BODY_BYTES
        self._parsed = False
        self._override("iter_bytes", self._through(self.follow, response.iter_bytes))
        self._override("aiter_bytes", self._through(self.follow_async, response.aiter_bytes))
        self.on_end.append(self._read_body)

    def follow_events(self, stream: Any) -> None:
        self._parsed = True
        super().follow_events(stream)

    def take(self, chunk: Any) -> bool:
        if self._parsed:
            return super().take(chunk)
        if self.exchange.streamed:
            self.exchange.note_first_chunk()
        self._room -= len(chunk)
        if self._room >= 0:
            self._pieces.append(chunk)
        return True

    def _through(self, follow: Callable[..., Any], read: Callable[..., Any]) -> Callable[..., Any]:
        def pieces(*args: Any, **kwargs: Any) -> Any:
            unread = read(*args, **kwargs)
            return unread if self._parsed else follow(unread, "closed")

        return pieces

    def _read_body(self) -> None:
        body, self._pieces = b"".join(self._pieces), []
        if not self._parsed:  # a hook of the HTTP client may have read it all beforehand
            body = self._overrides.get("_content") or body
        if not self.exchange.streamed:
            self.exchange.take_reply(decoded(body))
            return
        for line in body.splitlines():
            if line.startswith(b"data:") and (event := decoded(line[5:])) is not None:
                self.exchange.take(event)


def decoded(body: bytes | bytearray | str | None) -> Any:
    """A body's JSON, or None if it was cut short or is something else."""
    try:
        return json.loads(body or "null")
    except (ValueError, RecursionError):
        return None
