"""The one way in for a finished execution, ours or adopted, recorded on a span or not."""

from wakeline._runtime.faults import report
from wakeline._runtime.settings import settings
from wakeline.gates import admission, budgets, escalations
from wakeline.pipeline import observers, publish
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import ExecutionStatus, Kind


def take_in(execution: CallRecord) -> None:
    """Price it, add it to its runs, revise their risk, and tell whoever listens."""
    if not execution.billable:
        admission.withdraw(execution)
        publish.finished(execution)
        return
    if execution.tokens is not None and execution.cost is None:
        _price(execution)
    high_risk = _add_to_runs(execution, execution.run) if execution.run else None
    for observe in observers.executions:
        try:
            observe(execution)
        except Exception as error:
            report("recording a call's metrics", error)
    publish.finished(execution)
    if high_risk and execution.run:
        escalations.note(execution.run, "risk", high_risk)


def _price(call: CallRecord) -> None:
    try:
        if call.tokens:
            call.cost = settings.prices.cost(
                call.provider, call.model, call.tokens, call.price_extra, requested=call.name
            )
    except Exception as error:
        report("pricing a call", error)


def _add_to_runs(execution: CallRecord, run: LiveRun) -> str | None:
    """Returns the reason, if this is what made the run's risk high."""
    # A request that was refused before any reply used nothing. Its usage is not unknown.
    used = execution.kind is Kind.MODEL and not (
        execution.status is ExecutionStatus.FAILED
        and execution.tokens is None
        and execution.first_chunk_seconds is None
    )
    assumed = budgets.stand_in(execution) if used else None
    with run.lock:
        budgets.release(execution)
        if not execution.counted and not execution.replayed:
            admission.tally(execution, 1)
        if used:
            execution.in_totals = True
            budgets.settle(run, execution, assumed)
            for each in run.lineage:
                each.totals.add(execution.tokens, execution.cost, whole=execution.usage_is_whole)
        high_risk = run.scores.take(execution)
    run.save()
    return high_risk
