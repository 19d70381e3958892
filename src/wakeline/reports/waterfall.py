"""A page of a trace as bars on a time axis: its spans, their events, and the waits for people."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, pairwise

from wakeline.reports import captions
from wakeline.reports.captions import Segment
from wakeline.reports.from_rows import run_record, span_record
from wakeline.reports.trace import arrange
from wakeline.reports.trace_pages import TracePage
from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, ApprovalStatus, Kind
from wakeline.schema.record import moment
from wakeline.schema.runs import RunRecord, SpanRecord
from wakeline.store.approvals import ApprovalRow

WIDEST_WAIT = 0.2  # of the time at work, or an hour's wait would leave the calls no room


@dataclass
class Bar:
    """`kind` is a span's, or `span`, `event` or `wait`."""

    id: str
    kind: str
    name: str
    start_ns: int
    end_ns: int
    notes: list[Segment] = field(default_factory=list)
    span: SpanRecord | None = None
    run: RunRecord | None = None  # that it is an attempt of
    attempt: int | None = None  # if the run has several
    approval_id: str | None = None
    is_unpriced: bool = False
    is_own: bool = True  # of this page, and not only above something that is
    depth: int = 0
    children: list["Bar"] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9

    @property
    def has_failed(self) -> bool:
        return any(note.tone == "bad" for note in self.notes)

    @property
    def is_billed(self) -> bool:
        """A request that was refused costs nothing, and a wrapper's bill is on the call inside."""
        known = self.span and (self.span.cost, self.span.usage.total) != (None, None)
        return bool(known) or self.is_unpriced

    @property
    def is_partly_priced(self) -> bool:
        return self.span is not None and names.COST_LEAVES_OUT in self.span.attributes


class Scale:
    """From a time to a share of the axis, in percent. Long waits are drawn short."""

    def __init__(self, bars: Sequence[Bar]) -> None:
        self._times = sorted({ns for bar in bars for ns in (bar.start_ns, bar.end_ns)}) or [0]
        self._times += [self._times[0] + 1] * (len(self._times) == 1)
        waits = [range(bar.start_ns, bar.end_ns) for bar in bars if bar.kind == "wait"]
        pieces = [(b - a, any(a in wait for wait in waits)) for a, b in pairwise(self._times)]
        most = WIDEST_WAIT * sum(length for length, is_wait in pieces if not is_wait)
        widths = [min(length, most) if is_wait and most else length for length, is_wait in pieces]
        self.is_shortened = widths != [length for length, _ in pieces]
        whole = sum(widths)
        self._places = [100 * place / whole for place in accumulate(widths, initial=0)]
        self.started_at: datetime = moment(self._times[0])
        self._offsets = [float(ns - self._times[0]) for ns in self._times]

    def at(self, ns: int) -> float:
        return round(_between(ns - self._times[0], self._offsets, self._places), 2)

    def seconds_at(self, place: float) -> float:
        return _between(place, self._places, self._offsets) / 1e9


def _between(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    after = bisect_right(xs, x)
    if after in (0, len(xs)):
        return ys[-1] if after else ys[0]
    share = (x - xs[after - 1]) / (xs[after] - xs[after - 1])
    return ys[after - 1] + share * (ys[after] - ys[after - 1])


class Waterfall:
    """With `spans_only`, as under a filter, it has no events and no waits."""

    def __init__(
        self, page: TracePage, approvals: Iterable[ApprovalRow] = (), *, spans_only: bool = False
    ) -> None:
        self.page = page
        self._window = range(0) if spans_only else page.window
        self._attempts: defaultdict[str, list[Bar]] = defaultdict(list)
        top = self._tree()
        self._add_waits(top, approvals)
        self.bars = _pruned(top)
        # On one page of many, the bars around the others reach far beyond it.
        measured = [bar for bar in self.bars if page.pages == 1 or not bar.children]
        self.scale = Scale(measured)

    def find(self, span_id: str | None) -> Bar | None:
        return next((bar for bar in self.bars if bar.span and bar.id == span_id), None)

    def _tree(self) -> list[Bar]:
        page, now = self.page, time.time_ns()
        runs = {row.id: run_record(row) for row in page.runs}
        own = {span.seq for span in page.own}
        top: list[Bar] = []
        path: list[Bar] = []
        for row, depth in arrange(page.runs, [*page.own, *page.above]):
            span = span_record(row, depth)
            bar = Bar(span.id, row.kind or "span", span.name, row.started_ns, row.ended_ns)
            bar.span, bar.is_unpriced = span, row.kind == Kind.MODEL and row.gap is not None
            bar.approval_id = span.attributes.get(names.APPROVAL_ID)
            bar.is_own = row.seq in own if row.seq else row.started_ns in self._window
            if span.kind in RUN_KINDS and (run := runs.get(span.run_id or "")):
                bar.run = run
                self._attempts[run.id].append(bar)
            else:
                bar.notes = list(captions.of_span(span, None, latest=False))
            for number, (event, stored) in enumerate(zip(span.events, row.events, strict=True)):
                is_wait = event.kind in ("approval.requested", "approval.decided")
                is_here = stored.time_ns in self._window or (bar.is_own and not bar.run)
                if is_here and not (is_wait or captions.is_implied(event, span)):
                    label, details = captions.of_event(event)
                    times, notes = (stored.time_ns,) * 2, [label._replace(text=details)]
                    bar.children += [Bar(f"{span.id}-{number}", "event", label.text, *times, notes)]
            del path[depth:]
            for each in (*path, bar):  # an attempt that crashed lasted as long as its calls
                if each.span and not each.span.ended_at:
                    each.end_ns = max(each.end_ns, row.started_ns, row.ended_ns)
            (path[-1].children if path else top).append(bar)
            path.append(bar)
        for attempts in self._attempts.values():
            _caption_attempts(attempts, now)
        return top

    def _add_waits(self, top: list[Bar], approvals: Iterable[ApprovalRow]) -> None:
        waits = []
        for asked in approvals:
            begun = [b for b in self._attempts[asked.caller_id] if b.start_ns <= asked.requested_ns]
            if begun and asked.requested_ns in self._window:
                waits.append(_approval_wait(asked, begun[-1]))
                begun[-1].children.append(waits[-1])
        for one, next_one in list(pairwise(top)):
            if one.run and one.run is next_one.run:
                covered = (w.end_ns for w in waits if w.start_ns <= one.end_ns)
                since = max([one.end_ns, *covered])
                if since < next_one.start_ns and since in self._window:
                    name = "until it was continued"
                    top.append(Bar(f"after-{one.id}", "wait", name, since, next_one.start_ns))


def _caption_attempts(attempts: list[Bar], now: int) -> None:
    attempts.sort(key=lambda bar: bar.start_ns)
    for number, bar in enumerate(attempts, 1):
        assert bar.span and bar.run
        is_latest = bar is attempts[-1]
        bar.notes = list(captions.of_span(bar.span, bar.run, latest=is_latest))
        if bar.run.attempts > 1:
            bar.attempt = bar.run.attempts if is_latest else number
        if is_latest and not bar.run.ended_at:
            bar.end_ns = max(bar.end_ns, now)


def _approval_wait(asked: ApprovalRow, attempt: Bar) -> Bar:
    end = asked.decided_ns or min(asked.expires_ns, time.time_ns())
    if asked.status in (ApprovalStatus.WAIVED, ApprovalStatus.CANCELLED):  # neither has a time
        end = asked.requested_ns if asked.waived else attempt.end_ns
    said = captions.verdict(asked.status)
    if asked.decided_by:
        said = said._replace(text=f"{said.text} by {asked.decided_by}")
    times = asked.requested_ns, max(end, asked.requested_ns)
    return Bar(asked.id, "wait", f"approval of {asked.tool}", *times, [said], approval_id=asked.id)


def _pruned(top: list[Bar]) -> list[Bar]:
    """In the order of the tree, without the bars that have nothing of this page in them."""
    bars = list(_walk(top))
    for bar in reversed(bars):
        bar.children = [child for child in bar.children if child.is_own or child.children]
    return [bar for bar in bars if bar.is_own or bar.children]


def _walk(top: list[Bar]) -> Iterator[Bar]:
    def last_first(bars: list[Bar]) -> list[Bar]:
        return sorted(bars, key=lambda bar: bar.start_ns)[::-1]

    stack = last_first(top)
    while stack:
        yield (bar := stack.pop())
        for child in bar.children:
            child.depth = bar.depth + 1
        stack += last_first(bar.children)
