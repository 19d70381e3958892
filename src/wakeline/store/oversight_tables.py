"""SQL for checkpoints, escalations, commits and the signals that pause or abort a run."""

import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wakeline.schema.enums import ApprovalStatus
from wakeline.schema.rows import CheckpointRow
from wakeline.store.engine import Tx, in_parts, marks

if TYPE_CHECKING:
    from wakeline.schema.oversight import ApprovalRequest, Checkpoint, Commit, Escalation


def _of_runs(tx: Tx, select: str, run_ids: Collection[str]) -> Iterator[Sequence[Any]]:
    for some in in_parts(list(run_ids)):
        yield from tx.query(f"{select} WHERE run_id IN ({marks(len(some))})", some)


def put_checkpoint(tx: Tx, row: CheckpointRow) -> None:
    tx.execute(
        "INSERT INTO checkpoints (run_id, name, state, position, created_ns)"
        " VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id) DO UPDATE SET name = excluded.name,"
        " state = excluded.state, position = excluded.position, created_ns = excluded.created_ns",
        row,
    )


def checkpoints(tx: Tx, run_ids: Collection[str]) -> dict[str, CheckpointRow]:
    select = "SELECT run_id, name, state, position, created_ns FROM checkpoints"
    return {row[0]: CheckpointRow(*row) for row in _of_runs(tx, select, run_ids)}


def checkpoint_record(row: CheckpointRow | None) -> "Checkpoint | None":
    if row is None:
        return None
    from wakeline.schema.oversight import Checkpoint
    from wakeline.schema.record import moment

    state, created_at = json.loads(row.state), moment(row.created_ns)
    return Checkpoint(run_id=row.run_id, name=row.name, state=state, created_at=created_at)


def latest_checkpoint(tx: Tx, run_id: str) -> "Checkpoint | None":
    return checkpoint_record(checkpoints(tx, [run_id]).get(run_id))


def add_escalation(
    tx: Tx, run_id: str, agent: str, source: str, reason: str, created_ns: int
) -> None:
    tx.execute(
        "INSERT INTO escalations (id, run_id, agent, source, reason, created_ns)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (os.urandom(16).hex(), run_id, agent, source, reason, created_ns),
    )


def escalations(tx: Tx, run_ids: Sequence[str]) -> "list[Escalation]":
    from wakeline.schema.oversight import Escalation
    from wakeline.schema.record import moment
    from wakeline.store import approvals as stored_approvals

    select = "SELECT run_id, agent, source, reason, created_ns FROM escalations"
    rows = list(_of_runs(tx, select, run_ids))
    # A request expires with no process at hand to note it, so refusals are read off the requests.
    rows += [
        (row.caller_id, row.agent, "approval", row.refusal, row.decided_ns or row.expires_ns)
        for row in stored_approvals.asked_by(tx, run_ids)
        if row.status in (ApprovalStatus.DENIED, ApprovalStatus.EXPIRED)
    ]
    return [
        Escalation(run_id=run_id, agent=agent, source=source, reason=reason, created_at=moment(ns))
        for run_id, agent, source, reason, ns in sorted(rows, key=lambda row: row[4])
    ]


def approvals(tx: Tx, run_id: str) -> "list[ApprovalRequest]":
    """The requests that belong to the run, or were made by it."""
    from wakeline.store import approvals as stored_approvals

    return [row.record() for row in stored_approvals.of_run(tx, run_id)]


def add_commit(tx: Tx, run_id: str, agent: str, summary: str, automatic: bool) -> None:
    tx.execute(
        "INSERT INTO commits (run_id, agent, summary, automatic, created_ns)"
        " VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id) DO NOTHING",
        (run_id, agent, summary, int(automatic), time.time_ns()),
    )


def commits(
    tx: Tx, run_ids: Sequence[str] | None = None, agent: str | None = None
) -> "list[Commit]":
    """Newest first."""
    from wakeline.schema.oversight import Commit
    from wakeline.schema.record import moment

    select = "SELECT run_id, agent, summary, automatic, created_ns FROM commits"
    rows: list[Sequence[Any]]
    if run_ids is not None:
        rows = list(_of_runs(tx, select, run_ids))
    elif agent is not None:
        rows = list(tx.query(f"{select} WHERE agent = ?", (agent,)))
    else:
        rows = list(tx.query(select, ()))
    return [
        Commit(run_id=run_id, agent=by, summary=summary, automatic=auto, created_at=moment(ns))
        for run_id, by, summary, auto, ns in sorted(rows, key=lambda row: -row[4])
    ]


def put_signal(tx: Tx, run_id: str, action: str, reason: str | None) -> None:
    """An abort replaces a pause, and nothing replaces an abort."""
    tx.execute(
        "INSERT INTO signals (run_id, action, reason) VALUES (?, ?, ?) ON CONFLICT (run_id)"
        " DO UPDATE SET action = excluded.action, reason = excluded.reason"
        " WHERE signals.action <> 'abort'",
        (run_id, action, reason),
    )


def lift_pause(tx: Tx, run_id: str) -> bool:
    """The row stays, so that a lifted pause can be told from one that the store has lost."""
    lift = "UPDATE signals SET action = 'resume' WHERE run_id = ? AND action = 'pause'"
    return tx.execute(lift, (run_id,)) > 0


def restore_signal(tx: Tx, run_id: str, action: str, reason: str | None) -> None:
    insert = "INSERT INTO signals (run_id, action, reason) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(insert, (run_id, action, reason))


def resumed(tx: Tx, run_ids: Collection[str]) -> set[str]:
    rows = _of_runs(tx, "SELECT run_id, action FROM signals", run_ids)
    return {run_id for run_id, action in rows if action == "resume"}


def signals(tx: Tx, run_ids: Collection[str]) -> dict[str, tuple[str, str | None]]:
    rows = _of_runs(tx, "SELECT run_id, action, reason FROM signals", run_ids)
    return {run_id: (action, reason) for run_id, action, reason in rows if action != "resume"}
