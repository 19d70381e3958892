"""Put right a call whose own steps an interrupt has broken off, wherever it landed."""

import time
from typing import TYPE_CHECKING

from wakeline._runtime.faults import contained
from wakeline._runtime.interrupts import is_interrupt
from wakeline.calls import exceptions
from wakeline.gates import lifecycle
from wakeline.pipeline import publish
from wakeline.pipeline.records import LiveRun, live
from wakeline.pipeline.steps import pipeline
from wakeline.schema.enums import ExecutionStatus, Kind, RunStatus

if TYPE_CHECKING:
    from wakeline.calls.call import Call


def recover(call: "Call", error: BaseException) -> None:
    """Leave it ended, not current, and with nothing reserved. Other errors need none of this."""
    if not is_interrupt(error):
        return
    with contained("ending an interrupted call"):
        call.leave()
        run = call.run
        if run and run.call is call and run.announced is None and not call.ended_ns:
            lifecycle.start(run)
        # Until an agent's call has made its run, `run` is the one around it.
        if call.kind not in (Kind.AGENT, Kind.WORKFLOW) or (run and run.call is call):
            call.finish(error)
        if run and run.call is call:
            _end_run(run, error)
        elif run:
            with run.lock:
                run.reserve(call, None)
        call.end_interrupted(error)


def _end_run(run: LiveRun, error: BaseException) -> None:
    run.call.ended_ns = run.call.ended_ns or time.time_ns()
    if run.status is RunStatus.RUNNING:
        if exceptions.status_of(error) is ExecutionStatus.CANCELLED:
            lifecycle.end(run, RunStatus.ABORTED, "cancelled", manual_commit=False)
        else:
            lifecycle.end(run, RunStatus.FAILED, exceptions.type_name(error), manual_commit=False)
        pipeline.process(run.call)
    if live.get(run.id) is run:
        del live[run.id]
    run.save()
    publish.run_status(run)
