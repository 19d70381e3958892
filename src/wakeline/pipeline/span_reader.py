"""Read an OpenTelemetry span into a `CallRecord`."""

from contextlib import suppress
from typing import Any, TypeVar

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from wakeline.content import digests
from wakeline.pipeline import conventions, screening
from wakeline.pipeline.conventions import Attributes, text
from wakeline.pipeline.records import MAX_NAME_LENGTH, CallRecord, Labels
from wakeline.pipeline.traits import Meaning, known
from wakeline.schema import attributes as attr
from wakeline.schema import labels as custom_labels
from wakeline.schema.enums import RUN_KINDS, ChangeRisk, ExecutionStatus, Kind, Word

W = TypeVar("W", bound=Word)

_TOOL_TEXTS = (
    (attr.TOOL_ARGUMENTS, "input.value", "ai.toolCall.args"),
    (attr.TOOL_RESULT, "output.value", "ai.toolCall.result"),
)


def record_of(span: ReadableSpan, key: bytes) -> CallRecord | None:
    """The ended span's call, if it says that it is one. `key` is for a tool's digests."""
    attributes = span.attributes or {}
    if kind := word_of(Kind, attributes, attr.KIND):
        name = text(attributes, attr.NAME_BY_KIND[kind]) or span.name
    elif kind := conventions.kind_of(attributes):
        name = conventions.name_of(kind, attributes, span.name)
    else:
        return None
    call = CallRecord(kind, name)
    call.context, call.source = span.context, source_of(span)
    call.started_ns = span.start_time or 0
    call.ended_ns = max(span.end_time or 0, call.started_ns)
    call.labels = labels_of(attributes)
    call.error_type = error_type_of(span)
    ending = ExecutionStatus.FAILED if call.error_type else ExecutionStatus.COMPLETED
    if meaning := meaning_of(span):
        call.error_type, ending = None, meaning.status
    call.status = word_of(ExecutionStatus, attributes, attr.STATUS) or ending
    call.error_expected = attributes.get(attr.ERROR_EXPECTED) is True
    call.reason = None if kind in RUN_KINDS else text(attributes, attr.REASON)
    if kind is Kind.MODEL:
        read_model(call, attributes)
    elif kind is Kind.TOOL:
        read_tool(call, attributes, key)
    elif kind is Kind.GUARDRAIL:
        objected = bool(call.error_type) or meaning is Meaning.GUARDRAIL
        call.triggered = objected or attributes.get(attr.GUARDRAIL_TRIGGERED) is True
    return call


def source_of(span: ReadableSpan) -> str:
    attributes = span.attributes or {}
    if attr.KIND in attributes:  # it has been through wakeline before
        return text(attributes, attr.REPORTED_BY) or attr.SCOPE
    return (span.instrumentation_scope and span.instrumentation_scope.name) or "unknown"


def labels_of(attributes: Attributes) -> Labels:
    found = (
        _label(attributes, attr.CONVERSATION_ID, "session.id"),
        _label(attributes, attr.USER_ID),
        _label(attributes, attr.RUN_CASE),
        _label(attributes, attr.RUN_VERSION),
        text(attributes, attr.RUN_PARENT_ID),
    )
    labels: list[Any] = [label and label[:MAX_NAME_LENGTH] for label in found]
    return Labels(*labels)._replace(custom=custom_labels.of_span(attributes))


def _label(attributes: Attributes, *names: str) -> str | None:
    """A number becomes text, as in `context`."""
    values = (attributes.get(name) for name in names)
    return next((str(v) for v in values if isinstance(v, str | int | float) and v != ""), None)


def inherited(own: Labels, outer: Labels) -> Labels:
    """`own`, with what it leaves out taken from `outer`."""
    labels = Labels._make(mine or theirs for mine, theirs in zip(own, outer, strict=True))
    return labels._replace(custom=custom_labels.merged(outer.custom, own.custom))


def error_type_of(span: ReadableSpan) -> str | None:
    if span.status.status_code is not StatusCode.ERROR:
        return None
    return next(iter(_error_names(span)), "").rpartition(".")[2][:MAX_NAME_LENGTH] or "_OTHER"


def meaning_of(span: ReadableSpan) -> Meaning | None:
    """The same as `error_meaning_of`, unless wakeline has judged the span before."""
    return None if attr.KIND in (span.attributes or {}) else error_meaning_of(span)


def error_meaning_of(span: ReadableSpan) -> Meaning | None:
    """What the span's error means, if it is a pause, a cancellation or other control flow."""
    if span.status.status_code is not StatusCode.ERROR or not (names := _error_names(span)):
        return None
    # Its event may name the package too, which tells a program's own class from a framework's.
    in_full = (name for name in names if name.endswith(f".{names[0]}"))
    return known.meaning_of(next(in_full, names[0]))


def _error_names(span: ReadableSpan) -> list[str]:
    told = [span.attributes or {}, *(event.attributes or {} for event in reversed(span.events))]
    return [name for each in told if (name := text(each, attr.ERROR_TYPE, attr.EXCEPTION_TYPE))]


def read_model(call: CallRecord, attributes: Attributes) -> None:
    call.name = conventions.name_of(Kind.MODEL, attributes, "")[:MAX_NAME_LENGTH]
    call.operation = conventions.operation_of(attributes)
    call.provider = conventions.provider_of(attributes)
    call.response_model = conventions.response_model_of(attributes)
    call.tokens = conventions.tokens_of(attributes)
    if isinstance(cost := attributes.get(attr.COST), float) and 0 <= cost < 2**53:
        call.cost = cost
        if left_out := text(attributes, attr.COST_LEAVES_OUT):
            call.left_out = {left_out: 0}
    if isinstance(seconds := attributes.get(attr.TIME_TO_FIRST_CHUNK), float):
        call.first_chunk_seconds = seconds
    if response_id := text(attributes, attr.RESPONSE_ID):
        call.attributes[attr.RESPONSE_ID] = response_id


def read_tool(call: CallRecord, attributes: Attributes, key: bytes) -> None:
    call.call_id = text(attributes, attr.TOOL_CALL_ID, "tool.id", "ai.toolCall.id")
    call.risk = word_of(ChangeRisk, attributes, attr.TOOL_RISK) or call.risk
    call.replayed |= attributes.get(attr.TOOL_REPLAYED) is True
    # Calls whose arguments are not known must not look like one call, repeated.
    unknown = f"{call.context.span_id:016x}"
    call.unknown_digest = digests.digest(unknown, key)
    call.arguments_digest, call.result_digest = (
        digests.digest(text(attributes, *names) or unknown, key) for names in _TOOL_TEXTS
    )


def tool_content(attributes: Attributes) -> dict[str, str]:
    """A tool's arguments and result, masked, under the conventions' names."""
    found = {names[0]: text(attributes, *names) for names in _TOOL_TEXTS}
    return {name: screening.masked(value) for name, value in found.items() if value is not None}


def word_of(words: type[W], attributes: Attributes, name: str) -> W | None:
    if word := text(attributes, name):
        with suppress(ValueError):
            return words(word)
    return None
