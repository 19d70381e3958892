"""A run that outlives its attempt: how the store keeps it, hands it on and closes it."""

import re
from collections.abc import Mapping
from contextlib import suppress

from wakeline.pipeline.records import LiveRun, Signal, live
from wakeline.schema import labels
from wakeline.schema.enums import CONTINUABLE, PARKED, RunStatus
from wakeline.schema.errors import (
    ConfigurationError,
    InvalidTransition,
    RunNotFound,
)
from wakeline.store import Store, Tx, approvals, deliveries
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

# Before `on_decided` hears again of a run whose continuation was cancelled
RETRY_CANCELLED_AFTER = 1.0


def park(run: LiveRun, store: Store) -> None:
    # A caller that has cancelled does not outwait a lock.
    with store.transaction(wait=0.5) if run.reason == "cancelled" else store.transaction() as tx:
        stored_runs.lock(tx, run.id)
        # An abort that the watcher has not brought yet would otherwise never take effect.
        asked = stored.signals(tx, [run.id]).get(run.id)
        if asked and asked[0] == "abort":
            run.signal = Signal(*asked)
            run.status, run.reason = RunStatus.ABORTED, asked[1] or "aborted"
        run.persist(store, tx)


def close_leftovers(tx: Tx, run: LiveRun) -> None:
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


def take_over(run: LiveRun, tx: Tx) -> None:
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
