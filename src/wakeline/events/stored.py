"""The events that a stored run or span stands for, as its own process's subscribers had them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from wakeline.events.event import Event
from wakeline.pricing.totals import gap_of_span
from wakeline.schema import attributes as names
from wakeline.schema import labels
from wakeline.schema.enums import Kind
from wakeline.schema.events import KINDS
from wakeline.schema.frozen import frozen
from wakeline.schema.record import moment
from wakeline.schema.rows import RunRow
from wakeline.store.approvals import ApprovalRow
from wakeline.store.spans import SpanRow

_NOTHING_YET = {
    "attempt": 1,
    "cost_is_partial": False,
    **dict.fromkeys(("seconds", "cost"), 0.0),
    **dict.fromkeys(("model_calls", "tool_calls", "input_tokens", "output_tokens"), 0),
}


def _event(kind: str, time_ns: int, fields: Mapping[str, Any], **whose: Any) -> Event:
    data = frozen({name: fields.get(name) for name in KINDS[kind].__annotations__})
    return Event(kind=kind, timestamp=moment(time_ns), data=data, **whose)


def of_run(row: RunRow, kind: str, time_ns: int) -> Event:
    fields = {
        **row._asdict(),
        "parent_run_id": row.parent_id,
        "cost_is_partial": row.unpriced_calls > 0,
    }
    if kind in ("run.started", "run.resumed"):
        fields |= {"status": "running", "reason": None}
    if kind == "run.started":
        fields |= _NOTHING_YET
    return _event(kind, time_ns, fields, **_whose(row))


def of_request(request: ApprovalRow, run: RunRow) -> Event:
    fields = {"approval_id": request.id, "tool": request.tool, "reason": request.reason}
    return _event("approval.requested", request.requested_ns, fields, **_whose(run))


def _whose(row: RunRow) -> dict[str, Any]:
    return {
        "run_id": row.id,
        "conversation_id": row.conversation_id,
        "agent": row.agent,
        "trace_id": row.trace_id,
        "span_id": row.span_id,
        "labels": labels.decode(row.labels),
    }


def of_earlier_attempt(row: RunRow, span: SpanRow, attempt: int) -> Event:
    """How an attempt ended, from its own span: the row has moved on since."""
    get: Callable[[str], Any] = span.attributes.get
    then = row._replace(
        attempt=attempt,
        status=get(names.RUN_STATUS),
        reason=get(names.REASON),
        trace_id=span.trace_id,
        span_id=span.span_id,
        seconds=(span.ended_ns - span.started_ns) / 1e9,
        model_calls=get(names.RUN_MODEL_CALLS),
        tool_calls=get(names.RUN_TOOL_CALLS),
        input_tokens=get(names.RUN_INPUT_TOKENS),
        output_tokens=get(names.RUN_OUTPUT_TOKENS),
        cost=get(names.RUN_COST),
    )
    return of_run(then, f"run.{then.status}", span.ended_ns)


def of_span(span: SpanRow, run: RunRow | None) -> Iterator[Event]:
    get = span.attributes.get
    whose = {
        "run_id": span.run_id,
        "conversation_id": get(names.CONVERSATION_ID),
        "agent": run.agent if run else None,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "labels": labels.of_span(span.attributes),
    }
    for name, time_ns, attributes in span.events:
        if (kind := name.removeprefix(names.EVENT_PREFIX)) != name and kind in KINDS:
            data = {key.removeprefix(names.EVENT_PREFIX): each for key, each in attributes.items()}
            yield _event(kind, time_ns, data, **whose)

    ending = span.status if span.status in ("completed", "failed") else "stopped"
    fields = {
        **span._asdict(),
        "seconds": (span.ended_ns - span.started_ns) / 1e9,
        "error_type": get(names.ERROR_TYPE),
    }
    if span.kind == Kind.MODEL:
        gap = gap_of_span(span.status, span.attributes, span.tokens, span.cost)
        fields |= {
            "model": get(names.RESPONSE_MODEL) or span.name,
            "provider": get(names.PROVIDER),
            "operation": get(names.OPERATION),
            "cost_is_partial": gap is not None,
            "first_chunk_seconds": get(names.TIME_TO_FIRST_CHUNK),
            "retries": get(names.RETRIES, 0),
        }
        yield _event(f"model.{ending}", span.ended_ns, fields, **whose)
    elif span.kind == Kind.TOOL:
        fields |= {
            "tool": span.name,
            "call_id": get(names.TOOL_CALL_ID),
            "error_expected": get(names.ERROR_EXPECTED, False),
            "replayed": get(names.TOOL_REPLAYED, False),
        }
        yield _event(f"tool.{ending}", span.ended_ns, fields, **whose)
    elif span.kind == Kind.PHASE:
        yield _event("step.ended", span.ended_ns, fields, **whose)
