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
    _tell(run)


def end(run: LiveRun, call: CallRecord, error: BaseException | None = None) -> None:
    """The call asks no longer. `error` is what it raises."""
    turned_back(run, call, error)
    with run.lock:
        run.root.asking -= {call}
    go_on(run)


def turned_back(run: LiveRun, call: CallRecord, stop: BaseException | None) -> None:
    # A forked child may exit with the stop, and would never say that its parent is at work.
    if isinstance(stop, RunPaused | ApprovalRequired) and call.parent and run.pid == os.getpid():
        with run.lock:
            run.root.stopped_in |= {call.parent}
        _tell(run)


def go_on(run: LiveRun) -> None:
    """The run is at work again, if its stops have been lifted."""
    with run.lock:
        if not run.root.stops:
            run.root.stopped_in = frozenset()
    _tell(run)


def _tell(run: LiveRun) -> None:
    for observe in observers.standstills:
        with contained("noting a wait in the ledger"):
            observe(run.root)
