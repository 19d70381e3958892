"""Read a reply from the bytes that its caller reads: JSON, server-sent events or NDJSON."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from wakeline._runtime.faults import report
from wakeline.integrations.models.exchange import Exchange
from wakeline.integrations.models.fields import fields
from wakeline.integrations.models.http import MAX_BODY_BYTES, ResponseTap, decoded
from wakeline.integrations.models.streams import Tap

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_COMPRESSED = (b"\x1f", b"x")  # how those two start, and no JSON or event does
_PADDING = b"\xef\xbb\xbf \t\r\n"


class Body:
    """Takes pieces of any size. It keeps one event of a stream, or the whole of another reply."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._take: Callable[[bytes], None] = self._start
        self._inflater: Any = None
        self._held = bytearray()  # the unfinished line, or the whole
        self._data: list[bytes] = []  # the lines of an event that has several
        self._data_size = 0
        self._after_return = False

    def feed(self, piece: bytes) -> None:
        try:
            if self._take == self._start and not self._inflater and piece[:1] in _COMPRESSED:
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            if self._inflater:
                piece = self._inflater.decompress(piece, MAX_BODY_BYTES + 1)
            if len(self._held) + self._data_size + len(piece) > MAX_BODY_BYTES:
                self._give_up(f"the reply was larger than {MAX_BODY_BYTES >> 20} MiB")
            self._take(piece)
        except zlib.error:
            self._give_up("the reply could not be decompressed")
        except Exception as error:
            self._give_up("the reply could not be read")
            report("reading a reply", error)

    def end(self) -> None:
        take, self._take = self._take, _ignore
        if take == self._lines:
            self._lines(b"\n\n")
        elif take == self._held.extend:
            whole = decoded(self._held)
            if isinstance(whole, list) and self._exchange.streamed:  # Gemini's, without alt=sse
                for event in whole:
                    self._event(event)
            elif isinstance(whole, dict):
                self._exchange.streamed = False  # a server may ignore the wish for a stream
                self._exchange.take_reply(whole)
        self._held.clear()

    def _give_up(self, why: str) -> None:
        self._exchange.why_no_usage, self._take, self._inflater = why, _ignore, None
        self._held.clear()

    def _start(self, piece: bytes) -> None:
        """Servers label their streams loosely, so the first character decides."""
        if piece := piece.lstrip(_PADDING):
            exchange = self._exchange
            if piece[:1] not in b"{[" or (exchange.streamed and exchange.streams_json_lines):
                self._take, exchange.streamed = self._lines, True
            else:
                self._take = self._held.extend
            self._take(piece)

    def _lines(self, piece: bytes) -> None:
        if not piece:
            return
        if self._after_return:
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")
        for part in piece.splitlines(keepends=True):
            self._held += part
            if part.endswith((b"\n", b"\r")):
                line = bytes(self._held).rstrip()
                self._held.clear()
                self._line(line)

    def _line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            data = line[5:].lstrip()
            if data == b"[DONE]":
                self._exchange.complete = True
            # Nearly every event is one line, and a caller may stop before the blank one.
            elif self._data or not self._event(decoded(data)):
                self._data.append(data)
                self._data_size += len(data)
        elif line.startswith(b"{"):
            self._event(decoded(line))
        elif not line and self._data:
            data, self._data, self._data_size = b"\n".join(self._data), [], 0
            self._event(decoded(data))

    def _event(self, event: object) -> bool:
        if not isinstance(event, dict):
            return False
        if error := event.get("error"):
            self._exchange.failed(fields(error).get("type") or fields(error).get("code"))
        self._exchange.take(event)
        return True


def _ignore(piece: bytes) -> None:
    pass


class BytesTap(Tap):
    """Follows a stream whose chunks are pieces of the body."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._body = Body(exchange)
        self.on_end.append(self._body.end)

    def take(self, chunk: Any) -> bool:
        if self.on_end:  # or it has ended
            self._body.feed(chunk.encode(errors="replace") if isinstance(chunk, str) else chunk)
            if self.exchange.complete:
                self.end("exhausted")
        return True


class WireTap(ResponseTap, BytesTap):
    """Follows a response whose body is still to be read."""

    _reader: str | None = None

    def watch(self, holder: Any, name: str, follow: Callable[..., Any]) -> None:
        """Follow what a method iterates. Such methods call each other, so the first one counts."""
        if (read := getattr(holder, name, None)) is None:
            return

        def watched(*args: Any, **kwargs: Any) -> Any:
            pieces = read(*args, **kwargs)
            return follow(pieces, "closed") if self._is_first(name) else pieces

        self._override(name, watched, holder)

    def watch_file(self, file: Any) -> None:
        """Follow urllib3's response, which may hold decoded bytes after it has closed."""

        def watched(name: str, read: Callable[..., bytes], *args: Any, **kwargs: Any) -> bytes:
            if self._reading or not self._is_first("read"):
                return read(*args, **kwargs)
            piece: bytes = self.pull(lambda: read(*args, **kwargs))
            is_part = args or kwargs.get("amt") or name == "read1"
            holds_more = piece and is_part and len(getattr(file, "_decoded_buffer", piece))
            if file.closed and not holds_more:
                self.end("exhausted")
            return piece

        for name in ("read", "read1"):
            if read := getattr(file, name, None):
                self._override(name, partial(watched, name, read), file)

    def watch_http_client(self, response: Any) -> None:
        """Follow the standard library's response. Every way to read it ends in one of these."""

        def watched(read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if self._reading:
                return read(*args, **kwargs)
            result: Any = None

            def piece() -> Any:
                nonlocal result
                if not isinstance(result := read(*args, **kwargs), int):
                    return result
                return bytes(memoryview(args[0] if args else kwargs["b"]).cast("B")[:result])

            self.pull(piece)
            if response.isclosed() or response.length == 0:
                self.end("exhausted")
            return result

        for name in ("read", "read1", "readline", "readinto"):
            self._override(name, partial(watched, getattr(response, name)))

    def _is_first(self, name: str) -> bool:
        self._reader = self._reader or name
        return self._reader == name


def read_whole(exchange: Exchange, content: bytes) -> None:
    body = Body(exchange)
    body.feed(content)
    body.end()
    exchange.finish(stream_end="exhausted")
