"""wakeline's copies of spans, without content, or with it masked where the user asked for it.

The copies go to the store and to wakeline's exporters. The host's still get the originals.

Instrumentors put prompts under names of their own, and add new ones. So on a span about AI, any
text counts as content unless it is listed here. On the host's other spans it is the reverse.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, SpanContext, Status, StatusCode

from wakeline._runtime.settings import settings
from wakeline.content import rendering
from wakeline.otlp.span_rows import as_dict
from wakeline.pipeline import conventions, span_attributes
from wakeline.pipeline.conventions import USAGE_PREFIXES
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.pipeline.traits import known
from wakeline.schema import attributes as attr
from wakeline.schema.enums import ExecutionStatus

_FIELDS = {
    *("name", "context", "parent", "resource", "kind", "instrumentation_scope"),
    *("attributes", "events", "links", "status", "start_time", "end_time"),
}
_CONTENT = (*attr.CONTENT, "exception.stacktrace", "input.value", "output.value")
_LABELS = frozenset(
    {
        *(attr.OPERATION, attr.PROVIDER, attr.CONVERSATION_ID, attr.OUTPUT_TYPE),
        *(attr.AGENT_NAME, attr.WORKFLOW_NAME, attr.HANDOFF_TARGET),
        *(attr.TOOL_NAME, attr.TOOL_TYPE, attr.TOOL_CALL_ID),
        *(attr.REQUEST_MODEL, attr.REASONING_LEVEL, attr.PREVIOUS_RESPONSE_ID),
        *(attr.RESPONSE_ID, attr.RESPONSE_MODEL, attr.FINISH_REASONS),
        *(attr.ERROR_TYPE, attr.EXCEPTION_TYPE, attr.SERVER_ADDRESS, attr.USER_ID),
        *("gen_ai.agent.id", "gen_ai.agent.version", "gen_ai.data_source.id"),
        *("gen_ai.prompt.name", "gen_ai.prompt.version", attr.OPENINFERENCE_KIND, "session.id"),
        *("jsonrpc.request.id", "rpc.response.status_code", "http.request.method", "http.route"),
    }
)


def is_ours(span: ReadableSpan) -> bool:
    source = span.instrumentation_scope
    return source is not None and source.name == attr.SCOPE


def _is_about_ai(span: ReadableSpan) -> bool:
    source = span.instrumentation_scope
    if source and source.name.startswith(known.all.ai_scopes):
        return True
    names = (*(span.attributes or ()), *(event.name for event in span.events))
    return any(name.startswith(known.all.ai_attributes) for name in names)


def _reports_on_ai(given: Mapping[str, Any], events: Iterable[Event]) -> bool:
    """Whether there is usage or text of a model call among them, beyond names and ids."""
    return any(each.name.startswith(known.all.ai_attributes) for each in events) or any(
        name.startswith(USAGE_PREFIXES)
        or (name.startswith(known.all.ai_attributes) and _is_content(name, value, about_ai=True))
        for name, value in given.items()
    )


def call_copy(
    span: ReadableSpan,
    parent: SpanContext | None,
    call: CallRecord,
    told: Sequence[Event],
    keeps_content: bool,
) -> ReadableSpan:
    """Someone's span in wakeline's form, with the call's attributes and the events in `told`."""
    name, opening = span_attributes.opening(call)
    screen = _Screen(not is_ours(span), keeps_content)
    theirs = screen.attributes(span.attributes)
    theirs.pop(attr.ERROR_TYPE, None)
    failed = call.status is ExecutionStatus.FAILED
    kept = [each for each in span.events if each.name != "exception" or (failed and not told)]
    return copy_of(
        span,
        parent=parent,
        name=name,
        attributes=theirs | opening | call.attributes,
        events=[*screen.events(kept), *told],
        links=screen.links(span.links),
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=call.started_ns,
        end_time=call.ended_ns,
    )


def plain_copy(
    span: ReadableSpan, parent: SpanContext | None, run: LiveRun | None, keeps_content: bool
) -> ReadableSpan:
    """A span that stands for no call: the host's own, or a second view of a call."""
    screen = _Screen(_is_about_ai(span), keeps_content)
    attributes = as_no_call(screen.attributes(span.attributes))
    code = span.status.status_code
    if run:
        attributes.setdefault(attr.RUN_ID, run.id)
        if screen.about_ai and run.stops and code is StatusCode.ERROR:
            code, attributes[attr.STATUS] = StatusCode.UNSET, ExecutionStatus.STOPPED.value
            attributes.pop(attr.ERROR_TYPE, None)
    return copy_of(
        span,
        parent=parent,
        attributes=attributes,
        events=screen.events(span.events),
        links=screen.links(span.links),
        status=Status(code),  # its text is an exception's message
    )


def own_copy(
    span: ReadableSpan, own: dict[str, Any], told: Sequence[Event], failed: bool, ended_ns: int
) -> ReadableSpan:
    """An ended span of wakeline's, which wrote `own` and `told` on it. Others may have added more.

    Some instrumentors put a prompt and its usage on whichever span is current.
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
    screen = _Screen(_reports_on_ai(theirs, added), settings.content_on_spans)
    code = StatusCode.UNSET if screen.about_ai else status.status_code
    events += screen.events(added)
    if screen.about_ai:  # they describe another call
        theirs = {name: value for name, value in theirs.items() if not name.startswith("gen_ai.")}
    kept = screen.attributes(theirs) | own
    attributes = BoundedAttributes(None, kept, max_value_len=settings.max_attribute_length)
    attributes.dropped = span.dropped_attributes
    return copy_of(
        span,
        attributes=attributes,
        events=sorted(events, key=lambda each: each.timestamp),
        status=Status(StatusCode.ERROR if failed else code),
        end_time=ended_ns,
    )


def without_content(copy: ReadableSpan) -> ReadableSpan:
    """One of the copies above, for a reader that wants none."""

    def stripped(given: Mapping[str, Any] | None) -> dict[str, Any]:
        listed = (*attr.CONTENT, attr.OTHER_CONTENT, *(given or {}).get(attr.OTHER_CONTENT, ()))
        return {name: value for name, value in (given or {}).items() if name not in listed}

    events = [Event(each.name, stripped(each.attributes), each.timestamp) for each in copy.events]
    links = [Link(each.context, stripped(each.attributes)) for each in copy.links]
    return copy_of(copy, attributes=stripped(copy.attributes), events=events, links=links)


def as_no_call(attributes: dict[str, Any]) -> dict[str, Any]:
    """Or a backend would count the span as a call."""
    if conventions.kind_of(attributes):
        for name in (attr.OPERATION, attr.KIND, attr.REPORTED_BY):
            attributes.pop(name, None)
        attributes[attr.OPENINFERENCE_KIND] = "CHAIN"
    return attributes


def copy_of(span: ReadableSpan, **changed: Any) -> ReadableSpan:
    return ReadableSpan(
        **{name: getattr(span, name) for name in _FIELDS - changed.keys()}, **changed
    )


class _Screen(NamedTuple):
    about_ai: bool
    keeps_content: bool

    def attributes(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Usage is left out too: only a billable call may put it back."""
        kept: dict[str, Any] = {}
        for name, value in (given or {}).items():
            if name.startswith(USAGE_PREFIXES):
                continue
            if not _is_content(name, value, self.about_ai):
                kept[name] = value
            elif self.keeps_content:
                kept[name] = masked(value)
                if name not in attr.CONTENT:  # so that `cleanup` can find it
                    kept[attr.OTHER_CONTENT] = (*kept.get(attr.OTHER_CONTENT, ()), name)
        return kept

    def events(self, given: Iterable[Event]) -> list[Event]:
        keeps_all = self.keeps_content or not self.about_ai
        return [
            Event(each.name, self.attributes(each.attributes), each.timestamp)
            for each in given
            if keeps_all or each.name == "exception" or each.name.startswith(attr.EVENT_PREFIX)
        ]

    def links(self, given: Iterable[Link]) -> list[Link]:
        return [Link(each.context, self.attributes(each.attributes)) for each in given]


def _is_content(name: str, value: object, about_ai: bool) -> bool:
    if name.startswith(_CONTENT) or name.startswith(known.all.content_attributes):
        return True
    if not about_ai or isinstance(value, int | float):
        return False
    is_label = name in _LABELS or name in known.all.label_attributes
    return not (is_label or name.startswith(attr.EVENT_PREFIX))


def masked(value: object) -> str:
    if not isinstance(value, str):
        return rendering.render(value)
    if value.startswith(("{", "[")):
        # As data, so that secret keys are found, and what is cut to size still parses.
        try:
            return rendering.render(json.loads(value))
        except (ValueError, RecursionError):
            pass
    return rendering.render_text(value)
