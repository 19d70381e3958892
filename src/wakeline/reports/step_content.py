"""What was captured of one step, laid out to be read: a conversation, or labelled values."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from wakeline.reports import captions
from wakeline.schema import attributes as names
from wakeline.schema.enums import Kind
from wakeline.schema.runs import SpanRecord

ONE_LINE = 48


class Piece(NamedTuple):
    label: str
    text: str
    is_code: bool
    fields: "tuple[Piece, ...]" = ()
    """Of an object that holds only plain values, so that its texts read without escapes."""


class Turn(NamedTuple):
    role: str
    pieces: list[Piece]
    is_reply: bool


class StepContent(NamedTuple):
    turns: list[Turn]
    values: list[Piece]
    attributes: list[tuple[str, str]]
    """All but those that the turns and values show."""
    events: list[tuple[str, list[tuple[str, str]]]]
    first_chunk: float | None


def content_of(span: SpanRecord) -> StepContent:
    turns, values = [], []
    # Other people's agents put their conversation on their own span too.
    has_messages = (
        names.INPUT_MESSAGES in span.attributes and names.RUN_INPUT not in span.attributes
    )
    if span.kind is Kind.MODEL or has_messages:
        for name, role, parts in captions.recorded_messages(span):
            pieces = [*map(_part, parts if isinstance(parts, list) else [parts])]
            turns.append(Turn(role, pieces, name == names.OUTPUT_MESSAGES))
    else:
        values = [_piece(label, text) for label, text in captions.content_of(span)]
    rest = {n: value for n, value in span.attributes.items() if not captions.holds_content(n)}
    events = [(event.kind, _facts(event.data)) for event in span.events]
    first = span.attributes.get(names.TIME_TO_FIRST_CHUNK)
    return StepContent(
        turns, values, _facts(rest), events, first if isinstance(first, int | float) else None
    )


def _facts(values: dict[str, Any]) -> list[tuple[str, str]]:
    return [(name, captions.as_text(values[name])) for name in sorted(values)]


def _part(part: Any) -> Piece:
    match part:
        case {"type": "text", "content": text}:
            return _piece("", text)
        case {"type": "reasoning", "content": text}:
            return _piece("reasoning", text)
        case {"type": "tool_call", "name": name}:
            return _piece(f"calls {name}", part.get("arguments", ""))
        case {"response": response}:
            return _piece("", response)
    return _piece("", part)


def _piece(label: str, value: Any) -> Piece:
    """Long JSON is indented, unless reading it would change more than its spacing."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            if "".join(captions.as_text(parsed).split()) != "".join(value.split()):
                return Piece(label, value, True)
            value = parsed
    if isinstance(value, str):
        return Piece(label, value, False)
    if len(line := captions.as_text(value)) <= ONE_LINE:
        return Piece(label, line, True)
    if isinstance(value, dict) and not any(isinstance(v, dict | list) for v in value.values()):
        fields = (Piece(n, captions.as_text(v), not isinstance(v, str)) for n, v in value.items())
        return Piece(label, line, True, tuple(fields))
    return Piece(label, json.dumps(value, indent=2, ensure_ascii=False), True)
