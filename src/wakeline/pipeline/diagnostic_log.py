"""What each diagnostics module writes about executions, runs and occurrences."""

from collections.abc import Mapping
from typing import Any

from wakeline._runtime import diagnostics
from wakeline._runtime.diagnostics import ACTIONS, ENGINE, GOVERNANCE, SUPERVISION, TOOLS, WORKFLOWS
from wakeline.pipeline import event_data
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import Kind

# By the first word of an occurrence's kind
_MODULE_OF = {
    "model": diagnostics.ACTIONS,
    "commit": diagnostics.WORKFLOWS,
    "approval": diagnostics.GOVERNANCE,
    "budget": diagnostics.GOVERNANCE,
    "limit": diagnostics.GOVERNANCE,
    "guardrail": diagnostics.GOVERNANCE,
    "run": diagnostics.SUPERVISION,
    "escalation": diagnostics.SUPERVISION,
    "checkpoint": diagnostics.MEMORY,
    "handoff": diagnostics.COMMS,
    "change": diagnostics.TOOLS,
}
_SUPERVISED = ("run.paused", "run.resumed", "run.aborted")
STEPS = {Kind.PHASE: "step", Kind.MODEL: "step", Kind.TOOL: "action"}


def started(call: CallRecord) -> None:
    if WORKFLOWS.on and call.kind is Kind.PHASE:
        WORKFLOWS.write("phase.started", phase=call.name, **event_data.whose(call))
    if ENGINE.on and (step := STEPS.get(call.kind)):
        ENGINE.write(f"{step}.started", **event_data.step_start(call), **event_data.whose(call))


def finished(call: CallRecord) -> None:
    if ACTIONS.on:
        used: Mapping[str, object] = event_data.model(call) if call.kind is Kind.MODEL else {}
        ACTIONS.write(
            "execution.ended", **{**event_data.step(call), **used}, **event_data.whose(call)
        )
    if WORKFLOWS.on and call.kind is Kind.PHASE:
        ending = {"phase": call.name, "status": call.status, "seconds": call.seconds}
        WORKFLOWS.write("phase.ended", **ending, **event_data.whose(call))
    if GOVERNANCE.on and call.kind is Kind.GUARDRAIL:
        verdict = {"guardrail": call.name, "triggered": call.triggered, "seconds": call.seconds}
        GOVERNANCE.write("guardrail.checked", **verdict, **event_data.whose(call))
    if TOOLS.on and call.kind is Kind.TOOL:
        TOOLS.write(
            "tool.called",
            **event_data.tool(call),
            risk=call.risk,
            approval_id=call.approval_id,
            calls_in_run=call.run and call.run.totals.tool_calls,
            **event_data.whose(call),
        )
    if ENGINE.on and (step := STEPS.get(call.kind)):
        ENGINE.write(f"{step}.ended", **event_data.step(call), **event_data.whose(call))


def run_changed(run: LiveRun, kind: str) -> None:
    if SUPERVISION.on and kind in _SUPERVISED:
        SUPERVISION.write(kind, **event_data.run(run), **event_data.whose(run.call))
    if WORKFLOWS.on and run.kind is Kind.WORKFLOW:
        WORKFLOWS.write(kind, **event_data.run(run), **event_data.whose(run.call))
    if GOVERNANCE.on and run.call.ended_ns:
        scores = {"risk": run.scores.risk, "trust": run.scores.trust.score}
        GOVERNANCE.write("run.scored", **scores, **event_data.whose(run.call))


def gate(call: CallRecord, run: LiveRun, stop: Exception | None) -> None:
    GOVERNANCE.write(
        "gate.checked",
        kind=call.kind,
        name=call.name,
        decision="refused" if stop else "admitted",
        stop=stop and type(stop).__name__,
        model_calls=run.totals.model_calls,
        tool_calls=run.totals.tool_calls,
        cost=run.totals.cost,
        reserved_cost=run.reserved_cost or None,
        **event_data.whose(run.call),
    )


def occurred(execution: CallRecord | None, kind: str, data: Mapping[str, Any]) -> None:
    module = _MODULE_OF.get(kind.partition(".")[0], ACTIONS)
    if module.on:
        module.write(kind, **{**(event_data.whose(execution) if execution else {}), **data})
