"""Keep a trace's spans in memory, for `on_finish` and for `Run.trace` when there is no store."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import ReadableSpan

from wakeline._runtime.faults import count_drop, report
from wakeline._runtime.settings import settings
from wakeline.events import bus
from wakeline.events.subscribe import Unsubscribe, subscribe
from wakeline.otlp.plain_spans import EndedSpan, readable
from wakeline.otlp.span_rows import as_dict, characters_in, span_row
from wakeline.pipeline import subscribers
from wakeline.pipeline.records import CallRecord, LiveRun, live
from wakeline.schema.rows import RunRow

if TYPE_CHECKING:
    from wakeline.reports.trace import Trace

# A longer trace keeps its newest spans. A run's totals do not depend on them.
MAX_SPANS = 10_000
MAX_CHARACTERS = 64_000_000  # of recorded content

# Each is given every span, with its call or the one that encloses it.
watchers: list[Callable[[ReadableSpan, CallRecord], None]] = []


class _Kept:
    """It hangs on the outermost call, so that a trace goes when nothing can ask for it any more."""

    def __init__(self) -> None:
        self.spans: deque[EndedSpan] = deque()
        # Each finished run inside that call, with its own id and its ancestors'
        self.runs: deque[tuple[RunRow, list[str]]] = deque(maxlen=MAX_SPANS)
        self.lost = self._size = 0

    def add(self, span: EndedSpan) -> None:
        spans = self.spans
        spans.append(span)
        if settings.content_on_spans:
            self._size += characters_in(span)
        while len(spans) > MAX_SPANS or (self._size > MAX_CHARACTERS and spans):
            oldest = spans.popleft()
            if self._size:
                self._size = max(self._size - characters_in(oldest), 0)
            self.lost += 1


def on_finish(fn: "Callable[[Trace], object]") -> Unsubscribe:
    """Call `fn` with each trace that this process finishes."""
    return subscribe(fn, bus.FINISHED_TRACE)


def collect(span: EndedSpan, execution: CallRecord) -> None:
    """Take in a finished span, with its own execution or else the one that encloses it."""
    for watch in watchers:
        watch(readable(span), execution)
    wanted = bus.FINISHED_TRACE in bus.subscribers
    run = execution.run
    if not wanted and (run is None or run.store):
        return
    try:
        outermost = execution
        while outermost.parent:
            outermost = outermost.parent
        if (kept := outermost.kept) is None:
            made = _Kept()  # first, since another thread may have its turn during that call
            kept = outermost.kept = outermost.kept or made
        kept.add(span)
        if execution is not outermost:
            if run and run.call is execution and _is_own(span, execution):
                kept.runs.append((run.row(), [each.id for each in run.lineage]))
        elif wanted and _is_own(span, execution) and subscribers.ASIDE not in execution.labels.taps:
            subscribers.publish(bus.FINISHED_TRACE, _build(kept, run))
    except Exception as error:
        report("keeping a span for its trace", error)


def trace_of(run: LiveRun) -> "Trace":
    """This attempt of the run and its children, as far as it has got."""
    *_, outermost = run.call.outwards()
    return _build(outermost.kept or _Kept(), run)


def _is_own(span: EndedSpan, execution: CallRecord) -> bool:
    return bool(execution.context == span.context)


def _build(kept: _Kept, run: LiveRun | None) -> "Trace":
    from wakeline.reports.trace import build_trace
    from wakeline.store import spans

    lost, kept.lost = kept.lost, 0
    if lost:
        most = f"{MAX_SPANS:,}, and {MAX_CHARACTERS:,} characters of their content"
        count_drop("spans", f"a trace in memory keeps its newest {most}", lost)
    runs = {row.id: row for row, lineage in list(kept.runs) if not run or run.id in lineage}
    rows = [spans.decode((0, *_row(span))) for span in list(kept.spans)]
    if run:
        family = [run, *(each for each in list(live.values()) if run in each.lineage)]
        runs |= {each.id: each.row() for each in family}
        rows = [row for row in rows if row.run_id in runs]
    return build_trace(run.id if run else None, list(runs.values()), rows)


def _row(span: EndedSpan) -> tuple[object, ...]:
    service = span.resource.attributes.get("service.name")
    return span_row(span, as_dict(span.attributes), str(service))
