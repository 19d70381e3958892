"""How a run starts, is continued and ends."""

import os
from contextlib import suppress

from wakeline._runtime import hard_exit
from wakeline._runtime.faults import report
from wakeline._runtime.interrupts import is_interrupt
from wakeline._runtime.settings import settings
from wakeline.gates import admission, watcher
from wakeline.pipeline import observers, publish, run_scores
from wakeline.pipeline.records import CallRecord, LiveRun, Signal, live
from wakeline.schema.enums import PARKED, Kind, RunStatus
from wakeline.schema.errors import (
    ApprovalRequired,
    BudgetExceeded,
    InvalidTransition,
    RunPaused,
    RunStopped,
    StoreError,
)
from wakeline.schema.fleet_rules import SharedBudget
from wakeline.schema.limits import Budget, Expect
from wakeline.store import active
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

# A person will act on these from another process, so they are on disk before the call returns.
_AWAITING_A_PERSON = (*PARKED, RunStatus.PENDING_COMMIT)


def create(call: CallRecord, budget: Budget | None, expect: Expect | None) -> LiveRun:
    """Make the run for `call`, or take over an earlier one. Raises if that is not allowed."""
    parent = call.run
    run = LiveRun(call, parent, budget, expect)
    named = None
    if parent is None and call.labels.next_run_id:
        with suppress(IndexError):  # another run took it
            named = call.labels.next_run_id.pop()
    # Decorated code that asked for nothing leaves no files behind.
    if settings.instrumented or budget or named or os.environ.get("WAKELINE_STORE"):
        run.store = active.at_hand()
    elif run.parent_id and parent is None:
        run.store = active.existing()
    if parent is not None:
        _attach(run, parent)
    elif named is not None:
        try:
            _name(run, named)
            call.run = run
        except BaseException as error:
            if run.revision and is_interrupt(error):  # its row may say by now that it is running
                call.run = run
            # Or a retry would start a new run, past the pause or the process that holds this one.
            call.labels.next_run_id.append(named)  # type: ignore[union-attr]
            raise
    if parent is None and run.parent_id:
        from wakeline.gates import remote_parents

        remote_parents.join(run)
    if run.budget and run.budget.shared and run.store:
        run.shared += (SharedBudget.of(run.id, run.agent, run.budget),)
    if run.budget or run.shared:
        observers.need_patches()
    return run


def _attach(run: LiveRun, parent: LiveRun) -> None:
    run.store, run.shared = parent.store or run.store, parent.shared
    with run.lock:
        for ancestor in parent.lineage:
            ancestor.store = ancestor.store or run.store
        run.ordinal = parent.children_by_name[run.agent]
        parent.children_by_name[run.agent] += 1
        if earlier := run.root.unfinished.pop((parent.id, run.agent, run.ordinal), None):
            run.carry_on(*earlier)


def keep_unfinished(child: LiveRun) -> None:
    """Let a later call in this same attempt continue a child that has stopped."""
    with child.lock:
        place = (child.parent_id, child.agent, child.ordinal)
        child.root.unfinished[place] = (child.row(), child.checkpoint)


def skip_to_unfinished(parent: LiveRun, agent: str) -> None:
    """Put an unfinished child next in line: a framework that resumes skips the finished ones."""
    with parent.lock:
        unfinished = parent.root.unfinished
        places = [place for place in unfinished if place[:2] == (parent.id, agent)]
        if places:
            first = min(places, key=lambda place: (unfinished[place][0].status == "failed", place))
            unfinished[parent.id, agent, parent.children_by_name[agent]] = unfinished.pop(first)


def _name(run: LiveRun, run_id: str) -> None:
    if run_id in live:
        raise InvalidTransition(
            f"run {run_id} is still going in this process: wait for it, or use another run_id"
        )
    run.id = run_id
    if (store := run.store) is not None:
        from wakeline.gates import parking

        with store.transaction() as tx:
            stored_runs.lock(tx, run_id)
            parking.take_over(run, tx)
            run.persist(store, tx)


def start(run: LiveRun) -> None:
    """The run's span exists now."""
    live[run.id] = run
    try:
        run_scores.start(run)
    except Exception as error:
        report("scoring a run", error)
    if run.store is not None:
        run.save()
        watcher.ensure()
        if not settings.instrumented:
            hard_exit.guard()
        if run.knows_parent:  # so that its parent soon knows of it
            run.store.writer.worker.hurry()
    run.announced = RunStatus.RUNNING
    publish.run_changed(run, "run.resumed" if run.attempt > 1 else "run.started")


def status_for(stop: RunStopped) -> tuple[RunStatus, str]:
    if isinstance(stop, ApprovalRequired):
        return RunStatus.BLOCKED, "approval_required"
    if isinstance(stop, BudgetExceeded):
        return RunStatus.FAILED, "limit_exceeded" if stop.name else "budget_exceeded"
    if isinstance(stop, RunPaused):
        return RunStatus.PAUSED, "disabled" if stop.disabled else "paused"
    return RunStatus.ABORTED, "aborted"


def end(run: LiveRun, status: RunStatus, reason: str | None, *, manual_commit: bool) -> None:
    """Settle the run's status. A stop outranks the way that its function happened to leave."""
    with run.lock:
        if reason == "cancelled" and run.parent:
            # A task group cancels the siblings of a child that stops. They stop with it.
            run.stops = run.parent.stops | run.stops
        if abort := _abort_of(run):
            status, reason = RunStatus.ABORTED, abort.reason or "aborted"
        elif run.stops:
            status, reason = status_for(run.stops[min(run.stops, key=admission.rank)])
        elif manual_commit and status is RunStatus.COMPLETED:
            status = RunStatus.PENDING_COMMIT
        if reason == "cancelled" and run.attempt > 1:
            # Losing a connection must not lose an approved run. `park` finds a real abort.
            status = RunStatus.BLOCKED
        run.status, run.reason = status, reason
        run.totals.is_final = True
        run.root.needs_closing |= status in PARKED
    if status in _AWAITING_A_PERSON and (store := run.store or active.current()):
        from wakeline.gates import parking

        with suppress(StoreError):  # the row is queued below in any case
            parking.park(run, store)
    if live.get(run.id) is run:
        del live[run.id]
    if run.needs_closing and run.store is not None:
        from wakeline.gates import parking

        run.save()
        run.store.later(lambda tx: parking.close_leftovers(tx, run))
    if run.kind is Kind.WORKFLOW and run.status is RunStatus.COMPLETED:
        _commit_automatically(run)


def _abort_of(run: LiveRun) -> Signal | None:
    for each in run.lineage:
        if each.signal and each.signal.action == "abort":
            return each.signal
    return None


def _commit_automatically(run: LiveRun) -> None:
    publish.occurred(run.call, "commit.attempted", {})
    if run.store is not None:
        totals = run.totals
        summary = f"completed; model calls: {totals.model_calls}, tool calls: {totals.tool_calls}"
        run.store.later(lambda tx: stored.add_commit(tx, run.id, run.agent, summary, True))
    publish.occurred(run.call, "commit.auto", {})
    publish.occurred(run.call, "commit.done", {})
