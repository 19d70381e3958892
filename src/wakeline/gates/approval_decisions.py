"""Deciding on approval requests, from any process."""

import time
from collections import deque
from typing import TYPE_CHECKING

from wakeline.pipeline import observers, publish
from wakeline.pipeline.records import CallRecord, live
from wakeline.schema.enums import ApprovalStatus
from wakeline.schema.errors import InvalidTransition
from wakeline.store import Tx, active, approvals
from wakeline.store import run_table as stored_runs
from wakeline.store.approvals import ApprovalRow

if TYPE_CHECKING:
    from wakeline.schema.oversight import ApprovalRequest

# Decisions that this process's subscribers have heard of, and that no gate has acted on yet.
_told: deque[str] = deque(maxlen=1000)


def approve(
    approval_id: str, *, by: str | None = None, note: str | None = None
) -> "ApprovalRequest":
    """Let the call go ahead, once. The first decision on a request stands."""
    return _decide(approval_id, True, by, note)


def deny(approval_id: str, *, by: str | None = None, note: str | None = None) -> "ApprovalRequest":
    """Make the call raise `ApprovalDenied`. The first decision on a request stands."""
    return _decide(approval_id, False, by, note)


def _decide(
    approval_id: str, approved: bool, by: str | None, note: str | None
) -> "ApprovalRequest":
    with active.require().transaction(create=False) as tx:
        row = record(tx, approval_id, approved, by, note, counted=bool(observers.occurrences))
        run = live.get(row.caller_id)
        _told.append(row.id)
    _publish(run.call if run else None, row, on_span=False)
    return row.record()


def record(
    tx: Tx,
    approval_id: str,
    approved: bool,
    by: str | None,
    note: str | None,
    *,
    counted: bool = False,
) -> ApprovalRow:
    stored_runs.lock(tx, approvals.resolve(tx, approval_id).run_id)
    row = approvals.resolve(tx, approval_id)  # again, now that nobody else can change it
    if row.status is not ApprovalStatus.PENDING:
        who = f" by {row.decided_by}" if row.decided_by else ""
        raise InvalidTransition(f"approval {row.id} is already {row.status}{who}")
    row = decided(row, approved, by, note)._replace(counted=int(counted))
    approvals.add_decision(tx, row)
    return row


def decided(row: ApprovalRow, approved: bool, by: str | None, note: str | None) -> ApprovalRow:
    return row._replace(
        approved=int(approved),
        decided_by=by and str(by),
        note=note and str(note),
        decided_ns=time.time_ns(),
    )


def publish_at_gate(execution: CallRecord, row: ApprovalRow) -> None:
    """Put a decision on the run's span, and tell whoever the deciding process could not."""
    _publish(execution, row, on_bus=row.id not in _told, in_metrics=not row.counted)


def _publish(execution: CallRecord | None, row: ApprovalRow, **where: bool) -> None:
    origin = {} if execution else publish.origin(row.caller_id, row.agent, row.labels)
    until = row.decided_ns or (row.requested_ns if row.waived else row.expires_ns)
    data = {
        "approval_id": row.id,
        "tool": row.tool,
        "status": row.status.value,
        "by": row.decided_by,
        "waited_seconds": (until - row.requested_ns) / 1e9,
    }
    publish.occurred(execution, "approval.decided", data | origin, **where)
    if not row.granted:
        escalation = {"source": "approval", "reason": row.refusal}
        publish.occurred(execution, "escalation.raised", escalation | origin, **where)
