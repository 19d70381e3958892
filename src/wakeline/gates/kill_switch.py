"""Whether a kill switch covers a call, and what the call then raises."""

from wakeline.gates.rule_book import caller_of
from wakeline.pipeline.records import CallRecord
from wakeline.schema.errors import ApprovalDenied, RunPaused
from wakeline.schema.fleet_rules import SwitchRule


def covering(call: CallRecord, switches: list[SwitchRule]) -> SwitchRule | None:
    """A switch that pauses goes before a tool's, which the agent could work around."""
    caller = caller_of(call)
    names = {call.kind.value: (call.name, *call.aliases), "agent": caller.agents}
    found = [
        switch
        for switch in switches
        if any(map(switch.names, names.get(switch.kind, ()))) and caller.matches(switch.where)
    ]
    return min(found, key=lambda switch: switch.kind == "tool", default=None)


def denial(call: CallRecord, switch: SwitchRule) -> ApprovalDenied:
    """A model may be told this, so it names no person and no label."""
    message = f"the tool {switch.name} is disabled{_because(switch)}"
    return ApprovalDenied(message, run_id=call.run.root.id if call.run else None, approval_id=None)


def pause(call: CallRecord, switch: SwitchRule) -> RunPaused:
    run_id = call.run.root.id if call.run else None
    by = f" by {switch.by}" if switch.by else ""
    then = f", then continue with context(run_id={run_id!r})" if run_id else ""
    message = f"{switch} was disabled{by}{_because(switch)}. Lift that with `wakeline enable`{then}"
    return RunPaused(message, run_id=run_id, disabled=True)


def _because(switch: SwitchRule) -> str:
    return f": {switch.reason.rstrip('.')}" if switch.reason else ""
