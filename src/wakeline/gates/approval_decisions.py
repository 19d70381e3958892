"""Listing approval requests and deciding on them, from any process."""

import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wakeline.pipeline import observers, publish
from wakeline.pipeline.records import CallRecord, live
from wakeline.schema import labels as custom_labels
from wakeline.schema.enums import ApprovalStatus
from wakeline.schema.errors import ConfigurationError, InvalidTransition
from wakeline.store import Tx, active, approvals, deliveries
from wakeline.store import run_table as stored_runs
from wakeline.store.approvals import ApprovalRow

if TYPE_CHECKING:
    from wakeline.schema.oversight import ApprovalRequest

# Decisions that this process's subscribers have heard of, and that no gate has acted on yet.
_told: deque[str] = deque(maxlen=1000)


def list_approvals(
    *,
    status: ApprovalStatus | str | None = "pending",
    agent: str | None = None,
    labels: Mapping[str, object] | None = None,
    limit: int | None = 100,
) -> "list[ApprovalRequest]":
    """The requests that wait for a decision, oldest first.

    Args:
        status: Another `ApprovalStatus`, or None for any. Those come newest first.
        agent: The one that asked, or any around it in any process. Letter case is ignored.
        labels: Only the requests that have all of these.
        limit: The most to return. None gives all.
    """
    try:
        wanted = None if status is None else ApprovalStatus(status)
    except ValueError as error:
        raise ConfigurationError(f"status: {error}") from None
    if limit is not None and (type(limit) is not int or not 0 <= limit < 2**63):
        raise ConfigurationError(f"limit must be a whole number, 0 or more, not {limit!r}")
    if not isinstance(agent, str | None):
        raise ConfigurationError(f"agent must be an agent's name, not {agent!r}")
    having = custom_labels.checked({} if labels is None else labels)
    with active.require().reading() as tx:
        return [row.record() for row in approvals.select(tx, wanted, agent, having, limit)]


def count_pending() -> int:
    with active.require().reading() as tx:
        return approvals.count_pending(tx)


def approve(
    approval_id: str,
    *,
    by: str | None = None,
    note: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> "ApprovalRequest":
    """Let the call go ahead, once. The first decision on a request stands.

    A run that has stopped to wait must then be continued, with `context(run_id=)`.

    Args:
        approval_id: A request's id, or its start.
        by: Who decides.
        note: Kept with the decision.
        arguments: New values for some of the request's `correctable` arguments. One that the tool's
            types do not allow raises `ConfigurationError`, and the request stays pending.
    """
    return _decide(approval_id, True, by, note, arguments)


def deny(approval_id: str, *, by: str | None = None, note: str | None = None) -> "ApprovalRequest":
    """Make the call raise `ApprovalDenied`. The first decision on a request stands.

    `by` says who decides, and `note` why.
    """
    return _decide(approval_id, False, by, note)


def _decide(
    approval_id: str, approved: bool, by: str | None, note: str | None, arguments: object = None
) -> "ApprovalRequest":
    counted = bool(observers.occurrences)
    with active.require().transaction(create=False) as tx:
        row = record(tx, approval_id, approved, by, note, arguments, counted=counted)
        run = live.get(row.caller_id)
        _told.append(row.id)
    announce(run.call if run else None, row, on_span=False)
    return row.record()


def record(
    tx: Tx,
    approval_id: str,
    approved: bool,
    by: str | None,
    note: str | None,
    arguments: object,
    *,
    counted: bool = False,
) -> ApprovalRow:
    from wakeline.gates import webhooks

    stored_runs.lock(tx, approvals.resolve(tx, approval_id).run_id)
    row = approvals.resolve(tx, approval_id)  # again, now that nobody else can change it
    if row.status is not ApprovalStatus.PENDING:
        who = f" by {row.decided_by}" if row.decided_by else ""
        raise InvalidTransition(
            f"approval {row.id} is already {row.status}{who}. "
            "The first decision stands; `wakeline approvals` lists those that wait"
        )
    row = decided(row, approved, by, note, arguments)._replace(counted=int(counted))
    approvals.add_decision(tx, row)
    deliveries.decided(tx, row.run_id, row.id)
    webhooks.queue_for(tx, row)
    return row


def decided(
    row: ApprovalRow, approved: bool, by: str | None, note: str | None, arguments: object
) -> ApprovalRow:
    from wakeline.gates import corrections

    return row._replace(
        corrections=corrections.checked(arguments, row.tool, row.arguments, row.parameters),
        approved=int(approved),
        decided_by=by and str(by),
        note=note and str(note),
        decided_ns=time.time_ns(),
    )


def publish_at_gate(execution: CallRecord, row: ApprovalRow, *, announced: bool) -> None:
    """Put an outcome on the run's span, and tell whoever has yet to hear of it."""
    told, counted = announced or row.id in _told, announced or row.counted
    announce(execution, row, on_bus=not told, in_metrics=not counted)


def announce(execution: CallRecord | None, row: ApprovalRow, **where: bool) -> None:
    origin = {} if execution else publish.origin(row.caller_id, row.agent, row.labels)
    publish.occurred(execution, "approval.decided", row.outcome | origin, **where)
    if not row.granted:
        escalation = {"source": "approval", "reason": row.refusal}
        publish.occurred(execution, "escalation.raised", escalation | origin, **where)
