"""What a run takes from its `parent_run_id`: labels, shared budgets, a pause and an abort."""

import json
import time
from collections.abc import Sequence

from wakeline._runtime.faults import warn_once
from wakeline._runtime.state import runtime
from wakeline.pipeline.records import LiveRun, Signal, live
from wakeline.schema import labels
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import StoreError
from wakeline.schema.fleet_rules import SharedBudget
from wakeline.schema.limits import Budget
from wakeline.store import Tx, remote_runs
from wakeline.store.remote_runs import Ancestor

PARENT_WAIT = 1.0  # the parent's process writes its row in a batch, a moment after it starts
_LOOK_EVERY = 0.02
# A pause that such a run never met cannot be lifted any more.
_PAST_PAUSING = (RunStatus.COMPLETED, RunStatus.PENDING_COMMIT, RunStatus.ABORTED)


class _Patience:
    """Once a wait was in vain, no child waits until a parent is found: they may be elsewhere."""

    lost = False


def join(run: LiveRun) -> None:
    """Before an outermost run starts. What cannot be read now, `follow` brings later."""
    parent_id, store, patience = run.parent_id or "", run.store, runtime.get(_Patience)
    if here := live.get(parent_id):
        _note_child(here)
    if store is None:
        return
    deadline = time.monotonic() + (0 if patience.lost else PARENT_WAIT)
    cause = "it is not in this store"
    try:
        while True:
            with store.reading(fresh=here is not None) as tx:
                line = remote_runs.lineages(tx, [parent_id]).get(parent_id)
            if line:
                patience.lost = False
                _inherit(run, line)
                run.signal = _signal_of(line)
                return
            if time.monotonic() >= deadline:
                break
            time.sleep(_LOOK_EVERY)
    except StoreError as error:
        cause = str(error)
    patience.lost = True
    message = (
        "The parent run %s cannot be read (%s). Its labels, shared budget, pause and abort hold"
        " for %s only once it can. Give both services the same store."
    )
    warn_once("remote parent", message, parent_id, cause, run.agent)


def follow(tx: Tx, runs: Sequence[LiveRun]) -> dict[LiveRun, Signal]:
    """Bring live runs up to date with other processes. Returns the signals that they inherit."""
    parents = remote_runs.parents_among(tx, [run.id for run in runs])
    children = [run for run in runs if run.parent is None and run.parent_id]
    lines = remote_runs.lineages(tx, {run.parent_id or "" for run in children})
    for run in runs:
        if run.id in parents:
            _note_child(run)
    signals = {}
    for run in children:
        if line := lines.get(run.parent_id or ""):
            if not run.knows_parent:
                _inherit(run, line)
                run.save()
            if signal := _signal_of(line):
                signals[run] = signal
    return signals


def _note_child(parent: LiveRun) -> None:
    for each in parent.lineage:
        each.has_remote_child = True


def _inherit(run: LiveRun, line: list[Ancestor]) -> None:
    parent, own = line[0].row, run.labels
    run.labels = run.call.labels = own._replace(
        conversation_id=own.conversation_id or parent.conversation_id,
        user_id=own.user_id or parent.user_id,
        custom=labels.merged(labels.decode(parent.labels), own.custom),
    )
    for row, *_ in line:
        budget = json.loads(row.state).get("budget")
        if budget and budget.get("shared") and row.id != run.id:
            run.shared += (SharedBudget.of(row.id, row.agent, Budget(**budget)),)
    run.knows_parent = True


def _signal_of(line: list[Ancestor]) -> Signal | None:
    for _, action, reason in line:
        if action == "abort":
            return Signal(action, reason)
    for row, action, _ in line:
        if action == "pause" and row.status not in _PAST_PAUSING:
            return Signal(action, row.id)
    return None
