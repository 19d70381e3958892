"""What an event says about a run or an execution: names, counts and timings, never content."""

from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema import events
from wakeline.schema.rows import RunRow, Tokens


def whose(execution: CallRecord) -> dict[str, str | None]:
    run, span = execution.run, execution.context
    return {
        "run_id": run.id if run else None,
        "agent": run.agent if run else None,
        "trace_id": f"{span.trace_id:032x}" if span.is_valid else None,
        "span_id": f"{span.span_id:016x}" if span.is_valid else None,
    }


def run(run: LiveRun) -> events.RunData:
    totals, tokens = run.totals, run.totals.tokens
    return {
        "kind": run.kind,
        "status": run.status,
        "reason": run.reason,
        "parent_run_id": run.parent_id,
        "attempt": run.attempt,
        "seconds": run.seconds,
        "model_calls": totals.model_calls,
        "tool_calls": totals.tool_calls,
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cost": totals.cost,
        "cost_is_partial": totals.unpriced_calls > 0 or run.has_remote_child,
    }


def stored_run(row: RunRow) -> events.RunData:
    return {
        "kind": row.kind,
        "status": row.status,
        "reason": row.reason,
        "parent_run_id": row.parent_id,
        "attempt": row.attempt,
        "seconds": row.seconds,
        "model_calls": row.model_calls,
        "tool_calls": row.tool_calls,
        "input_tokens": row.input_tokens,
        "output_tokens": row.output_tokens,
        "cost": row.cost,
        "cost_is_partial": row.unpriced_calls > 0,
    }


def _ended(call: CallRecord) -> events.Ended:
    return {"status": call.status, "seconds": call.seconds, "error_type": call.error_type}


def model(call: CallRecord) -> events.ModelData:
    tokens = call.tokens or Tokens()
    return {
        "model": call.model,
        "provider": call.provider,
        "operation": call.operation,
        **_ended(call),
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "reasoning_tokens": tokens.reasoning,
        "cost": call.cost,
        "cost_is_partial": call.gap is not None,
        "first_chunk_seconds": call.first_chunk_seconds,
        "retries": call.retries,
    }


def tool_start(call: CallRecord) -> events.ToolStartData:
    return {"tool": call.name, "call_id": call.call_id}


def tool(call: CallRecord) -> events.ToolData:
    return {
        **tool_start(call),
        **_ended(call),
        "error_expected": call.error_expected,
        "replayed": call.replayed,
    }


def handoff_start(call: CallRecord) -> events.HandoffStartData:
    return {"to": call.name, "reason": call.reason}


def handoff(call: CallRecord) -> events.HandoffData:
    return {**handoff_start(call), **_ended(call)}


def step_start(call: CallRecord) -> events.StepStartData:
    return {"kind": call.kind, "name": call.name}


def step(call: CallRecord) -> events.StepData:
    return {**step_start(call), **_ended(call)}
