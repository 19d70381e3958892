"""How a run starts, is continued and ends."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from wakeline._runtime import hard_exit
from wakeline._runtime.faults import report
from wakeline._runtime.interrupts import is_interrupt
from wakeline._runtime.settings import settings
from wakeline.gates import admission, watcher
from wakeline.pipeline import observers, publish, run_scores
from wakeline.pipeline.records import CallRecord, LiveRun, Signal, live
from wakeline.schema import labels
from wakeline.schema.enums import CONTINUABLE, PARKED, Kind, RunStatus
from wakeline.schema.errors import (
    ApprovalRequired,
    BudgetExceeded,
    ConfigurationError,
    InvalidTransition,
    RunNotFound,
    RunPaused,
    RunStopped,
    StoreError,
)
from wakeline.schema.fleet_rules import SharedBudget
from wakeline.schema.limits import Budget, Expect
from wakeline.store import Store, Tx, active, approvals, deliveries
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

# A person will act on these from another process, so they are on disk before the call returns.
_AWAITING_A_PERSON = (*PARKED, RunStatus.PENDING_COMMIT)

# Before `on_decided` hears again of a run whose continuation was cancelled
RETRY_CANCELLED_AFTER = 1.0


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
        with store.transaction() as tx:
            stored_runs.lock(tx, run_id)
            _continue(run, tx)
            run.persist(store, tx)


def _continue(run: LiveRun, tx: Tx) -> None:
    row = stored_runs.get(tx, run.id)
    if row is None:
        _refuse_shortened(tx, run.id)
        return
    descendants = [each for each in stored_runs.descendants(tx, row.id) if each.root_id == row.id]
    unfinished = [each for each in descendants if each.status in CONTINUABLE]
    ids = [each.id for each in (row, *unfinished)]
    signals = stored.signals(tx, ids)
    refusal = None
    if row.root_id != row.id:
        refusal = f"it is a child run; continue the outermost one, {row.root_id}"
    elif row.agent != run.agent:
        refusal = f"it belongs to {row.agent!r}, not to {run.agent!r}; call that one"
    elif stored_runs.is_alive(tx, row.id):
        refusal = "another process is working on it; wait until that stops"
    elif row.status not in CONTINUABLE:
        refusal = f"it is {row.status}; start a new run with another run_id"
    elif signals.get(row.id, ("",))[0] == "abort":
        refusal = "it was aborted; start a new run with another run_id"
    elif any(action == "pause" for action, _ in signals.values()):
        refusal = "it is paused; resume it first"
    if refusal:
        raise InvalidTransition(f"run {row.id} cannot be continued: {refusal}")
    _refuse_relabelling(run, labels.decode(row.labels))
    checkpoints = stored.checkpoints(tx, ids)
    run.carry_on(row, checkpoints.get(row.id))
    run.needs_closing = True
    run.unfinished = {
        (each.parent_id, each.agent, each.ordinal): (each, checkpoints.get(each.id))
        for each in unfinished
    }


def _refuse_relabelling(run: LiveRun, earlier: Mapping[str, str]) -> None:
    """Or the run would leave the limits and switches of its tenant."""
    for name, value in run.labels.custom.items():
        if earlier.get(name, value) != value:
            raise ConfigurationError(
                f"run {run.id} cannot be continued with {name}={value!r}: it has"
                f" {name}={earlier[name]!r}. Give that value, or leave the label out"
            )


def _refuse_shortened(tx: Tx, run_id: str) -> None:
    """The command line shows and takes short ids. Here one would name a second run."""
    if re.fullmatch("[0-9a-f]{8,31}", run_id):
        with suppress(RunNotFound):
            whole = stored_runs.resolve(tx, run_id)
            if whole.status in CONTINUABLE and re.fullmatch("[0-9a-f]{32}", whole.id):
                raise InvalidTransition(f"to continue run {run_id}, give its whole id: {whole.id}")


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
            # Losing a connection must not lose an approved run. `_park` finds a real abort.
            status = RunStatus.BLOCKED
        run.status, run.reason = status, reason
        run.totals.is_final = True
        run.root.needs_closing |= status in PARKED
    if status in _AWAITING_A_PERSON and (store := run.store or active.current()):
        with suppress(StoreError):  # the row is queued below in any case
            _park(run, store)
    if live.get(run.id) is run:
        del live[run.id]
    if run.needs_closing and run.store is not None:
        run.save()
        run.store.later(lambda tx: _close_leftovers(tx, run))
    if run.kind is Kind.WORKFLOW and run.status is RunStatus.COMPLETED:
        _commit_automatically(run)


def _abort_of(run: LiveRun) -> Signal | None:
    for each in run.lineage:
        if each.signal and each.signal.action == "abort":
            return each.signal
    return None


def _park(run: LiveRun, store: Store) -> None:
    # A caller that has cancelled does not outwait a lock.
    with store.transaction(wait=0.5) if run.reason == "cancelled" else store.transaction() as tx:
        stored_runs.lock(tx, run.id)
        # An abort that the watcher has not brought yet would otherwise never take effect.
        asked = stored.signals(tx, [run.id]).get(run.id)
        if asked and asked[0] == "abort":
            run.signal = Signal(*asked)
            run.status, run.reason = RunStatus.ABORTED, asked[1] or "aborted"
        run.persist(store, tx)


def _close_leftovers(tx: Tx, run: LiveRun) -> None:
    requests = approvals.of_run(tx, run.id)
    if (run.status, run.reason) == (RunStatus.PAUSED, "disabled"):
        deliveries.keep_continuation(tx, run.id, run.attempt)
    elif run.status is not RunStatus.BLOCKED:
        deliveries.drop_continuation(tx, run.id)
    elif run.reason == "cancelled":
        again = deliveries.after(RETRY_CANCELLED_AFTER)
        deliveries.expect_continuation(tx, run.id, run.attempt, again, afresh=False)
    if run.status is RunStatus.FAILED:
        # The refusal may be why it failed. Trying the run again should ask again.
        for request in requests:
            if request.id in run.passed and not request.granted:
                approvals.supersede(tx, request.id)
    elif run.status not in CONTINUABLE:
        for request in requests:
            approvals.cancel(tx, request.id)
        approvals.drop_results(tx, run.id)
        for child in stored_runs.descendants(tx, run.id):
            if child.root_id == run.id and child.status in PARKED and child.id not in live:
                left = child._replace(status="aborted", reason="not_continued")
                stored_runs.overrule(tx, left)


def _commit_automatically(run: LiveRun) -> None:
    publish.occurred(run.call, "commit.attempted", {})
    if run.store is not None:
        totals = run.totals
        summary = f"completed; model calls: {totals.model_calls}, tool calls: {totals.tool_calls}"
        run.store.later(lambda tx: stored.add_commit(tx, run.id, run.agent, summary, True))
    publish.occurred(run.call, "commit.auto", {})
    publish.occurred(run.call, "commit.done", {})
