"""What a run takes from its `parent_run_id`: labels, agents, shared budgets, pause and abort."""

import json
import math
import time
from collections.abc import Sequence

from wakeline._runtime.faults import warn_once
from wakeline._runtime.settings import settings
from wakeline._runtime.state import runtime
from wakeline.pipeline.records import CallRecord, LiveRun, Signal, live
from wakeline.schema import labels
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import StoreError
from wakeline.schema.fleet_rules import SharedBudget
from wakeline.schema.limits import Budget
from wakeline.store import Store, Tx, active, remote_runs
from wakeline.store.remote_runs import Ancestor

PARENT_WAIT = 1.0  # the parent's process writes its row in a batch, a moment after it starts
MAX_KNOWN = 256
_LOOK_EVERY = 0.02
# A pause that such a run never met cannot be lifted any more.
_PAST_PAUSING = (RunStatus.COMPLETED, RunStatus.PENDING_COMMIT, RunStatus.ABORTED)


class _Parents:
    def __init__(self) -> None:
        # Once a wait was in vain, no child waits until a parent is found: they may be elsewhere.
        self.lost = False
        # For calls outside any run: each parent's line, and until when that answer stands
        self.known: dict[str, tuple[list[Ancestor], float]] = {}


def join(run: LiveRun) -> None:
    """Before an outermost run starts. What cannot be read now, `follow` brings later."""
    if line := _find(run.parent_id or "", run.store, run.agent):
        run.parent_id = line[0].row.id
        _inherit(run, line)
        run.signal = _signal_of(line)


def join_call(call: CallRecord, *, may_read: bool) -> bool:
    """Before the gates of a call outside any run. What it takes never changes, so is read once."""
    parent_id, known = call.labels.parent_run_id or "", runtime.get(_Parents).known
    line, until = known.get(parent_id, ([], -math.inf))
    if time.monotonic() >= until:
        if not may_read:
            return False
        store = active.at_hand() if settings.instrumented else active.existing()
        line = _find(parent_id, store, call.name)
        if len(known) >= MAX_KNOWN:
            known.clear()
        known[parent_id] = line, math.inf if line else time.monotonic() + PARENT_WAIT
    if line:
        call.shared = _hand_down(line, call)
        message = (
            "%s is called for the parent run %s, but outside any run here. That run's labels,"
            " limits and shared budget hold. For its pause, abort and totals to reach such calls"
            " too, make them inside wakeline.agent()."
        )
        warn_once("outside a child run", message, call.name, parent_id)
    return True


def _find(parent_id: str, store: Store | None, child: str) -> list[Ancestor]:
    """The parent, then its ancestors. If it cannot be read, nothing, and a warning."""
    if here := live.get(parent_id):
        _note_child(here)
    if store is None:
        return []
    parents = runtime.get(_Parents)
    deadline = time.monotonic() + (0 if parents.lost else PARENT_WAIT)
    cause = "no run in this store has that id. Check it, and that both services have the same store"
    try:
        while True:
            with store.reading(fresh=here is not None) as tx:
                line = remote_runs.lineage_of_typed(tx, parent_id)
            if line:
                parents.lost = False
                return line
            if time.monotonic() >= deadline:
                break
            time.sleep(_LOOK_EVERY)
    except StoreError as error:
        cause = str(error)
    parents.lost = True
    message = (
        "The parent run %s cannot be read (%s). Its labels, shared budget, pause and abort hold"
        " for %s only once it can."
    )
    warn_once("remote parent", message, parent_id, cause, child)
    return []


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
    run.shared += tuple(each for each in _hand_down(line, run.call) if each.run_id != run.id)
    run.labels, run.knows_parent = run.call.labels, True


def _hand_down(line: list[Ancestor], call: CallRecord) -> tuple[SharedBudget, ...]:
    """Give `call` the parent's labels and the agents above it. Returns their shared budgets."""
    parent, own = line[0].row, call.labels
    call.labels = own._replace(
        conversation_id=own.conversation_id or parent.conversation_id,
        user_id=own.user_id or parent.user_id,
        custom=labels.merged(labels.decode(parent.labels), own.custom),
    )
    call.agents_above = tuple(row.agent for row, *_ in line)
    return tuple(
        SharedBudget.of(row.id, row.agent, Budget(**budget))
        for row, *_ in line
        if (budget := json.loads(row.state).get("budget")) and budget.get("shared")
    )


def _signal_of(line: list[Ancestor]) -> Signal | None:
    for _, action, reason in line:
        if action == "abort":
            return Signal(action, reason)
    for row, action, _ in line:
        if action == "pause" and row.status not in _PAST_PAUSING:
            return Signal(action, row.id)
    return None
