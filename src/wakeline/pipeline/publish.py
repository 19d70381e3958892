"""Tell of what happens: on the span, to metrics, to the log and to subscribers.

Nothing here raises, and nothing is built unless someone is there to receive it.
Call it with no lock held, since subscribers run at once.
"""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from wakeline._runtime import diagnostics
from wakeline._runtime.diagnostics import ENGINE
from wakeline._runtime.faults import contained, report
from wakeline.events import bus, event_log
from wakeline.pipeline import diagnostic_log, event_data, observers, subscribers
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema import labels
from wakeline.schema.attributes import EVENT_PREFIX
from wakeline.schema.enums import HANDOFF, TOOL, ExecutionStatus, Kind, RunStatus
from wakeline.schema.events import ENGINE_KINDS, KINDS, TEXT_DELTA
from wakeline.schema.frozen import frozen
from wakeline.schema.rows import RunRow
from wakeline.store import oversight_tables as stored

Subject = TypeVar("Subject")

MAX_DELTA = 2**20
_ENDINGS = {ExecutionStatus.COMPLETED: "completed", ExecutionStatus.FAILED: "failed"}


def started(execution: CallRecord) -> None:
    kind = execution.kind
    if not (diagnostics.any_on or kind is HANDOFF or (kind is TOOL and _attended(execution))):
        return
    with contained("announcing a call"):
        if diagnostics.any_on:
            diagnostic_log.started(execution)
        if ENGINE.on and (step := diagnostic_log.STEPS.get(kind)):
            _tell(execution, f"{step}.started", event_data.step_start, execution)
        if kind is TOOL:
            _tell(execution, "tool.started", event_data.tool_start, execution)
        elif kind is HANDOFF:
            occurred(execution, "handoff.started", dict(event_data.handoff_start(execution)))


def finished(call: CallRecord) -> None:
    """The pipeline's last step for a call."""
    if call.run:
        call.run.save()
    if call.triggered:
        occurred(call, "guardrail.triggered", {"guardrail": call.name, "reason": call.reason})
    for observe in observers.executions if call.billable else ():
        try:
            observe(call)
        except Exception as error:
            report("recording a call's metrics", error)
    if _attended(call) or call.kind is HANDOFF:
        _tell_of_end(call)
    if call.alarm and call.run:
        escalation(call.run, "risk", call.alarm)


def run_finished(call: CallRecord) -> None:
    """The pipeline's last step for a run."""
    if (run := call.run) is None:
        return
    run.save_ended()
    if call.alarm:
        escalation(run, "risk", call.alarm)
    for observe in observers.runs:
        with contained("recording a run's metrics"):
            observe(run)
    run_status(run)


def run_status(run: LiveRun) -> None:
    """Tell subscribers of the run's status, if it is news to them."""
    with run.lock:
        status, before, run.announced = run.status, run.announced, run.status
    if status is not before and _attended(run.call):
        run_changed(run, "run.resumed" if status is RunStatus.RUNNING else f"run.{status}")


def escalation(run: LiveRun, source: str, reason: str) -> None:
    """Ask for a person's attention, without making the agent wait for the store."""
    if run.store is not None:
        now = time.time_ns()
        run.save()
        run.store.later(
            lambda tx: stored.add_escalation(tx, run.id, run.agent, source, reason, now)
        )
    occurred(run.call, "escalation.raised", {"source": source, "reason": reason})


def _tell_of_end(execution: CallRecord) -> None:
    with contained("announcing the end of a call"):
        ending = _ENDINGS.get(execution.status, "stopped")
        if execution.kind is Kind.MODEL and execution.billable:
            _tell(execution, f"model.{ending}", event_data.model, execution)
        elif execution.kind is TOOL:
            _tell(execution, f"tool.{ending}", event_data.tool, execution)
        elif execution.kind is HANDOFF:
            occurred(execution, "handoff.completed", dict(event_data.handoff(execution)))
        if ENGINE.on and (step := diagnostic_log.STEPS.get(execution.kind)):
            _tell(execution, f"{step}.ended", event_data.step, execution)
        if diagnostics.any_on:
            diagnostic_log.finished(execution)


def run_changed(run: LiveRun, kind: str) -> None:
    if _attended(run.call):
        with contained("announcing a run"):
            if diagnostics.any_on:
                diagnostic_log.run_changed(run, kind)
            _tell(run.call, kind, event_data.run, run)


def stored_run_changed(row: RunRow) -> None:
    """A run that no process is working on was paused, aborted or committed from here."""
    with contained("announcing a run"):
        about = origin(row.id, row.agent, row.labels)
        _tell(None, f"run.{row.status}", lambda row: {**event_data.stored_run(row), **about}, row)


def origin(run_id: str, agent: str, stored_labels: str | None) -> dict[str, Any]:
    """What an occurrence's data says of its run, where no call of that run is at hand."""
    return {"run_id": run_id, "agent": agent, "labels": labels.decode(stored_labels) or None}


def occurred(
    execution: CallRecord | None,
    kind: str,
    data: dict[str, Any],
    *,
    on_span: bool = True,
    on_bus: bool = True,
    in_metrics: bool = True,
) -> int:
    """Announce anything else, and return how many subscribers received it without raising.

    Outside any call there is no `execution`, and `data` then has an `origin`.
    """
    with contained("adding a span event"):
        if on_span and execution is not None:
            known = ((name, value) for name, value in frozen(data).items() if value is not None)
            attributes = {EVENT_PREFIX + name: value for name, value in known}
            execution.add_event(EVENT_PREFIX + kind, attributes)
    for observe in observers.occurrences if in_metrics else ():
        with contained("recording an occurrence"):
            observe(execution, kind, data)
    with contained("announcing an occurrence"):
        if diagnostics.any_on:
            diagnostic_log.occurred(execution, kind, data)
        if on_bus and kind in KINDS and (ENGINE.on or kind not in ENGINE_KINDS):
            return _tell(execution, kind, dict, data)
    return 0


def text(execution: CallRecord, delta: str) -> None:
    if delta and execution.billable and subscribers.listens(execution, TEXT_DELTA):
        with contained("passing on a model's text"):
            for start in range(0, len(delta), MAX_DELTA):
                subscribers.send(execution, TEXT_DELTA, {"text": delta[start : start + MAX_DELTA]})


def _attended(execution: CallRecord) -> bool:
    return bool(bus.subscribers or execution.labels.taps or event_log.on or diagnostics.any_on)


def _tell(
    execution: CallRecord | None,
    kind: str,
    describe_it: Callable[[Subject], Mapping[str, Any]],
    subject: Subject,
) -> int:
    heard = subscribers.listens(execution, kind)
    logged = event_log.on and kind not in ENGINE_KINDS  # the engine's diagnostics log those
    if not (heard or logged):
        return 0
    data = describe_it(subject)
    if logged:
        whose = event_data.whose(execution) if execution else {}
        error = sys.exception() if kind.endswith(".failed") else None
        event_log.tell(kind, {**whose, **data}, error)
    return subscribers.send(execution, kind, data) if heard else 0
