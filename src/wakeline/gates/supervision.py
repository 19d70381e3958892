"""Pause, resume, abort and commit a run from any process, and let a run escalate to a person."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from wakeline.events import loops
from wakeline.gates import watcher
from wakeline.pipeline import publish
from wakeline.pipeline.records import Signal, live
from wakeline.pipeline.scope import enclosing_run
from wakeline.schema.enums import FINISHED, RunStatus
from wakeline.schema.errors import ConfigurationError, InvalidTransition, StoreError
from wakeline.schema.rows import RunRow
from wakeline.store import Tx, active, approvals
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

if TYPE_CHECKING:
    from wakeline.schema.oversight import Commit

# Writes the request, and returns the runs that it touched and those whose status it changed.
Request = Callable[[Tx, RunRow, Signal | None], tuple[list[RunRow], list[RunRow]]]

MAX_REASON_LENGTH = 2000
MAX_SUMMARY_LENGTH = 100_000


def pause(run_id: str) -> None:
    """Make the run raise `RunPaused` at its next gate, and refuse to continue it until `resume`."""
    _send(run_id, Signal("pause"), _pause)


def resume(run_id: str) -> None:
    """Lift a pause. A run that has already stopped is then continued with `context(run_id=)`."""
    _send(run_id, None, _resume)


def abort(run_id: str, *, reason: str | None = None) -> None:
    """End the run and all its descendants for good, and cancel their pending approvals.

    A run at work raises `RunAborted` at its next call. `reason` is kept with the run.
    """
    _send(run_id, Signal("abort", reason and str(reason)), _abort)


def commit(run_id: str, summary: str) -> "Commit":
    """Complete a workflow that waits in `pending_commit`. `summary` says what was done."""
    if not isinstance(summary, str) or not 0 < len(summary.strip()) <= MAX_SUMMARY_LENGTH:
        raise ConfigurationError(f"a commit's summary is 1 to {MAX_SUMMARY_LENGTH:,} characters")
    with active.require().transaction(create=False) as tx:
        row = stored_runs.claim(tx, run_id)
        if row.status != RunStatus.PENDING_COMMIT:
            raise InvalidTransition(
                f"run {row.id} is {row.status}, not waiting for a commit. "
                "`wakeline runs --status pending_commit` lists those that are"
            )
        row = row._replace(
            status=RunStatus.COMPLETED.value,
            ended_ns=row.ended_ns or time.time_ns(),
        )
        stored_runs.overrule(tx, row)
        stored.add_commit(tx, row.id, row.agent, summary, automatic=False)
        (done,) = stored.commits(tx, [row.id])
    for kind in ("commit.attempted", "commit.done"):
        publish.occurred(None, kind, publish.origin(row.id, row.agent, row.labels))
    publish.stored_run_changed(row)
    return done


def list_commits(*, agent: str | None = None) -> "list[Commit]":
    """The commits of all workflows, or of the one that `agent` names, newest first."""
    with active.require().reading() as tx:
        return stored.commits(tx, agent=agent)


def _send(run_id: str, wanted: Signal | None, request: Request) -> None:
    here = live.get(run_id)
    if here and wanted is None and here.store is None and here.signal != Signal("pause"):
        raise InvalidTransition(f"run {run_id} is not paused, so there is no need to resume it")
    if here and here.store is None:
        watcher.signal(here, wanted)
        return
    store = here.store if here and here.store else active.require()
    with watcher.applying():
        try:
            with store.transaction(create=here is not None) as tx:
                touched, changed = request(tx, stored_runs.claim(tx, run_id), wanted)
        except StoreError:
            if here is None or wanted is None:
                raise
            # This process can stop its own run during an outage, and tell the store later.
            store.later(lambda tx: stored.put_signal(tx, run_id, *wanted))
            watcher.signal(here, wanted)
            return
        for row in touched:
            if run := live.get(row.id):
                watcher.signal(run, wanted)
    if touched[0].id not in live:
        data = publish.origin(touched[0].id, touched[0].agent, touched[0].labels)
        publish.occurred(
            None, "run.signalled", data | {"signal": wanted.action if wanted else "resume"}
        )
    for row in changed:
        publish.stored_run_changed(row)


def _pause(tx: Tx, row: RunRow, _: Signal | None) -> tuple[list[RunRow], list[RunRow]]:
    if row.status not in (RunStatus.RUNNING, RunStatus.BLOCKED, RunStatus.PAUSED):
        raise InvalidTransition(
            f"run {row.id} is {row.status}, so it cannot be paused. "
            "`wakeline runs --status running` lists those at work"
        )
    if stored.signals(tx, [row.id]).get(row.id, ("",))[0] == "abort":
        raise InvalidTransition(f"run {row.id} is being aborted, so it cannot be paused")
    stored.put_signal(tx, row.id, "pause", None)
    return [row], _restate_idle(tx, [row], RunStatus.PAUSED, "paused")


def _resume(tx: Tx, row: RunRow, _: Signal | None) -> tuple[list[RunRow], list[RunRow]]:
    family = [row, *stored_runs.descendants(tx, row.id)]
    lifted = [each for each in family if stored.lift_pause(tx, each.id)]
    if row.reason == "disabled" and not lifted:
        raise InvalidTransition(
            f"a kill switch paused run {row.id}: lift it with `wakeline enable`"
        )
    if row.status in FINISHED - {RunStatus.FAILED} or not lifted:
        state = "has been resumed already" if row.status == RunStatus.PAUSED else f"is {row.status}"
        raise InvalidTransition(
            f"run {row.id} {state}: there is no pause to lift. "
            "`wakeline show` says what it waits for"
        )
    return lifted, []


def _abort(tx: Tx, row: RunRow, wanted: Signal | None) -> tuple[list[RunRow], list[RunRow]]:
    if row.status in (RunStatus.COMPLETED, RunStatus.ABORTED):
        raise InvalidTransition(
            f"run {row.id} is {row.status}, so it cannot be aborted. "
            "`wakeline rollback` undoes its changes to files"
        )
    reason = wanted.reason if wanted else None
    descendants = stored_runs.descendants(tx, row.id)
    family = [row, *(each for each in descendants if each.status not in FINISHED)]
    for each in family:
        stored.put_signal(tx, each.id, "abort", reason)
    for request in approvals.asked_by(tx, [each.id for each in (row, *descendants)]):
        approvals.cancel(tx, request.id)
        if request.granted and request.used_ns is None:  # an ancestor may yet be continued
            approvals.supersede(tx, request.id)
    approvals.drop_results(tx, row.id)
    return family, _restate_idle(tx, family, RunStatus.ABORTED, reason or "aborted")


def _restate_idle(tx: Tx, rows: list[RunRow], status: RunStatus, reason: str) -> list[RunRow]:
    """Change the runs that no process is working on. The others change at their next gate."""
    changed = [
        row._replace(
            status=status.value,
            reason=reason,
            ended_ns=row.ended_ns or time.time_ns(),
        )
        for row in rows
        if row.status != status and not stored_runs.is_alive(tx, row.id)
    ]
    for row in changed:
        stored_runs.overrule(tx, row)
    return changed


def escalate(reason: str) -> None:
    """Flag the current run for a person's attention, for this `reason`. The run goes on.

    On an event loop it is queued for the store. Elsewhere it is stored before this returns.
    """
    run, reason = enclosing_run("escalate()"), str(reason)[:MAX_REASON_LENGTH]
    if loops.running():
        with suppress(StoreError):
            store = run.require_store()
            for each in run.lineage:
                each.store = store
            watcher.ensure()
        publish.escalation(run, "agent", reason)
        return
    try:
        store = run.require_store()
        with store.transaction() as tx:
            run.persist(store, tx)
            stored.add_escalation(tx, run.id, run.agent, "agent", reason, time.time_ns())
    except StoreError:
        # Subscribers must hear of it even now.
        publish.escalation(run, "agent", reason)
    else:
        publish.occurred(run.call, "escalation.raised", {"source": "agent", "reason": reason})
