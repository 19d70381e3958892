"""Turn a finished span into its row in the store."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import Link, StatusCode

from wakeline.otlp.plain_spans import EndedSpan
from wakeline.schema import attributes as names
from wakeline.store.engine import Row

_TOKENS = (
    names.INPUT_TOKENS,
    names.OUTPUT_TOKENS,
    names.CACHE_READ_TOKENS,
    names.CACHE_WRITE_TOKENS,
    names.REASONING_TOKENS,
)
_NO_TOKENS = (None,) * len(_TOKENS)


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
    get, context, parent, status = attributes.get, span.context, span.parent, span.status
    kind, run_id, cost = get(names.KIND), get(names.RUN_ID), get(names.COST)
    failed = status.status_code is StatusCode.ERROR
    events, links = span.events, span.links
    tokens = tuple(map(get, _TOKENS))
    if tokens != _NO_TOKENS:
        tokens = tuple([n if type(n) is int and 0 <= n < 2**63 else None for n in tokens])
    return (
        context.trace_id.to_bytes(16).hex(),
        context.span_id.to_bytes(8).hex(),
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
        status.description,
        digests,
        _json(attributes),
        _json([(e.name, e.timestamp, as_dict(e.attributes)) for e in events]) if events else None,
        _json(list(map(_link, links))) if links else None,
    )


def _link(link: Link) -> Row:
    return f"{link.context.trace_id:032x}", f"{link.context.span_id:016x}", as_dict(link.attributes)
