"""Copy a span that someone else made into the form that wakeline stores and exports."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Status

from wakeline.runs import content
from wakeline.runs.execution import Execution
from wakeline.runs.settings import settings
from wakeline.schema import attributes as attr

_CONTENT = attr.CONTENT | {"exception.stacktrace"}


def normalised(span: ReadableSpan, execution: Execution | None) -> ReadableSpan:
    """The host's own exporters still see the original."""
    attributes = _private(span.attributes)
    if execution and execution.run:
        attributes.setdefault(attr.RUN_ID, execution.run.id)
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=attributes,
        events=[
            Event(each.name, _private(each.attributes), each.timestamp) for each in span.events
        ],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code),  # its text is an exception's message
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _private(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    kept = {}
    for name, value in (attributes or {}).items():
        if name not in _CONTENT:
            kept[name] = value
        elif settings.content_on_spans:
            kept[name] = content.render_text(str(value))
    return kept
