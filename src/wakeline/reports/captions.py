"""What the line of each span and each event says in a drawn trace."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, Kind, RunStatus
from wakeline.schema.formats import UNKNOWN, format_cost, format_duration, format_tokens, plural
from wakeline.schema.runs import RunRecord, SpanEventRecord, SpanRecord, Usage

Tone = Literal["", "faint", "strong", "good", "warning", "bad"]

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("completed", "approved", "waived"), "good"),
    **dict.fromkeys(("failed", "aborted", "denied", "high"), "bad"),
}
# Events that another line already tells of, on a span of this kind or on any
_IMPLIED = {
    "exception": None,
    "commit.attempted": None,
    "commit.auto": None,
    "change.imminent": Kind.TOOL,
    "handoff.started": Kind.HANDOFF,
    "handoff.completed": Kind.HANDOFF,
    "guardrail.triggered": Kind.GUARDRAIL,
}
_UNDO = {"yes": "reversible", "partial": "partly reversible", "no": "not reversible"}
_CONTENT = {
    names.SYSTEM_INSTRUCTIONS: "system",
    names.RUN_INPUT: "input",
    names.INPUT_MESSAGES: "input",
    names.TOOL_ARGUMENTS: "arguments",
    names.RETRIEVAL_QUERY: "query",
    names.RETRIEVAL_DOCUMENTS: "documents",
    names.OUTPUT_MESSAGES: "output",
    names.TOOL_RESULT: "result",
    names.RUN_OUTPUT: "output",
}
_ROLES = {
    names.SYSTEM_INSTRUCTIONS: "system",
    names.INPUT_MESSAGES: "user",
    names.OUTPUT_MESSAGES: "assistant",
}


class Segment(NamedTuple):
    text: str
    tone: Tone = ""


def verdict(word: str, reason: object = None) -> Segment:
    text = f"{word}: {reason}" if reason and reason != word else word
    return Segment(text, _TONES.get(word, "warning"))


def tokens(usage: Usage) -> str:
    text = f"{format_tokens(usage.input, usage.is_partial)} in"
    if usage.cache_read:
        text += f" ({format_tokens(usage.cache_read)} cached)"
    if usage.output is not None:
        text += f", {format_tokens(usage.output, usage.is_partial)} out"
    return text + (f" ({format_tokens(usage.reasoning)} reasoning)" if usage.reasoning else "")


def of_span(span: SpanRecord, run: RunRecord | None, *, latest: bool) -> Iterator[Segment]:
    """The details beside a span's time. `latest` is false for a run's earlier attempts."""
    found = span.attributes
    if span.kind in RUN_KINDS and run:
        if latest:
            yield verdict(run.status, run.reason)
        else:
            yield verdict(found.get(names.RUN_STATUS, span.status), found.get(names.REASON))
        return
    if span.status is not ExecutionStatus.COMPLETED:
        yield _failure(span)
    if span.kind is Kind.MODEL:
        yield from _of_model(span)
    elif names.RETRIEVAL_COUNT in found:
        yield Segment(plural(found[names.RETRIEVAL_COUNT], "document"))
    elif span.kind is Kind.GUARDRAIL:
        if found.get(names.GUARDRAIL_TRIGGERED):
            yield verdict("triggered", found.get(names.REASON))
        elif span.status is ExecutionStatus.COMPLETED:
            yield Segment("passed", "good")
    elif names.REASON in found:
        yield Segment(str(found[names.REASON]))
    if span.replayed:
        yield Segment("replayed, not run again", "warning")
    elif names.TOOL_RISK in found:
        yield Segment(str(found[names.TOOL_RISK]), "faint")


def error_message(span: SpanRecord) -> str:
    said = (event.data.get(names.EXCEPTION_MESSAGE) for event in span.events)
    return brief(span.attributes.get(names.EXCEPTION_MESSAGE) or next(filter(None, said), ""))


def _failure(span: SpanRecord) -> Segment:
    # A stopped call's message is in the gate's own event.
    message = error_message(span) if span.status is ExecutionStatus.FAILED else None
    piece = verdict(span.status, ": ".join(filter(None, (span.error_type, message))))
    expected = span.attributes.get(names.ERROR_EXPECTED)
    return Segment(f"{piece.text} (expected)", "warning") if expected else piece


def _of_model(span: SpanRecord) -> Iterator[Segment]:
    found = span.attributes
    if span.usage.total is not None:
        yield Segment(tokens(span.usage))
        cost = format_cost(span.cost, names.COST_LEAVES_OUT in found)
        yield Segment("unpriced", "warning") if span.cost is None else Segment(cost)
    elif names.USAGE_UNKNOWN in found:
        yield Segment("usage unknown", "warning")
    if isinstance(first := found.get(names.TIME_TO_FIRST_CHUNK), int | float):
        yield Segment(f"first chunk {format_duration(first)}", "faint")
    if (end := found.get(names.STREAM_END)) in ("closed", "abandoned"):
        yield Segment(f"stream {end} early", "warning")
    for reason in {"length", "max_tokens", "content_filter"}.intersection(
        found.get(names.FINISH_REASONS) or ()
    ):
        yield Segment(f"cut off: {reason}", "warning")


def is_implied(event: SpanEventRecord, span: SpanRecord) -> bool:
    return event.kind in _IMPLIED and _IMPLIED[event.kind] in (None, span.kind)


def of_event(event: SpanEventRecord) -> tuple[Segment, str]:
    """An event's label, and its details."""
    data = event.data
    match event.kind, data:
        case "model.retry", _:
            after = f"after {data['reason']}" if data.get("reason") else None
            return Segment("retry", "warning"), _join(_with("attempt", data), after)
        case "approval.requested", _:
            return Segment("approval asked", "warning"), _join(data.get("tool"), data.get("reason"))
        case "approval.decided", {"status": str(status)}:
            return verdict(status), _join(data.get("tool"), _with("by", data))
        case "budget.exceeded", {"limit": str(limit), "used": used, "allowed": allowed}:
            spent = f"{limit}: {budget_figure(limit, used)} of {budget_figure(limit, allowed)}"
            return Segment("budget exhausted", "bad"), spent
        case "escalation.raised", _:
            return Segment("escalated", "bad"), _join(data.get("reason"))
        case "checkpoint.saved", {"bytes": int(size)}:
            return Segment("checkpoint"), _join(data.get("name"), plural(size, "byte"))
        case "change.recorded", {"action": action}:
            return Segment(f"change {action}"), _join(
                data.get("target"), _UNDO.get(data.get("reversible", ""))
            )
        case "commit.done", _:
            return Segment("committed", "good"), ""
        case "run.signalled", {"signal": signal}:
            return Segment(f"asked to {signal}", "warning"), ""
    return Segment(event.kind), _join(*(_with(name, data) for name in data))


def budget_figure(limit: str, value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if limit == "cost":
        return format_cost(value)
    return format_duration(value) if limit == "seconds" else f"{round(value, 2):,.10g}"


def footnotes(spans: list[SpanRecord], run: RunRecord | None) -> Iterator[str]:
    """Why a figure is missing, and what would supply it."""
    hints = (span.attributes.get(names.USAGE_UNKNOWN) for span in spans)
    for hint in dict.fromkeys(filter(None, hints)):
        yield f"Usage unknown: {hint}"
    left_out = (span.attributes.get(names.COST_LEAVES_OUT) for span in spans)
    for what in dict.fromkeys(filter(None, left_out)):
        yield f"The cost is partial: no rate is known for {what}."
    unpriced = (s.name for s in spans if s.cost is None and s.usage.total is not None)
    if models := ", ".join(dict.fromkeys(unpriced)):
        yield f"No price is known for {models}. Give one with instrument(prices=...)."
    if run:
        drawn = sum(span.kind in RUN_KINDS and span.run_id == run.id for span in spans)
        if 0 < drawn < run.attempts:
            earlier = plural(run.attempts - drawn, "earlier attempt")
            yield f"The totals include {earlier}, not drawn here."
        if run.status is RunStatus.RUNNING:
            yield "Still running: a call appears here once it has ended."


def content_of(span: SpanRecord) -> Iterator[tuple[str, str]]:
    """What was captured, as labels and text. Each message of a conversation has its own."""
    for name, label in _CONTENT.items():
        if (recorded := span.attributes.get(name)) is None:
            continue
        with suppress(TypeError, ValueError):
            recorded = json.loads(recorded)
        match recorded:
            case [{"role": _, "parts": list()}, *_] if span.kind is Kind.MODEL:
                yield from ((str(m.get("role")), _parts(m.get("parts"))) for m in recorded)
            case _:
                yield label, _parts(recorded) if label == "system" else as_text(recorded)


def messages_of(span: SpanRecord) -> Iterator[tuple[str, str, list[str]]]:
    """Each message of a model call: the attribute that holds it, its role and its parts."""
    return ((name, role, _texts(parts)) for name, role, parts in recorded_messages(span))


def recorded_messages(span: SpanRecord) -> Iterator[tuple[str, str, Any]]:
    """The same, with the parts as they were stored."""
    for name, role in _ROLES.items():
        if (recorded := span.attributes.get(name)) is None:
            continue
        with suppress(TypeError, ValueError):
            recorded = json.loads(recorded)
        match recorded:
            case [{"role": _, "parts": list()}, *_]:
                yield from ((name, str(m.get("role")), m.get("parts")) for m in recorded)
            case _:
                yield name, role, recorded


def holds_content(name: str) -> bool:
    return name in _CONTENT


def _parts(parts: Any) -> str:
    return "\n".join(_texts(parts))


def _texts(parts: Any) -> list[str]:
    def said(part: Any) -> str:
        match part:
            case {"type": "text", "content": text} | {"response": text}:
                return as_text(text)
            case {"type": "tool_call", "name": name}:
                return f"{name}({as_text(part.get('arguments', ''))})"
        return as_text(part)

    return [*map(said, parts)] if isinstance(parts, list) else [as_text(parts)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def brief(value: Any, most: int = 200) -> str:
    text = as_text(value)
    return text if len(text) <= most else text[: most - 1] + "…"


def _with(name: str, data: dict[str, Any]) -> str | None:
    return None if data.get(name) is None else f"{name} {data[name]}"


def _join(*details: object) -> str:
    return ", ".join(str(detail) for detail in details if detail)
