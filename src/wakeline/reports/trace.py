"""A run's trace, built from rows: the store's, or those of a run that has just ended."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from wakeline.pricing.totals import Totals, gap_of
from wakeline.reports.drawing import draw
from wakeline.reports.records import run_record, span_record
from wakeline.reports.tree import arrange
from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, Kind, RunStatus
from wakeline.schema.rows import RunRow, Tokens
from wakeline.schema.runs import SpanRecord, TraceRecord, Usage
from wakeline.store.spans import SpanRow


class Trace(TraceRecord):
    """All the attempts of a run and its descendants, or one trace's calls outside any run."""

    def pretty(self, *, content: bool = False, width: int | None = None) -> str:
        """A tree, as plain text. `content` adds what was captured; `width` wraps the details."""
        lines = draw(self, content=content, width=width)
        return "\n".join("".join(piece.text for piece in line) for line in lines)

    def to_json(self, *, indent: int | None = 2) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=indent)

    def __str__(self) -> str:
        return self.pretty()


def build_trace(run_id: str | None, runs: Sequence[RunRow], spans: Sequence[SpanRow]) -> Trace:
    """`runs` and `spans` come in any order. With no `run_id`, there must be a span."""
    records = {row.id: run_record(row) for row in runs}
    tree = [span_record(row, depth) for row, depth in arrange(runs, spans)]
    run = records.pop(run_id) if run_id else None
    if run is None:
        totals = _totals(spans, tree)
    else:
        totals = {name: getattr(run, name) for name in _SHARED_WITH_RUN}
    return Trace(
        run_id=run_id,
        agent=run.agent if run else None,
        **totals,
        output=_output(run_id, tree),
        trace_ids=list(dict.fromkeys(span.trace_id for span in tree if span.trace_id)),
        run=run,
        descendants=sorted(records.values(), key=lambda child: child.started_at),
        spans=tree,
    )


_SHARED_WITH_RUN = ("status", "started_at", "seconds", "usage", "cost", "cost_is_partial")


def _totals(rows: Sequence[SpanRow], spans: list[SpanRecord]) -> dict[str, Any]:
    totals = Totals()
    for row in rows:
        if row.kind == Kind.MODEL:
            tokens = None if row.tokens == Tokens() else row.tokens
            operation = row.attributes.get(names.OPERATION, "")
            replied = names.TIME_TO_FIRST_CHUNK in row.attributes
            totals.add(tokens, row.cost, gap_of(row.status, operation, tokens, row.cost, replied))
    started: datetime = min(span.started_at for span in spans)
    failed = any(span.status is ExecutionStatus.FAILED and not span.depth for span in spans)
    return {
        "status": RunStatus.FAILED if failed else RunStatus.COMPLETED,
        "started_at": started,
        "seconds": (max(span.ended_at or started for span in spans) - started).total_seconds(),
        "usage": Usage(**totals.tokens._asdict(), is_partial=totals.unmetered_calls > 0),
        "cost": totals.cost,
        "cost_is_partial": totals.unpriced_calls > 0,
    }


def _output(run_id: str | None, spans: list[SpanRecord]) -> Any:
    own = [span for span in spans if span.run_id == run_id and span.kind in RUN_KINDS]
    recorded = own[-1].attributes.get(names.RUN_OUTPUT) if own else None
    with suppress(TypeError, ValueError):
        return json.loads(recorded)  # type: ignore[arg-type]
    return recorded
