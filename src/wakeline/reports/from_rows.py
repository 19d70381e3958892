"""Turn the store's rows, and the scores in them, into public records."""

import json
import time
from collections.abc import Mapping
from typing import Any

from wakeline.schema import attributes as names
from wakeline.schema import labels
from wakeline.schema.enums import ExecutionStatus, Kind, RunStatus
from wakeline.schema.limits import Budget
from wakeline.schema.record import moment
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import RunRecord, SpanEventRecord, SpanRecord, Usage
from wakeline.schema.scores import Risk, Trust
from wakeline.scoring import risk_findings
from wakeline.scoring.trust import Belief, explain
from wakeline.store.spans import SpanRow


def run_record(row: RunRow, passed: bool | None = None) -> RunRecord:
    state = json.loads(row.state)
    seconds = row.seconds
    if row.status == RunStatus.RUNNING and row.attempt == 1:  # the row is as old as its last call
        seconds = max(seconds, (time.time_ns() - row.started_ns) / 1e9)
    return RunRecord(
        id=row.id,
        parent_id=row.parent_id,
        kind=Kind(row.kind),
        agent=row.agent,
        status=RunStatus(row.status),
        reason=row.reason,
        case=row.case_name,
        version=row.version,
        conversation_id=row.conversation_id,
        user_id=row.user_id,
        trace_id=row.trace_id,
        attempts=row.attempt,
        started_at=moment(row.started_ns),
        ended_at=moment(row.ended_ns) if row.ended_ns else None,
        seconds=seconds,
        usage=_usage(row, is_partial=row.unmetered_calls > 0),
        cost=row.cost,
        cost_is_partial=row.unpriced_calls > 0,
        model_calls=row.model_calls,
        tool_calls=row.tool_calls,
        budget=Budget(**state["budget"]) if state.get("budget") else None,
        risk=risk_of(state["scores"]),
        trust=trust_of(state["scores"]),
        labels=labels.decode(row.labels),
        outcome=None if passed is None else "pass" if passed else "fail",
    )


def span_record(row: SpanRow, depth: int) -> SpanRecord:
    events = (
        SpanEventRecord(
            kind=event.name.removeprefix(names.EVENT_PREFIX),
            timestamp=moment(event.time_ns),
            data={k.removeprefix(names.EVENT_PREFIX): v for k, v in event.attributes.items()},
        )
        for event in row.events
    )
    error_type = row.attributes.get(names.ERROR_TYPE)
    return SpanRecord(
        id=row.span_id,
        parent_id=row.parent_id,
        trace_id=row.trace_id,
        run_id=row.run_id,
        kind=Kind(row.kind) if row.kind else None,
        name=row.name,
        status=ExecutionStatus(row.status),
        started_at=moment(row.started_ns),
        ended_at=moment(row.ended_ns) if row.ended_ns else None,
        seconds=(row.ended_ns - row.started_ns) / 1e9 if row.ended_ns else None,
        usage=_usage(row),
        cost=row.cost,
        error_type=None if error_type is None else str(error_type),
        replayed=bool(row.attributes.get(names.TOOL_REPLAYED)),
        events=tuple(events),
        attributes=row.attributes,
        depth=depth,
    )


def _usage(row: RunRow | SpanRow, *, is_partial: bool = False) -> Usage:
    return Usage(
        input=row.input_tokens,
        output=row.output_tokens,
        cache_read=row.cache_read_tokens,
        cache_write=row.cache_write_tokens,
        reasoning=row.reasoning_tokens,
        is_partial=is_partial,
    )


def risk_of(state: Mapping[str, Any]) -> Risk:
    """From the `scores` of a run's stored state."""
    if "shown" in state:
        return Risk(**state["shown"])
    found = state["risk"]["findings"]  # all that the first release stored
    return Risk(score=risk_findings.score(found), reasons=risk_findings.reasons(found))


def trust_of(state: Mapping[str, Any]) -> Trust:
    """From the `scores` of a run's stored state."""
    return trust_record(Belief(*state["trust"]), Belief(*state["confirmed"]))


def trust_record(overall: Belief, confirmed: Belief) -> Trust:
    return Trust(
        score=overall.score,
        expected=overall.expected,
        evidence=overall.good + overall.bad,
        confirmed=confirmed.score,
        reasons=explain(overall, confirmed),
    )
