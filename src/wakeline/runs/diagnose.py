"""What each diagnostics module writes about executions, runs and occurrences."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wakeline.diagnostics import modules
from wakeline.diagnostics.modules import ACTIONS, ENGINE, GOVERNANCE, SUPERVISION, TOOLS, WORKFLOWS
from wakeline.runs import describe
from wakeline.runs.execution import Execution
from wakeline.schema.enums import Kind

if TYPE_CHECKING:
    from wakeline.runs.run import LiveRun

# By the first word of an occurrence's kind
_MODULE_OF = {
    "model": modules.ACTIONS,
    "commit": modules.WORKFLOWS,
    "approval": modules.GOVERNANCE,
    "budget": modules.GOVERNANCE,
    "guardrail": modules.GOVERNANCE,
    "run": modules.SUPERVISION,
    "escalation": modules.SUPERVISION,
    "checkpoint": modules.MEMORY,
    "handoff": modules.COMMS,
    "change": modules.TOOLS,
}
_SUPERVISED = ("run.paused", "run.resumed", "run.aborted")
STEPS = {Kind.PHASE: "step", Kind.MODEL: "step", Kind.TOOL: "action"}


def started(call: Execution) -> None:
    if WORKFLOWS.on and call.kind is Kind.PHASE:
        WORKFLOWS.write("phase.started", phase=call.name, **describe.whose(call))
    if ENGINE.on and (step := STEPS.get(call.kind)):
        ENGINE.write(f"{step}.started", **describe.step_start(call), **describe.whose(call))


def finished(call: Execution) -> None:
    if ACTIONS.on:
        used: Mapping[str, object] = describe.model(call) if call.kind is Kind.MODEL else {}
        ACTIONS.write("execution.ended", **{**describe.step(call), **used}, **describe.whose(call))
    if WORKFLOWS.on and call.kind is Kind.PHASE:
        ending = {"phase": call.name, "status": call.status, "seconds": call.seconds}
        WORKFLOWS.write("phase.ended", **ending, **describe.whose(call))
    if GOVERNANCE.on and call.kind is Kind.GUARDRAIL:
        verdict = {"guardrail": call.name, "triggered": call.triggered, "seconds": call.seconds}
        GOVERNANCE.write("guardrail.checked", **verdict, **describe.whose(call))
    if TOOLS.on and call.kind is Kind.TOOL:
        TOOLS.write(
            "tool.called",
            **describe.tool(call),
            risk=call.risk,
            approval_id=call.approval_id,
            calls_in_run=call.run and call.run.totals.tool_calls,
            **describe.whose(call),
        )
    if ENGINE.on and (step := STEPS.get(call.kind)):
        ENGINE.write(f"{step}.ended", **describe.step(call), **describe.whose(call))


def run_changed(run: "LiveRun", kind: str) -> None:
    if SUPERVISION.on and kind in _SUPERVISED:
        SUPERVISION.write(kind, **describe.run(run), **describe.whose(run.call))
    if WORKFLOWS.on and run.kind is Kind.WORKFLOW:
        WORKFLOWS.write(kind, **describe.run(run), **describe.whose(run.call))
    if GOVERNANCE.on and run.call.ended_ns:
        scores = {"risk": run.scores.risk_score, "trust": run.scores.trust_score}
        GOVERNANCE.write("run.scored", **scores, **describe.whose(run.call))


def gate(call: Execution, run: "LiveRun", stop: Exception | None) -> None:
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
        **describe.whose(run.call),
    )


def occurred(execution: Execution | None, kind: str, data: Mapping[str, Any]) -> None:
    module = _MODULE_OF.get(kind.partition(".")[0], ACTIONS)
    if module.on:
        module.write(kind, **{**(describe.whose(execution) if execution else {}), **data})
