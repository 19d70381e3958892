"""What to believe of a span that came over the network, where anyone may write wakeline's names."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link
from typing_extensions import get_type_hints

from wakeline.pipeline import conventions, screening, span_reader
from wakeline.pipeline.conventions import Attributes
from wakeline.schema import attributes as attr
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, Kind, Word
from wakeline.schema.events import KINDS
from wakeline.store import Tx, run_table

# What reads these from the store counts on their types. All other names of ours are text.
_TYPES: dict[str, type] = {
    **dict.fromkeys((attr.ERROR_EXPECTED, attr.GUARDRAIL_TRIGGERED, attr.TOOL_REPLAYED), bool),
    **dict.fromkeys((attr.RETRIES, attr.RETRIEVAL_COUNT), int),
    **dict.fromkeys((attr.COST, attr.TIME_TO_FIRST_CHUNK), float),
    **dict.fromkeys((attr.OTHER_CONTENT, attr.RUN_MISSED_GATES, attr.FINISH_REASONS), tuple),
    **dict.fromkeys((*attr.NAME_BY_KIND.values(), attr.RESPONSE_MODEL, attr.PROVIDER), str),
    **dict.fromkeys((attr.OPERATION, attr.ERROR_TYPE, attr.TOOL_CALL_ID), str),
    **dict.fromkeys((attr.USER_ID, attr.CONVERSATION_ID), str),
}
# These are worked out here, or refer to the sender's own store.
_LEFT_OUT = {
    *(attr.RUN_INPUT_TOKENS, attr.RUN_OUTPUT_TOKENS, attr.RUN_COST, attr.RUN_COST_IS_PARTIAL),
    *(attr.RUN_MODEL_CALLS, attr.RUN_TOOL_CALLS, attr.RISK_SCORE, attr.RISK_LEVEL),
    *(attr.TRUST_SCORE, attr.RUN_ID, attr.RUN_PARENT_ID, attr.APPROVAL_ID, attr.LEDGER_HEAD),
}
_WORDS: dict[str, type[Word]] = {attr.KIND: Kind, attr.STATUS: ExecutionStatus}


def believed(tx: Tx, sent: list[ReadableSpan]) -> Iterator[ReadableSpan]:
    """Copies of those that name no run of a process. A span's place says which run it is in."""
    claims = [conventions.text(span.attributes or {}, attr.RUN_ID) for span in sent]
    claimed = run_table.with_ids(tx, list(set(filter(None, claims))))
    owned, kept = {row.id for row in claimed if row.revision >= 0}, set()
    for span, run_id in zip(sent, claims, strict=True):
        if run_id in owned:
            continue
        attributes = _checked(span.attributes or {})
        # An id that a person chose may be one that a process is about to use.
        is_random = re.fullmatch("[0-9a-f]{32}", run_id or "")
        if attributes.get(attr.KIND) in RUN_KINDS and is_random and run_id not in kept:
            attributes[attr.RUN_ID] = run_id
            kept.add(run_id)
        links = [Link(each.context, _typed(each.attributes, _TYPES)) for each in span.links]
        events = list(map(_event, span.events))
        yield screening.copy_of(span, attributes=attributes, events=events, links=links)


def _checked(given: Attributes) -> dict[str, Any]:
    kept = {name: value for name, value in _typed(given, _TYPES).items() if name not in _LEFT_OUT}
    for name, words in _WORDS.items():
        kept.pop(name, None)
        if word := span_reader.word_of(words, given, name):
            kept[name] = word.value
    return kept


def _event(given: Event) -> Event:
    attributes, kind = given.attributes or {}, given.name.removeprefix(attr.EVENT_PREFIX)
    types = _fields_of(kind) if kind in KINDS else _TYPES
    return Event(given.name, _typed(attributes, types), given.timestamp)


@cache
def _fields_of(kind: str) -> dict[str, type]:
    hints = get_type_hints(KINDS[kind]).items()
    types = {name: (*get_args(hint), hint)[0] for name, hint in hints}
    # A reader takes a field with or without its prefix.
    return _TYPES | types | {attr.EVENT_PREFIX + name: each for name, each in types.items()}


def _typed(given: Attributes | None, types: Mapping[str, type]) -> dict[str, Any]:
    kept = {}
    for name, value in (given or {}).items():
        if name in types or name.startswith(attr.EVENT_PREFIX):
            value = _as(types.get(name, str), value)
        if value is not None:
            kept[name] = value
    return kept


def _as(wanted: type, value: object) -> object:
    """None if it is something else."""
    match value:
        case bool() | int() | float() if wanted is str:
            return str(value)
        case int() | float() if wanted is float:  # JavaScript sends 2.0 as 2
            return float(value) if math.isfinite(value) and value >= 0 else None
        case str() if wanted is tuple:
            return (value,)
        case tuple() if not all(isinstance(each, str) for each in value):
            return None
    return value if type(value) is wanted else None
