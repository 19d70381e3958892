"""Recognise a second report of a request that was already billed.

Nesting shows most duplicates. This is for instrumentors that work from callbacks, whose spans are
never current, or are made after the fact. Time and size alone are no evidence: two reports must
have the same response id, or else stand in the same run and trace.
"""

from collections import deque
from dataclasses import dataclass

from opentelemetry.trace import SpanContext

from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr
from wakeline.schema.rows import Tokens

KEPT = 1024


@dataclass(slots=True, eq=False, repr=False)
class Bill:
    """A request that has been counted, and what would tie a second report to it."""

    source: str
    span: SpanContext
    run_id: str | None
    root_id: str | None
    started_ns: int
    ended_ns: int
    tokens: Tokens | None
    model: str
    response_id: str | None
    repeats: dict[str, int] | None = None  # the span of each other source that has reported it


class Bills:
    def __init__(self, by_response: dict[str, Bill] | None = None) -> None:
        """Several may share `by_response`, the only evidence that reaches across traces."""
        self._latest: deque[Bill] = deque(maxlen=KEPT)
        self._sources: set[str] = set()
        self._by_response = {} if by_response is None else by_response

    def add(self, call: CallRecord) -> Bill | None:
        """Note a model call, or return the bill that another source already has for it."""
        run, response_id = call.run, call.attributes.get(attr.RESPONSE_ID)
        new = Bill(
            call.source,
            call.context,
            run.id if run else None,
            run.root.id if run else None,
            call.started_ns,
            call.ended_ns,
            call.tokens,
            call.name,
            response_id,
        )
        # wakeline's own calls saw the request go out.
        if call.source != attr.SCOPE and (first := self._first_report(new, call)):
            first.repeats = {**(first.repeats or {}), call.source: call.context.span_id}
            return first
        self._latest.append(new)
        self._sources.add(call.source)
        if response_id:
            known = self._by_response
            known[response_id] = new
            if len(known) > 2 * KEPT:
                for stale in list(known)[:KEPT]:
                    known.pop(stale, None)
        return None

    def cover(self, summary: CallRecord, ended_ns: int) -> bool:
        """Whether the usage on an agent's own span is that of calls that were billed already.

        If not, a provider hosts the agent, and that usage is all there is to bill.
        """
        if (run := summary.run) is None or summary.tokens is None or run.totals.model_calls:
            return True
        # Where the agent's span is never current, its calls stand beside it.
        trace_id, around = run.call.context.trace_id, {None, *(each.id for each in run.lineage)}
        beside = [
            bill.tokens.total
            for bill in self._latest.copy()
            if bill.tokens and bill.span.trace_id == trace_id and bill.run_id in around
            if summary.started_ns <= bill.started_ns and bill.ended_ns <= ended_ns
        ]
        return bool(beside) and sum(beside) == summary.tokens.total

    def _first_report(self, new: Bill, call: CallRecord) -> Bill | None:
        named = self._by_response.get(new.response_id or "")
        source, span_id = call.source, call.context.span_id
        others = self._latest.copy() if self._sources - {source} else ()
        for bill in (*([named] if named else ()), *reversed(others)):
            # A source reports each request once, so its second span is another request.
            is_free = (bill.repeats or {}).get(source, span_id) == span_id
            if is_free and bill.source != source and _are_one(bill, new):
                return bill
        return None


def _are_one(first: Bill, second: Bill) -> bool:
    if first.started_ns > second.ended_ns or second.started_ns > first.ended_ns:
        return False
    if first.response_id and second.response_id:
        # Some servers give the same id again.
        unrelated = first.root_id and second.root_id and first.root_id != second.root_id
        return first.response_id == second.response_id and not unrelated
    if (first.span.trace_id, first.run_id) != (second.span.trace_id, second.run_id):
        return False
    if first.tokens and second.tokens:
        return first.tokens[:2] == second.tokens[:2]
    # One name may have a provider before it, or a date after it.
    return first.model in second.model or second.model in first.model
