"""Write spans in OTLP's wire format.

Building protobuf messages is most of what an exported span costs. These are the same bytes,
written directly, with repeated attributes encoded once. A test holds them to the official encoder.
They differ only in that a value is cut to `MAX_VALUE_BYTES`.
"""

import json
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import DEFAULT_TRACE_STATE, Link

from wakeline.otlp.plain_spans import EndedSpan, PlainSpan
from wakeline.otlp.span_rows import as_dict, jsonable

# Jaeger's Badger store refuses a span if the service, a name and its value pass 65,000 bytes.
MAX_VALUE_BYTES = 60_000
_MAX_JSON_GROWTH = 6  # from protobuf's bytes to the JSON that Jaeger makes of a list or a mapping

_MAX_CACHED = 4096
_MAX_CACHED_BYTES = 200
_ONE_BYTE = [bytes([number]) for number in range(128)]

# A tag is a field's number, shifted left by 3, and its wire type.
_F1, _F2, _F3, _F4, _F5, _F6, _F7, _F9, _F11, _F13, _F15 = (
    bytes([number << 3 | 2]) for number in (1, 2, 3, 4, 5, 6, 7, 9, 11, 13, 15)
)
_IDS = b"\x0a\x10%b\x12\x08%b"
_TIMES = struct.Struct("<BQBQ").pack
_FIXED_64, _FIXED_32, _DOUBLE = (struct.Struct(f"<B{code}").pack for code in "QId")
_LOCAL, _REMOTE = 0x100, 0x300


class _SpanAttributes(dict[tuple[str, Any, type], bytes]):
    """Encoded, by name, value and the value's type, since 1, 1.0 and True are one key."""

    def __missing__(self, item: tuple[str, Any, type]) -> bytes:
        name, value, kind = item
        if kind is float:
            encoded, is_safe = _head(_F9, name, 9) + _DOUBLE(0x21, value), value != 0  # or -0.0
        else:
            encoded, is_safe = _pair(_F9, name, value), kind is not tuple or _are_texts(value)
        if is_safe and len(encoded) <= _MAX_CACHED_BYTES:
            if len(self) >= _MAX_CACHED:
                self.clear()
            self[item] = encoded
        return encoded


_span_attributes = _SpanAttributes()
_span_attribute = _span_attributes.__getitem__


def encode_span(span: EndedSpan, attributes: Mapping[str, Any]) -> bytes:
    """One entry of a `ScopeSpans`."""
    trace_id, span_id, _, _, trace_state = span.context[:5]
    parent, values = span.parent, attributes.values()
    remote = parent is not None and parent.is_remote
    try:
        pairs = b"".join(map(_span_attribute, zip(attributes, values, map(type, values))))  # noqa: B905
    except TypeError:  # a value that cannot be hashed
        pairs = _pairs(_F9, attributes)
    parts = [
        _IDS % (trace_id.to_bytes(16), span_id.to_bytes(8)),
        _TIMES(0x39, span.start_time or 0, 0x41, span.end_time or 0),
        pairs,
    ]
    if parent:
        parts.append(b"\x22\x08" + parent.span_id.to_bytes(8))
    if trace_state is not DEFAULT_TRACE_STATE:
        parts.append(_text(_F3, trace_state.to_header()))
    if type(span) is PlainSpan:
        parts.append(_labels(span.name, span.kind._value_, 0, None, remote))
    else:
        code, message = span.status.status_code._value_, span.status.description
        parts.append(_labels(span.name, span.kind._value_, code, message, remote))
        parts += map(_event, span.events)
        parts += map(_link, span.links)
        if any(dropped := (span.dropped_attributes, span.dropped_events, span.dropped_links)):
            parts += map(_count, (b"\x50", b"\x60", b"\x70"), dropped)
    body = b"".join(parts)
    return _start(_F2, len(body)) + body


class ResourceScope:
    """A resource and a scope. Requests that are joined end to end make one valid request."""

    def __init__(self, resource: Resource, scope: InstrumentationScope | None) -> None:
        self._keep_ids_unique = resource, scope
        service = resource.attributes.get("service.name")
        self.service = None if service is None else str(service)
        self._resource = _field(_F1, _pairs(_F1, resource.attributes))
        self._resource += _text(_F3, resource.schema_url)
        self._scope = _field(_F1, b"")
        if scope:
            named = _text(_F1, scope.name) + _text(_F2, scope.version)
            self._scope = _field(_F1, named + _pairs(_F3, scope.attributes))
            self._scope += _text(_F3, scope.schema_url)

    def request(self, spans: Sequence[bytes]) -> bytes:
        return _field(_F1, self._resource + _field(_F2, b"".join([self._scope, *spans])))


def encode_field(number: int, body: bytes) -> bytes:
    """A message, text or packed list, as the field of this number. It must be below 16."""
    return _field(_ONE_BYTE[number << 3 | 2], body)


def encode_attributes(number: int, attributes: Mapping[str, Any]) -> bytes:
    return _pairs(_ONE_BYTE[number << 3 | 2], attributes)


def _are_texts(values: tuple[object, ...]) -> bool:
    return all(type(value) is str for value in values)


@lru_cache(maxsize=256)
def _labels(name: str, kind: int, code: int, message: str | None, remote_parent: bool) -> bytes:
    flags = b"\x85" + _FIXED_32(0x01, _REMOTE if remote_parent else _LOCAL)
    status = _field(_F15, _text(_F2, message) + _count(b"\x18", code))
    return _text(_F5, name) + _count(b"\x30", kind + 1) + status + flags


@lru_cache(maxsize=_MAX_CACHED)
def _head(tag: bytes, key: str, size: int) -> bytes:
    """All of a `KeyValue` field but its value, which has this many bytes."""
    inner = _text(_F1, key) + _start(_F2, size)
    return _start(tag, len(inner) + size) + inner


@lru_cache(maxsize=_MAX_CACHED)
def _start(tag: bytes, size: int) -> bytes:
    return tag + _varint(size)


def _event(event: Event) -> bytes:
    body = _FIXED_64(0x09, event.timestamp) + _text(_F2, event.name) + _pairs(_F3, event.attributes)
    return _field(_F11, body + _count(b"\x20", event.dropped_attributes))


def _link(link: Link) -> bytes:
    ids = _IDS % (link.context.trace_id.to_bytes(16), link.context.span_id.to_bytes(8))
    body = ids + _pairs(_F4, link.attributes)
    flags = _FIXED_32(0x35, _REMOTE if link.context.is_remote else _LOCAL)
    return _field(_F13, body + _count(b"\x28", link.dropped_attributes) + flags)


def _pairs(tag: bytes, attributes: object) -> bytes:
    return b"".join([_pair(tag, str(key), value) for key, value in as_dict(attributes).items()])


def _pair(tag: bytes, key: str, value: object) -> bytes:
    encoded = _value(value)
    if len(encoded) * (1 if isinstance(value, str) else _MAX_JSON_GROWTH) > MAX_VALUE_BYTES:
        encoded = _value(_fit(value))
    return _head(tag, key, len(encoded)) + encoded


def _fit(value: object) -> object:
    """`value` within `MAX_VALUE_BYTES`, with each cut marked. Text that is JSON stays JSON."""
    import pydantic_core

    from wakeline.content import shortening

    if isinstance(value, bytes):
        return value[: MAX_VALUE_BYTES // 2]  # Jaeger spells them in hex
    if not isinstance(value, str):
        text = json.dumps(value, default=jsonable, ensure_ascii=False, separators=(",", ":"))
        if len(_utf8(text)) <= MAX_VALUE_BYTES:
            return value
        try:
            return _fit_data(pydantic_core.from_json(_utf8(text)))
        except ValueError:
            return _fit(text)
    if len(encoded := _utf8(value)) <= MAX_VALUE_BYTES:
        return value
    try:
        return shortening.encode(_fit_data(pydantic_core.from_json(encoded)))
    except ValueError:
        kept = encoded[: MAX_VALUE_BYTES - len(shortening.SHORTENED)]
        return kept.decode(errors="ignore") + shortening.SHORTENED


def _fit_data(data: object) -> object:
    from wakeline.content import shortening

    room = MAX_VALUE_BYTES  # in characters, which may take several bytes each
    while True:
        short = shortening.shorten(data, room)
        text = shortening.encode(short)
        if (size := len(text.encode())) <= MAX_VALUE_BYTES:
            return short
        room = len(text) * MAX_VALUE_BYTES // size * 99 // 100


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _value(value: object) -> bytes:
    if isinstance(value, str):
        return _field(_F1, value.encode("utf-8", "backslashreplace"))
    if isinstance(value, bool):
        return b"\x10\x01" if value else b"\x10\x00"
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return b"\x18" + _varint(value % 2**64)
    if isinstance(value, float):
        return _DOUBLE(0x21, value)
    if isinstance(value, bytes):
        return _field(_F7, value)
    if isinstance(value, tuple | Sequence):
        return _field(_F5, b"".join([_field(_F1, _value(entry)) for entry in value]))
    if isinstance(value, Mapping):
        return _field(_F6, _pairs(_F1, value))
    return b"" if value is None else _value(str(value))


def _text(tag: bytes, text: str | None) -> bytes:
    if not text:
        return b""
    encoded = _utf8(str(text))
    return _field(tag, encoded if len(encoded) <= MAX_VALUE_BYTES else _utf8(str(_fit(str(text)))))


def _count(tag: bytes, number: int) -> bytes:
    return tag + _varint(number) if number else b""


def _field(tag: bytes, body: bytes) -> bytes:
    return _start(tag, len(body)) + body


def _varint(number: int) -> bytes:
    if number < 128:
        return _ONE_BYTE[number]
    if number < 16384:
        return bytes((number & 127 | 128, number >> 7))
    digits = []
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])
