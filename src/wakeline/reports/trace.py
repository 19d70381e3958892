"""A run's trace as a tree of spans, built from the store's rows or those of a run just ended."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from wakeline.pricing.totals import Totals
from wakeline.reports import notebook as _notebook  # noqa: F401 - draws the results
from wakeline.reports.from_rows import run_record, span_record
from wakeline.reports.trace_text import as_plain, draw
from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, Kind, RunStatus
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import SpanRecord, TraceRecord, Usage
from wakeline.store.spans import SpanRow

_STATUS_OF_RUN = {
    RunStatus.RUNNING.value: ExecutionStatus.RUNNING,
    RunStatus.COMPLETED.value: ExecutionStatus.COMPLETED,
    RunStatus.PENDING_COMMIT.value: ExecutionStatus.COMPLETED,
    RunStatus.FAILED.value: ExecutionStatus.FAILED,
}


class Trace(TraceRecord):
    """All the attempts of a run and its descendants, or one trace's calls outside any run."""

    def pretty(self, *, content: bool = False, width: int | None = None) -> str:
        """A tree, as plain text. `content` adds what was captured; `width` wraps the details."""
        return as_plain(draw(self, content=content, width=width))

    def to_json(self, *, indent: int | None = 2) -> str:
        """All of its fields, as JSON text. With `indent=None`, that is one line."""
        return json.dumps(self.model_dump(mode="json"), indent=indent)

    def __str__(self) -> str:
        return self.pretty()


def build_trace(
    run_id: str | None,
    runs: Sequence[RunRow],
    spans: Sequence[SpanRow],
    outcomes: Mapping[str, bool] | None = None,
) -> Trace:
    """`runs` and `spans` come in any order. With no `run_id`, there must be a span."""
    records = {row.id: run_record(row, (outcomes or {}).get(row.id)) for row in runs}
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
            totals.add(row.tokens, row.cost, row.gap)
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


def arrange(runs: Sequence[RunRow], spans: Sequence[SpanRow]) -> Iterator[tuple[SpanRow, int]]:
    """Each span with its depth, parents first and siblings by start.

    A span is stored when it ends. So a run that is still going, or crashed, gets a stand-in whose
    `ended_ns` may be 0, and a span whose parent is missing hangs from its run.
    """
    by_id = {run.id: run for run in runs}
    ordered = sorted([*spans, *_stand_ins(by_id, spans)], key=lambda span: span.started_ns)
    places = {(span.trace_id, span.span_id): place for place, span in enumerate(ordered)}
    attempts: defaultdict[str | None, list[int]] = defaultdict(list)
    for place, span in enumerate(ordered):
        if span.kind in RUN_KINDS and span.run_id:
            attempts[span.run_id].append(place)

    def parent_of(span: SpanRow) -> int | None:
        if (place := places.get((span.trace_id, span.parent_id or ""))) is not None:
            return place
        owner = span.run_id
        if span.kind in RUN_KINDS:
            owner = by_id[owner].parent_id if owner in by_id else None
        candidates = attempts.get(owner, [])
        same_trace = [p for p in candidates if ordered[p].trace_id == span.trace_id] or candidates
        earlier = [p for p in same_trace if ordered[p].started_ns <= span.started_ns]
        return earlier[-1] if earlier else next(iter(same_trace), None)

    children: defaultdict[int | None, list[int]] = defaultdict(list)
    for place, span in enumerate(ordered):
        children[parent_of(span)].append(place)

    seen: set[int] = set()
    # After the roots, whatever they do not reach: only ids that form a cycle can do that.
    for root in (*children[None], *range(len(ordered))):
        stack: list[tuple[int, SpanRow | None, int]] = [(root, None, 0)]
        while stack:
            place, parent, depth = stack.pop()
            if place not in seen:
                seen.add(place)
                span = ordered[place]
                if parent and span.parent_id != parent.span_id:
                    span = span._replace(parent_id=parent.span_id)
                yield span, depth
                stack += [(child, span, depth + 1) for child in reversed(children.get(place, ()))]


def _stand_ins(runs: Mapping[str, RunRow], spans: Sequence[SpanRow]) -> Iterator[SpanRow]:
    own: defaultdict[str | None, list[SpanRow]] = defaultdict(list)
    first_ns: defaultdict[str | None, dict[str, int]] = defaultdict(dict)  # by run, then trace
    for span in spans:
        if span.kind in RUN_KINDS:
            own[span.run_id].append(span)
        starts = first_ns[span.run_id]
        starts[span.trace_id] = min(span.started_ns, starts.get(span.trace_id, span.started_ns))

    for run in runs.values():
        ended, starts = own[run.id], first_ns[run.id]
        earliest = min(starts.values(), default=None)
        for trace_id in starts.keys() - {run.trace_id, *(span.trace_id for span in ended)}:
            if run.attempt > 1:  # an earlier attempt, whose process died
                dead = run._replace(status=RunStatus.FAILED, reason="crashed", ended_ns=None)
                start = run.started_ns if starts[trace_id] == earliest else starts[trace_id]
                yield _stand_in(dead._replace(trace_id=trace_id, span_id=None), start)
        if all(span.span_id != run.span_id for span in ended):
            yield _stand_in(run, _latest_start(run, ended, starts))


def _latest_start(run: RunRow, ended: list[SpanRow], starts: dict[str, int]) -> int:
    if run.attempt == 1:
        return run.started_ns
    if continued_ns := json.loads(run.state).get("continued_ns"):
        return int(continued_ns)
    # The first release kept only the first attempt's start.
    last_seen = max([run.started_ns, *starts.values(), *(span.ended_ns for span in ended)])
    if any(span.trace_id == run.trace_id for span in ended):
        return last_seen
    return starts.get(run.trace_id or "", run.ended_ns or last_seen)


def _stand_in(run: RunRow, started_ns: int) -> SpanRow:
    known = {
        names.RUN_STATUS: run.status,
        names.REASON: run.reason,
    }
    blank = SpanRow._make([None] * len(SpanRow._fields))
    return blank._replace(
        trace_id=run.trace_id or "",
        span_id=run.span_id or f"{run.id}:{started_ns}",
        run_id=run.id,
        kind=run.kind,
        name=run.agent,
        status=_STATUS_OF_RUN.get(run.status, ExecutionStatus.STOPPED),
        started_ns=started_ns,
        ended_ns=max(run.ended_ns, started_ns) if run.ended_ns else 0,
        attributes={name: value for name, value in known.items() if value is not None},
        events=(),
        links=(),
    )
