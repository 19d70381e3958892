"""Turn a finished span into its row in the store."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import Link, StatusCode

from wakeline.otlp.plain_spans import EndedSpan, PlainSpan
from wakeline.schema import attributes as names
from wakeline.store.engine import Row, to_json

_NO_TOKENS = (None,) * len(names.TOKENS)


def jsonable(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return dict(value) if isinstance(value, Mapping) else str(value)


_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=jsonable).encode


def as_dict(attributes: Any) -> dict[str, Any]:
    """The SDK's mappings copy themselves ten times faster than `dict()` can read them."""
    try:
        return attributes.copy()  # type: ignore[no-any-return]
    except AttributeError:
        return dict(attributes or {})


def characters_in(holder: Any) -> int:
    """The length of the texts among a span's or an event's attributes."""
    return sum([len(value) for value in as_dict(holder.attributes).values() if type(value) is str])


def span_row(
    span: EndedSpan, attributes: dict[str, Any], service: str | None, digests: str | None = None
) -> Row:
    """The values that `store.spans.insert` takes."""
    get, parent = attributes.get, span.parent
    trace_id, span_id = span.context[:2]
    kind, run_id, cost = get(names.KIND), get(names.RUN_ID), get(names.COST)
    failed, message, events, links = False, None, None, None
    if type(span) is not PlainSpan:
        failed, message = span.status.status_code is StatusCode.ERROR, span.status.description
        if span.events:
            events = _json([(e.name, e.timestamp, as_dict(e.attributes)) for e in span.events])
        if span.links:
            links = _json(list(map(_link, span.links)))
    tokens = tuple(map(get, names.TOKENS))
    if tokens != _NO_TOKENS:
        tokens = tuple([n if type(n) is int and 0 <= n < 2**63 else None for n in tokens])
    return (
        trace_id.to_bytes(16).hex(),
        span_id.to_bytes(8).hex(),
        parent.span_id.to_bytes(8).hex() if parent else None,
        None if run_id is None else str(run_id),
        None if kind is None else str(kind),
        str(get(names.NAME_BY_KIND.get(kind or "", "")) or span.name),
        span.name,
        str(get(names.STATUS) or ("failed" if failed else "completed")),
        span.start_time,
        span.end_time,
        *tokens,
        cost if type(cost) in (float, int) and 0 <= (cost or 0) < 2**63 else None,
        service,
        message,
        digests,
        to_json(attributes) if type(span) is PlainSpan else _json(attributes),
        events,
        links,
    )


def _link(link: Link) -> Row:
    return f"{link.context.trace_id:032x}", f"{link.context.span_id:016x}", as_dict(link.attributes)
