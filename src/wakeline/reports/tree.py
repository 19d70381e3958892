"""Arrange stored spans as a tree, though some of them have not ended or never will."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, RunStatus
from wakeline.schema.rows import RunRow
from wakeline.store.spans import SpanRow

_STATUS_OF_RUN = {
    RunStatus.RUNNING.value: ExecutionStatus.RUNNING,
    RunStatus.COMPLETED.value: ExecutionStatus.COMPLETED,
    RunStatus.PENDING_COMMIT.value: ExecutionStatus.COMPLETED,
    RunStatus.FAILED.value: ExecutionStatus.FAILED,
}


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
            start = run.started_ns
            if run.attempt > 1:  # the row keeps the first attempt's start alone
                last_seen = max([start, *starts.values(), *(span.ended_ns for span in ended)])
                is_new_trace = all(span.trace_id != run.trace_id for span in ended)
                start = starts.get(run.trace_id or "", last_seen) if is_new_trace else last_seen
            yield _stand_in(run, start)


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
