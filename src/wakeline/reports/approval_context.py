"""What a person needs beside a request to decide on it: its run, and what led there."""

from typing import NamedTuple

from wakeline.reports import captions
from wakeline.reports.from_rows import run_record, span_record
from wakeline.schema.enums import Kind
from wakeline.schema.oversight import ApprovalRequest
from wakeline.schema.runs import RunRecord, SpanRecord
from wakeline.store import Tx, active, approvals, run_table, spans
from wakeline.store.approvals import ApprovalRow

MAX_STEPS = 8
MAX_MESSAGES = 6
MAX_RUNS = 500
MAX_TEXT = 2000


class Step(NamedTuple):
    span: SpanRecord
    details: list[captions.Segment]
    content: list[tuple[str, str]]


class Context(NamedTuple):
    request: ApprovalRequest
    run: RunRecord | None  # the outermost; None once it has been cleaned up
    asker: RunRecord | None
    steps: list[Step]  # the last before it asked, oldest first
    is_cut: bool
    messages: list[tuple[str, str]]  # how the last model call's conversation ended: role and text
    others: list[ApprovalRequest]  # of the same run


def request_of(approval_id: str) -> ApprovalRequest:
    with active.require().reading() as tx:
        return approvals.resolve(tx, approval_id).record()


def context_of(approval_id: str) -> Context:
    with active.require().reading() as tx:
        asked = approvals.resolve(tx, approval_id)
        rows = (run_table.get(tx, run_id) for run_id in (asked.run_id, asked.caller_id))
        run, asker = (run_record(row) if row else None for row in rows)
        before = _before(tx, asked)
        others = [row.record() for row in approvals.of_run(tx, asked.run_id) if row.id != asked.id]
    steps = [_step(span) for span in reversed(before[:MAX_STEPS])]
    last_call = next((span for span in before if span.kind is Kind.MODEL), None)
    said = [(role, text) for role, text in _content(last_call) if role != "system"]
    is_cut = len(before) > MAX_STEPS
    return Context(asked.record(), run, asker, steps, is_cut, said[-MAX_MESSAGES:], others)


def _before(tx: Tx, asked: ApprovalRow) -> list[SpanRecord]:
    """The newest first. The call that asks had not ended by then."""
    inside = [row.id for row in run_table.descendants(tx, asked.run_id)[:MAX_RUNS]]
    family = [asked.run_id, asked.caller_id, *inside]
    found = spans.last_calls(tx, family, asked.requested_ns, 5 * MAX_STEPS)
    return [span_record(row, 0) for row in found]


def _step(span: SpanRecord) -> Step:
    details = list(captions.of_span(span, None, latest=True))
    return Step(span, details, [] if span.kind is Kind.MODEL else _content(span))


def _content(span: SpanRecord | None) -> list[tuple[str, str]]:
    found = captions.content_of(span) if span else ()
    return [(label, captions.brief(text, MAX_TEXT)) for label, text in found if text]
