"""Read runs back from the store. None of this needs `instrument()`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from wakeline.reports.from_rows import run_record
from wakeline.reports.trace import Trace, build_trace
from wakeline.schema.enums import RUN_KINDS
from wakeline.schema.errors import ConfigurationError, RunNotFound
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import Inspection, RecordedOutcome, RunRecord
from wakeline.schema.times import Moment, nanoseconds
from wakeline.store import (
    Tx,
    active,
    caches,
    change_tables,
    named_scores,
    oversight_tables,
    remote_runs,
    run_table,
    score_tables,
    spans,
)
from wakeline.store.spans import SpanRow


def get_trace(run_id: str) -> Trace:
    """A run's trace, so far. It takes an id, the start of one, `"last"`, or a trace's id."""
    with active.require().reading() as tx:
        return _trace(tx, run_id)


def inspect(run_id: str) -> Inspection:
    """A run with its calls, approvals, scores, changes and checkpoint, at one moment.

    It takes an id, the start of one, or `"last"`.
    """
    caches.evict_expired()
    with active.require().reading() as tx:
        return _inspection(tx, _trace_of_run(tx, _resolve(tx, run_id)))


def inspect_trace(run_id: str) -> tuple[Trace, Inspection | None]:
    """Both views, from one snapshot. Calls outside any run have nothing to inspect."""
    with active.require().reading() as tx:
        trace = _trace(tx, run_id)
        return trace, _inspection(tx, trace) if trace.run else None


def run_with_id(typed: str) -> RunRecord | None:
    """By its whole id, or by the short form of a generated one."""
    with active.require().reading() as tx:
        row = run_table.get(tx, typed)
        if not row and re.fullmatch("[0-9a-fA-F]{8,}", typed):
            with suppress(RunNotFound):
                row = run_table.resolve(tx, typed)
        if not row:
            return None
        passed = score_tables.outcomes_of(tx, [row.id]).get(row.id)
        return run_record(remote_runs.included(tx, [row])[0], passed)


def list_traces_outside_runs(*, since: Moment | None = None, limit: int) -> list[Trace]:
    """Newest first."""
    with active.require().reading() as tx:
        found = spans.traces_outside_runs(
            tx, since_ns=nanoseconds(since, "since"), limit=min(limit, 2**31)
        )
        return [build_trace(None, [], spans.outside_runs(tx, trace_id)) for trace_id in found]


def _resolve(tx: Tx, run_id: object) -> RunRow:
    if not isinstance(run_id, str):
        raise ConfigurationError(f"run_id must be a string, not {type(run_id).__name__}")
    return run_table.resolve(tx, run_id)


def _trace(tx: Tx, ref: str) -> Trace:
    try:
        return _trace_of_run(tx, _resolve(tx, ref))
    except RunNotFound as error:
        typed = ref.strip().lower()
        if typed == "last":
            found = spans.traces_outside_runs(tx, limit=1)
        elif run_table.where(tx, "id >= ? AND id < ? LIMIT 1", [typed, typed + "\U0010ffff"]):
            raise  # several runs start so
        else:
            found = spans.traces_starting_with(tx, typed)
        if not found:
            raise
        if len(found) > 1:
            raise RunNotFound(
                f"more than one trace starts with {typed!r}: give more of its id"
            ) from error
    trace = _whole_trace(tx, found[0])
    top = [span for span in trace.spans if not span.depth]
    if (
        len(top) == 1
        and top[0].kind in RUN_KINDS
        and (row := run_table.get(tx, top[0].run_id or ""))
    ):
        return _trace_of_run(tx, row)
    return trace


def _trace_of_run(tx: Tx, row: RunRow) -> Trace:
    family = remote_runs.included(tx, [row, *run_table.descendants(tx, row.id)])
    own = spans.of_runs(tx, (member.id for member in family))
    outcomes = score_tables.outcomes_of(tx, [member.id for member in family])
    outside = [
        span
        for trace_id in {span.trace_id for span in own}
        for span in spans.where(tx, "trace_id = ? AND run_id IS NULL", [trace_id])
    ]
    return build_trace(row.id, family, [*own, *served_elsewhere(own, outside)], outcomes)


def served_elsewhere(own: list[SpanRow], outside: list[SpanRow]) -> Iterator[SpanRow]:
    """What other processes that share the store, such as MCP servers, did under these spans."""
    below = defaultdict(list)
    for span in outside:
        below[span.trace_id, span.parent_id].append(span)
    reached = list(own) if below else []
    for parent in reached:
        for span in below.pop((parent.trace_id, parent.span_id), ()):
            reached.append(span)
            yield span


def _whole_trace(tx: Tx, trace_id: str) -> Trace:
    found = spans.of_trace(tx, trace_id)
    rows = (run_table.get(tx, run_id) for run_id in {span.run_id for span in found} if run_id)
    return build_trace(None, [row for row in rows if row and row.trace_id == trace_id], found)


def _inspection(tx: Tx, trace: Trace) -> Inspection:
    assert trace.run
    ids = [trace.run.id, *(child.id for child in trace.descendants)]
    approvals = {
        asked.id: asked for run_id in ids for asked in oversight_tables.approvals(tx, run_id)
    }
    calls = (span for span in trace.spans if span.kind and span.kind not in RUN_KINDS)
    executions = [span for span in calls if span.run_id]
    outcome = score_tables.outcome_of(tx, trace.run.id)
    scores = named_scores.of_run(tx, trace.run_id or "")
    return Inspection(
        scores={row.name: row.value for row in scores},
        score_notes={row.name: row.note for row in scores if row.note},
        run=trace.run,
        children=[child for child in trace.descendants if child.parent_id == trace.run.id],
        executions=sorted(executions, key=lambda execution: execution.started_at),
        latest_checkpoint=oversight_tables.latest_checkpoint(tx, trace.run.id),
        escalations=oversight_tables.escalations(tx, ids),
        approvals=sorted(approvals.values(), key=lambda asked: asked.requested_at),
        commits=oversight_tables.commits(tx, ids)[::-1],
        changes=change_tables.of_runs(tx, ids),
        outcome=RecordedOutcome(passed=outcome[0], note=outcome[1]) if outcome else None,
    )
