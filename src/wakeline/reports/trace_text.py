"""Draw a trace as lines of toned text, which the terminal colours and `pretty()` does not."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from rich.cells import cell_len

from wakeline.reports import captions
from wakeline.reports.captions import Segment
from wakeline.schema.enums import RUN_KINDS, Kind
from wakeline.schema.formats import (
    format_cost,
    format_duration,
    format_time,
    format_tokens,
    plural,
    printable,
    short_id,
)
from wakeline.schema.runs import SpanEventRecord, SpanRecord, TraceRecord

Line = list[Segment]
_Content = list[tuple[str, str]]

_WIDEST_LABEL = 48  # a longer one pushes its own time to the right, and no other
_NARROWEST_TEXT = 24


@dataclass
class _Row:
    at: datetime
    label: list[Segment]
    time: str
    details: list[Segment]
    content: _Content = field(default_factory=list)
    children: list["_Row"] = field(default_factory=list)


def draw(trace: TraceRecord, *, content: bool = False, width: int | None = None) -> Iterator[Line]:
    yield from _flow([], "", _title(trace), width)
    yield from _flow([], "", _totals(trace), width)
    top = _rows(trace, content)
    if trace.run and len(top) == 1:  # the heading stands for it
        yield from _content(top[0], "", width)
        top = top[0].children
    placed = list(_place(top))
    column = min(max((_label_width(*row[:2]) for row in placed), default=0), _WIDEST_LABEL)
    times = max((len(row.time) for row, _, _ in placed), default=0)
    for row, branch, trunk in placed:
        padding = " " * (max(column - _label_width(row, branch), 0) + 2)
        start = [
            Segment(branch, "faint"),
            *row.label,
            Segment(padding + row.time.rjust(times), "faint"),
        ]
        trunk += "│  " if row.children else "   "
        yield from _flow(start, trunk, row.details, width)
        yield from _content(row, trunk, width)
    if trace.output is not None and not content:
        yield from _flow(
            [Segment("output", "faint")], "", [Segment(captions.brief(trace.output))], width
        )
    for note in captions.footnotes(trace.spans, trace.run):
        yield from _flow([], "", [Segment(note, "warning")], width)


def _title(trace: TraceRecord) -> list[Segment]:
    started = Segment(format_time(trace.started_at), "faint")
    if trace.run is None:
        return [
            Segment(f"trace {trace.trace_ids[0]}", "strong"),
            Segment("outside any run"),
            started,
        ]
    run = trace.run
    name = Segment(f"{run.kind} {run.agent}", "strong")
    return [name, Segment(f"run {run.id}", "faint"), captions.verdict(run.status, run.reason)]


def _totals(trace: TraceRecord) -> list[Segment]:
    usage = trace.usage
    total = format_tokens(usage.total, usage.is_partial)
    return [
        Segment(format_duration(trace.seconds)),
        Segment(
            f"tokens {total}"
            if usage.total is None
            else f"{total} tokens: {captions.tokens(usage)}"
        ),
        Segment(f"cost {format_cost(trace.cost, trace.cost_is_partial)}"),
    ]


def _rows(trace: TraceRecord, content: bool) -> list[_Row]:
    runs = {run.id: run for run in (trace.run, *trace.descendants) if run}
    attempts = Counter(span.run_id for span in trace.spans if span.kind in RUN_KINDS)
    drawn: defaultdict[str | None, int] = defaultdict(int)
    conversations: dict[str | None, _Content] = {}
    top: list[_Row] = []
    path: list[_Row] = []
    for span in trace.spans:
        run = runs.get(span.run_id or "")
        is_run = span.kind in RUN_KINDS
        drawn[span.run_id] += is_run
        latest = drawn[span.run_id] == attempts[span.run_id]
        row = _Row(
            span.started_at,
            [
                Segment(f"{span.kind or 'span'} ", "faint"),
                Segment(printable(span.name), "strong" if is_run else ""),
            ],
            "" if span.seconds is None else format_duration(span.seconds),
            list(captions.of_span(span, run, latest=latest)),
        )
        if content:
            row.content = said = list(captions.content_of(span))
            if span.kind is Kind.MODEL:
                row.content = _news(said, conversations.get(span.run_id, []))
                conversations[span.run_id] = said
        if is_run and run is trace.run is not None and attempts[span.run_id] > 1:
            row.label = [Segment(f"attempt {drawn[span.run_id]}", "strong")]
            row.details.append(Segment(format_time(span.started_at), "faint"))
        elif is_run and run:
            row.details.append(Segment(f"run {short_id(run.id)}", "faint"))
        row.children += (
            _event_row(e, span) for e in span.events if not captions.is_implied(e, span)
        )
        del path[span.depth :]
        (path[-1].children if path else top).append(row)
        path.append(row)
    return top


def _news(said: _Content, before: _Content) -> _Content:
    """Each call repeats the conversation so far, which the call before has shown."""
    if before and len(said) > len(before) and said[: len(before)] == before:
        return [("earlier", f"the {plural(len(before), 'message')} above"), *said[len(before) :]]
    return said


def _event_row(event: SpanEventRecord, span: SpanRecord) -> _Row:
    label, details = captions.of_event(event)
    after = format_duration(max((event.timestamp - span.started_at).total_seconds(), 0))
    named = label._replace(text=printable(label.text))
    return _Row(event.timestamp, [named], f"+{after}", [Segment(details)] if details else [])


def _place(top: list[_Row]) -> Iterator[tuple[_Row, str, str]]:
    """Each row with the branch before it, and the trunk that continues below it."""

    def last_first(rows: list[_Row], above: str) -> list[tuple[_Row, str, bool]]:
        ordered = sorted(rows, key=lambda row: row.at)
        return [(row, above, row is ordered[-1]) for row in reversed(ordered)]

    stack = last_first(top, "")
    while stack:
        row, above, is_last = stack.pop()
        trunk = above + ("   " if is_last else "│  ")
        yield row, above + ("└─ " if is_last else "├─ "), trunk
        stack += last_first(row.children, trunk)


def _label_width(row: _Row, branch: str) -> int:
    return len(branch) + sum(cell_len(piece.text) for piece in row.label)


def _content(row: _Row, trunk: str, width: int | None) -> Iterator[Line]:
    for label, text in row.content:
        first, *rest = text.expandtabs(4).splitlines() or [""]
        start = [Segment(f"{trunk}{printable(label)}:", "faint")]
        yield from _flow(start, trunk + "  ", [Segment(first)], width)
        for line in rest:
            yield from _flow([], trunk + "  ", [Segment(line or " ")], width)


def _flow(start: Line, trunk: str, pieces: list[Segment], width: int | None) -> Iterator[Line]:
    """Put `pieces` after `start`. Those that do not fit go below it, behind `trunk`."""
    line, used = start, sum(cell_len(piece.text) for piece in start)
    for piece in pieces:
        text = printable(piece.text)
        if line and (width is None or used + 2 + cell_len(text) <= width):
            line, used = [*line, Segment(f"  {text}", piece.tone)], used + 2 + cell_len(text)
            continue
        room = max((width or 0) - len(trunk), _NARROWEST_TEXT)
        for part in (textwrap.wrap(text, room) if width else None) or [text]:
            if line:
                yield line
            line, used = (
                [Segment(trunk, "faint"), Segment(part, piece.tone)],
                len(trunk) + cell_len(part),
            )
    yield line
