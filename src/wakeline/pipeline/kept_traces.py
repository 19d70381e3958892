"""Keep a trace's spans in memory, for `on_finish` and for `Run.trace` when there is no store."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opentelemetry.sdk.trace import ReadableSpan

from wakeline._runtime.faults import count_drop, report
from wakeline._runtime.settings import settings
from wakeline.events import bus
from wakeline.events.subscribe import Unsubscribe, subscribe
from wakeline.otlp.span_rows import as_dict, span_row
from wakeline.pipeline import subscribers
from wakeline.pipeline.records import CallRecord, LiveRun, live
from wakeline.schema.rows import RunRow
from wakeline.store import spans

if TYPE_CHECKING:
    from wakeline.reports.trace import Trace

# A longer trace keeps its newest spans. A run's totals do not depend on them.
MAX_SPANS = 10_000
MAX_CHARACTERS = 64_000_000  # of recorded content

# Each is given every span, with its call or the one that encloses it.
watchers: list[Callable[[ReadableSpan, CallRecord], None]] = []


class _Kept:
    def __init__(self) -> None:
        self.spans: deque[tuple[ReadableSpan, int]] = deque()  # each with its size
        # Each finished run, with its own id and its ancestors'
        self.runs: deque[tuple[RunRow, list[str]]] = deque(maxlen=MAX_SPANS)
        self.lost = self._size = 0

    def add(self, span: ReadableSpan) -> None:
        size = _characters(span) if settings.content_on_spans else 0
        self.spans.append((span, size))
        self._size += size
        while len(self.spans) > MAX_SPANS or self._size > MAX_CHARACTERS:
            _, freed = self.spans.popleft()
            self._size -= freed
            self.lost += 1


def _characters(span: ReadableSpan) -> int:
    return sum([len(value) for value in as_dict(span.attributes).values() if type(value) is str])


# By the outermost execution, so that a trace goes when nothing can ask for it any more.
_kept: WeakKeyDictionary[CallRecord, _Kept] = WeakKeyDictionary()


def on_finish(fn: "Callable[[Trace], object]") -> Unsubscribe:
    """Call `fn` with each trace that this process finishes."""
    return subscribe(fn, bus.FINISHED_TRACE)


def collect(span: ReadableSpan, execution: CallRecord) -> None:
    """Take in a finished span, with its own execution or else the one that encloses it."""
    for watch in watchers:
        watch(span, execution)
    wanted = bus.FINISHED_TRACE in bus.subscribers
    run = execution.run
    if not wanted and (run is None or run.store):
        return
    try:
        outermost = _outermost(execution)
        kept = _kept.get(outermost) or _kept.setdefault(outermost, _Kept())
        kept.add(span)
        if run and run.call is execution and _is_own(span, execution):
            kept.runs.append((run.row(), [each.id for each in run.lineage]))
        ends_trace = wanted and execution is outermost and _is_own(span, execution)
        if ends_trace and subscribers.ASIDE not in execution.labels.taps:
            subscribers.publish(bus.FINISHED_TRACE, _build(kept, run))
    except Exception as error:
        report("keeping a span for its trace", error)


def trace_of(run: LiveRun) -> "Trace":
    """This attempt of the run and its children, as far as it has got."""
    return _build(_kept.get(_outermost(run.call)) or _Kept(), run)


def _is_own(span: ReadableSpan, execution: CallRecord) -> bool:
    return bool(execution.context == span.context)


def _outermost(execution: CallRecord) -> CallRecord:
    while execution.parent:
        execution = execution.parent
    return execution


def _build(kept: _Kept, run: LiveRun | None) -> "Trace":
    from wakeline.reports.trace import build_trace

    lost, kept.lost = kept.lost, 0
    if lost:
        most = f"{MAX_SPANS:,}, and {MAX_CHARACTERS:,} characters of their content"
        count_drop("spans", f"a trace in memory keeps its newest {most}", lost)
    runs = {row.id: row for row, lineage in list(kept.runs) if not run or run.id in lineage}
    rows = [spans.decode((0, *_row(span))) for span, _ in list(kept.spans)]
    if run:
        family = [run, *(each for each in list(live.values()) if run in each.lineage)]
        runs |= {each.id: each.row() for each in family}
        rows = [row for row in rows if row.run_id in runs]
    return build_trace(run.id if run else None, list(runs.values()), rows)


def _row(span: ReadableSpan) -> tuple[object, ...]:
    service = span.resource.attributes.get("service.name")
    return span_row(span, as_dict(span.attributes), str(service))
