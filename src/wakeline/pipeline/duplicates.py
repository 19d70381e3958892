"""The latest billed requests, by which a second report of one of them is recognised.

Nesting shows most duplicates. This is for instrumentors that work from callbacks, whose spans are
never current, or are made after the fact.
"""

from collections import deque
from typing import NamedTuple

from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr
from wakeline.schema.rows import Tokens

KEPT = 1024


class Bill(NamedTuple):
    started_ns: int
    ended_ns: int
    tokens: Tokens | None
    model: str
    response_id: str | None
    sources: list[str]  # the instrumentation scopes that have reported it


_latest: deque[Bill] = deque(maxlen=KEPT)


def add(call: CallRecord, source: str) -> None:
    _latest.append(_bill(call, source))


def is_duplicate(call: CallRecord, source: str) -> bool:
    """Whether another source has billed this request. Each may report a bill once."""
    new = _bill(call, source)
    for bill in reversed(_latest.copy()):
        if source not in bill.sources and _overlap(bill, call) and _alike(bill, new):
            bill.sources.append(source)
            return True
    return False


def any_during(call: CallRecord, until_ns: int) -> bool:
    return any(call.started_ns <= bill.started_ns <= until_ns for bill in _latest.copy())


def _bill(call: CallRecord, source: str) -> Bill:
    response_id = call.attributes.get(attr.RESPONSE_ID)
    return Bill(call.started_ns, call.ended_ns, call.tokens, call.name, response_id, [source])


def _overlap(bill: Bill, call: CallRecord) -> bool:
    return bill.started_ns <= call.ended_ns and call.started_ns <= bill.ended_ns


def _alike(one: Bill, other: Bill) -> bool:
    if one.response_id and one.response_id == other.response_id:
        return True
    if one.tokens and other.tokens:
        return one.tokens[:2] == other.tokens[:2]
    # One name may have a provider before it, or a date after it.
    return one.model in other.model or other.model in one.model
