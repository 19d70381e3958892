"""A span that has no events, links or status, in the form that is cheapest to make and to read."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status


@dataclass(slots=True, eq=False, repr=False)
class PlainSpan:
    """It reads as a `ReadableSpan` does. Code outside wakeline gets the real thing."""

    name: str
    context: SpanContext
    parent: SpanContext | None
    kind: SpanKind
    attributes: dict[str, Any]
    resource: Resource
    instrumentation_scope: InstrumentationScope
    start_time: int
    end_time: int | None = None

    status: ClassVar = Status()
    events: ClassVar[tuple[()]] = ()
    links: ClassVar[tuple[()]] = ()
    dropped_attributes: ClassVar = 0
    dropped_events: ClassVar = 0
    dropped_links: ClassVar = 0

    def fields(self) -> dict[str, Any]:
        """All but its times, as the SDK's spans take them."""
        return {name: getattr(self, name) for name in self.__slots__ if not name.endswith("_time")}


EndedSpan: TypeAlias = ReadableSpan | PlainSpan


def readable(span: EndedSpan) -> ReadableSpan:
    if isinstance(span, ReadableSpan):
        return span
    return ReadableSpan(**span.fields(), start_time=span.start_time, end_time=span.end_time)
