"""Where a run stands still for a person, so that the ledger does not take their work for its own.

A call at an approval gate holds up the calls around it. So does one that a pause or a pending
approval has turned back, until a gate finds that stop lifted: the program may catch it and wait.
"""

import os

from wakeline._runtime.faults import contained
from wakeline.pipeline import observers
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.errors import ApprovalRequired, RunPaused


def begin(run: LiveRun, call: CallRecord) -> None:
    """The call is about to ask for approval."""
    with run.lock:
        run.root.asking |= {call}
    _notify_ledger(run)


def end(run: LiveRun, call: CallRecord, error: BaseException | None = None) -> None:
    """The call asks no longer. `error` is what it raises."""
    note_stop(run, call, error)
    with run.lock:
        run.root.asking -= {call}
    note_at_work(run)


def note_stop(run: LiveRun, call: CallRecord, stop: BaseException | None) -> None:
    # A forked child may exit with the stop, and would never say that its parent is at work.
    if isinstance(stop, RunPaused | ApprovalRequired) and call.parent and run.pid == os.getpid():
        with run.lock:
            run.root.stopped_in |= {call.parent}
        _notify_ledger(run)


def note_at_work(run: LiveRun) -> None:
    """The run is at work again, if its stops have been lifted."""
    with run.lock:
        if not run.root.stops:
            run.root.stopped_in = frozenset()
    _notify_ledger(run)


def _notify_ledger(run: LiveRun) -> None:
    for observe in observers.standstills:
        with contained("noting a wait in the ledger"):
            observe(run.root)
