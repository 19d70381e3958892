"""What wakeline knows about a span that someone else made, and its own copy of that span.

The copy goes to wakeline's store and exporters. The host's exporters still get the original.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Span, SpanContext, Status, StatusCode

from wakeline._runtime.settings import settings
from wakeline.otlp.span_rows import as_dict
from wakeline.pipeline import conventions, screening
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr
from wakeline.schema.enums import ExecutionStatus

NOTE = "_wakeline_note"


@dataclass(slots=True)
class Note:
    """Kept on the span itself, so that it goes when the span does."""

    parent: SpanContext | None  # of the copy
    # Set while the span has yet to say what it is. Some say so only after they have started.
    read: Callable[[Span], None] | None = None
    on_end: Callable[[], None] | None = None
    claimed: bool = False  # a call makes the copy, or there is none
    skipped: bool = False  # what starts under it from now on hangs from its parent


def note_on(span: Span) -> Note:
    if (note := getattr(span, NOTE, None)) is None:
        note = Note(getattr(span, "parent", None))
        setattr(span, NOTE, note)
    return note


def claim(span: Span) -> None:
    note = note_on(span)
    note.claimed, note.read = True, None


def hide(span: Span) -> None:
    """Leave the span out, and close the gap in the tree."""
    claim(span)
    note_on(span).skipped = True


def looked_through(span: Span) -> Span:
    """What a new span should hang from, in place of `span`."""
    note: Note | None = getattr(span, NOTE, None)
    if note is None or not note.skipped:
        return span
    return trace.NonRecordingSpan(note.parent) if note.parent else trace.INVALID_SPAN


def copy_for(
    call: CallRecord, name: str, attributes: dict[str, Any], events: Sequence[Event]
) -> ReadableSpan:
    """An adopted span, as its call saw it. The span itself may have ended, or may go on."""
    span = cast(ReadableSpan, call.span)
    theirs = screening.attributes(span.attributes, about_ai=True)
    theirs.pop(attr.ERROR_TYPE, None)
    failed = call.status is ExecutionStatus.FAILED
    kept = [each for each in span.events if each.name != "exception" or (failed and not events)]
    return _copy(
        span,
        name=name,
        attributes=theirs | attributes,
        events=[*screening.events(kept, about_ai=True), *events],
        links=screening.links(span.links, about_ai=True),
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=call.started_ns,
        end_time=call.ended_ns,
    )


def plain_copy(span: ReadableSpan, enclosing: CallRecord | None) -> ReadableSpan:
    """A span that stands for no call: the host's own, or a second view of a call."""
    about_ai = screening.is_about_ai(span)
    attributes = screening.attributes(span.attributes, about_ai=about_ai)
    if conventions.kind_of(attributes):  # or a backend would count it as a call
        attributes.pop(attr.OPERATION, None)
        attributes[attr.OPENINFERENCE_KIND] = "CHAIN"
    code = span.status.status_code
    if enclosing and (run := enclosing.run):
        attributes.setdefault(attr.RUN_ID, run.id)
        if about_ai and run.stops and code is StatusCode.ERROR:
            code, attributes[attr.STATUS] = StatusCode.UNSET, ExecutionStatus.STOPPED.value
            attributes.pop(attr.ERROR_TYPE, None)
    return _copy(
        span,
        name=span.name,
        attributes=attributes,
        events=screening.events(span.events, about_ai=about_ai),
        links=screening.links(span.links, about_ai=about_ai),
        status=Status(code),  # its text is an exception's message
        start_time=span.start_time,
        end_time=span.end_time,
    )


def screened(
    span: ReadableSpan, own: dict[str, Any], told: Sequence[Event], failed: bool, ended_ns: int
) -> ReadableSpan:
    """An ended span of wakeline's, which wrote `own` and `told` on it. Others may have added more.

    Some instrumentors, such as LiteLLM's, put a prompt and its usage on whichever span is current.
    """
    written, status = as_dict(span.attributes), span.status
    theirs = {name: value for name, value in written.items() if name not in own}
    events, added = list(told), []
    for each in span.events:
        if each.name.startswith(attr.EVENT_PREFIX):
            events.append(each)
        elif not any(each.attributes == ours.attributes for ours in told):
            added.append(each)
    # They may also have ended it or called it a success, and a sampler can leave attributes out.
    overruled = span.end_time != ended_ns or (failed and status.is_ok) or len(written) < len(own)
    if not (theirs or added or overruled or status.description):
        return span
    about_ai = screening.reports_on_ai(theirs, added)
    code = StatusCode.UNSET if about_ai else status.status_code
    events += screening.events(added, about_ai=about_ai)
    if about_ai:  # they describe another call
        theirs = {name: value for name, value in theirs.items() if not name.startswith("gen_ai.")}
    kept = screening.attributes(theirs, about_ai=about_ai) | own
    attributes = BoundedAttributes(None, kept, max_value_len=settings.max_attribute_length)
    attributes.dropped = span.dropped_attributes
    return _copy(
        span,
        name=span.name,
        attributes=attributes,
        events=sorted(events, key=lambda each: each.timestamp),
        links=span.links,
        status=Status(StatusCode.ERROR if failed else code),
        start_time=span.start_time,
        end_time=ended_ns,
    )


def _copy(span: ReadableSpan, **changed: Any) -> ReadableSpan:
    return ReadableSpan(
        context=span.context,
        parent=note.parent if (note := getattr(span, NOTE, None)) else span.parent,
        resource=span.resource,
        kind=span.kind,
        instrumentation_scope=span.instrumentation_scope,
        **changed,
    )
