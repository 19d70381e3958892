"""Draw a trace as lines of toned text, which the terminal colours and `pretty()` does not."""

import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from rich.cells import cell_len, set_cell_size

from wakeline.reports import captions, folding, numbering
from wakeline.reports.captions import Segment
from wakeline.reports.folding import Stretch
from wakeline.schema import attributes as names
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, Kind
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

MAX_LINES = 240  # of a short drawing's tree
_LONGEST_LINE = 160  # of clipped text, where no width is given
_MOST_TEXTS = 6  # of one call, when clipped
_DEEPEST_BRANCH = 60  # characters


@dataclass
class _Row:
    at: datetime
    label: list[Segment]
    time: str
    details: list[Segment]
    content: _Content = field(default_factory=list)
    children: list["_Row"] = field(default_factory=list)
    span: SpanRecord | None = None  # an event has none
    step: int | None = None


def draw(trace: TraceRecord, *, content: bool = False, width: int | None = None) -> Iterator[Line]:
    """The whole trace."""
    tree = _Tree(trace, content, width, numbered=False)
    return tree.framed(tree.lines(folding.each_of(range(len(tree.placed)))))


def draw_steps(
    trace: TraceRecord, steps: range | None, *, content: bool = False, width: int | None = None
) -> Iterator[Line]:
    """These steps, or all, with their numbers and with nothing clipped."""
    tree = _Tree(trace, content, width)
    places = range(len(tree.placed))
    if steps is not None:
        numbering.step(trace, steps.start)
        at = {row.step: place for place, (row, _, _) in enumerate(tree.placed)}
        places = range(at[steps.start], at.get(steps.stop, len(places)))
    return tree.framed(tree.lines(folding.each_of(places)))


def draw_short(
    trace: TraceRecord, *, content: bool = False, width: int | None = None
) -> list[Line]:
    """Repeats are folded. Then content is clipped, and at last steps left out, until it fits."""
    tree = _Tree(trace, content, width)
    stretches = list(folding.fold_repeats([_likeness(*each[:2]) for each in tree.placed]))
    troubled = {place for place, (row, _, _) in enumerate(tree.placed) if _is_trouble(row)}

    def attempts() -> Iterator[tuple[list[Stretch], int]]:
        yield from ((stretches, clip) for clip in (8, 3, 1, 0))
        for count in (100, 80, 60, 40, 30, 20, 10, 5, 2, 1):
            yield folding.keep_ends(stretches, count, troubled), 0

    for shown, clip in attempts():
        tree.is_clipped = False
        lines = list(islice(tree.lines(shown, clip), MAX_LINES + 1))
        if len(lines) <= MAX_LINES:
            break
    drawn = list(tree.framed(lines, max(clip, 3)))
    if tree.is_clipped or any(stretch.is_folded for stretch in shown):
        command = f"wakeline show {shlex.quote(short_id(trace.run_id or trace.trace_ids[0]))}"
        hint = f"Shortened. For the rest: {command} --step N, --steps N-M or --all"
        drawn += _flow([], "", [Segment(hint, "faint")], width)
    return drawn


def draw_step(trace: TraceRecord, number: int, *, width: int | None = None) -> Iterator[Line]:
    """One step with all that is stored about it: a model call has every message that it sent."""
    span = numbering.step(trace, number)
    run = next((run for run in trace.descendants if run.id == span.run_id), trace.run)
    title = [
        Segment(f"step {number} of {len(numbering.steps_of(trace))}"),
        Segment(f"{span.kind or 'span'} {span.name}", "strong"),
        Segment(format_time(span.started_at), "faint"),
        Segment(format_duration(span.seconds), "faint"),
        *captions.of_span(span, run, latest=names.RUN_STATUS not in span.attributes),
    ]
    yield from _flow([], "", title, width)
    yield from _content(list(captions.content_of(span)), "", width)
    yield []
    facts = [(n, v) for n, v in sorted(span.attributes.items()) if not captions.holds_content(n)]
    yield from _content([(name, captions.as_text(value)) for name, value in facts], "", width)
    for event in span.events:
        yield from _flow([], "", [Segment(f"event {event.kind}", "strong")], width)
        data = [(name, captions.as_text(value)) for name, value in event.data.items()]
        yield from _content(data, "  ", width)


def as_plain(lines: Iterable[Line]) -> str:
    return "\n".join("".join(piece.text for piece in line) for line in lines)


class _Tree:
    """`clip` is the lines that each text may take: None for all, 0 for a few words by the call."""

    def __init__(
        self, trace: TraceRecord, content: bool, width: int | None, *, numbered: bool = True
    ) -> None:
        self.trace, self.content, self.width = trace, content, width
        self.is_clipped = False
        top = _rows(trace, content)
        self.own: _Content = []
        if trace.run and len(top) == 1:  # the heading stands for it
            self.own, top = top[0].content, top[0].children
        self.placed = list(_place(top))
        widest = max((_label_width(*row[:2]) for row in self.placed), default=0)
        self.column = min(widest, _WIDEST_LABEL)
        self.times = max((len(row.time) for row, _, _ in self.placed), default=0)
        last = max((row.step or 0 for row, _, _ in self.placed), default=0)
        self.gutter = len(str(last)) + 1 if numbered and last else 0

    def framed(self, lines: Iterable[Line], clip: int | None = None) -> Iterator[Line]:
        trace, width = self.trace, self.width
        yield from _flow([], "", self._brief(_title(trace), clip), width)
        yield from _flow([], "", _totals(trace), width)
        yield from _content(self._clipped(self.own, clip, 0), "", width)
        yield from lines
        if trace.output is not None and not self.content:
            output = Segment(captions.brief(trace.output))
            yield from _flow([Segment("output", "faint")], "", [output], width)
        for note in captions.footnotes(trace.spans, trace.run):
            yield from _flow([], "", self._brief([Segment(note, "warning")], clip), width)

    def lines(self, stretches: Iterable[Stretch], clip: int | None = None) -> Iterator[Line]:
        for stretch in stretches:
            row, branch, trunk = self.placed[stretch.places.start]
            if clip is not None and len(branch) > _DEEPEST_BRANCH:
                branch, trunk = (f"…{each[-_DEEPEST_BRANCH:]}" for each in (branch, trunk))
            trunk = " " * self.gutter + trunk
            if stretch.is_folded:
                start = [Segment(" " * self.gutter + branch[:-3] + "⋮", "faint")]
                yield from _flow(start, trunk, self._summary(stretch), self.width)
                continue
            number = f"{row.step or ''} ".rjust(self.gutter) if self.gutter else ""
            padding = " " * (max(self.column - _label_width(row, branch), 0) + 2)
            start = [
                Segment(number + branch, "faint"),
                *self._brief(row.label, clip),
                Segment(padding + row.time.rjust(self.times), "faint"),
            ]
            trunk += "│  " if row.children else "   "
            lines = list(_flow(start, trunk, self._brief(row.details, clip), self.width))
            if clip == 0:
                lines[-1] += self._gist(row.content, lines[-1])
            else:
                lines += _content(self._clipped(row.content, clip, len(trunk)), trunk, self.width)
            yield from lines

    def _summary(self, stretch: Stretch) -> list[Segment]:
        rows = [self.placed[place][0] for place in stretch.places]
        steps = [row.step for row in rows if row.step]
        spans = [row.span for row in rows if row.span]
        what = f"steps {steps[0]}-{steps[-1]}" if steps else plural(len(rows), "event")
        if stretch.period:
            above = "the line" if stretch.period == 1 else f"the {stretch.period} lines"
            above = above.replace("line", "step") if len(steps) == len(rows) else above
            told = [Segment(f"{what}: {len(rows) // stretch.period:,} more times {above} above")]
        else:
            told = [Segment(f"{what} left out")]
        if calls := [span for span in spans if span.kind is Kind.MODEL]:
            known = [span.cost for span in calls if span.cost is not None]
            partial = any(s.cost is None or names.COST_LEAVES_OUT in s.attributes for s in calls)
            told.append(Segment(f"cost {format_cost(sum(known) if known else None, partial)}"))
        if failed := sum(span.status is ExecutionStatus.FAILED for span in spans):
            told.append(Segment(f"{failed:,} failed", "bad"))
        return told

    def _brief(self, pieces: list[Segment], clip: int | None) -> list[Segment]:
        if clip is None:
            return pieces
        return [piece._replace(text=self._cut(piece.text, 2 * _LONGEST_LINE)) for piece in pieces]

    def _gist(self, content: _Content, line: Line) -> Line:
        if not content:
            return []
        self.is_clipped = True
        room = (self.width or _LONGEST_LINE) - sum(cell_len(piece.text) for piece in line) - 2
        texts = [printable(" ".join(text[:_LONGEST_LINE].split())) for _, text in content[-2:]]
        share = room // len(texts) - 2
        if share < _NARROWEST_TEXT // 3:
            return []
        return [Segment("  " + " → ".join(self._cut(text, share) for text in texts), "faint")]

    def _clipped(self, content: _Content, clip: int | None, indent: int) -> _Content:
        if clip is None:
            return content
        if (more := len(content) - _MOST_TEXTS) > 1:
            self.is_clipped = True
            content = [content[0], ("…", plural(more, "more message")), *content[more + 1 :]]
        clipped = []
        for label, text in content:
            label = self._cut(label, _NARROWEST_TEXT)
            room = max((self.width or _LONGEST_LINE) - indent - len(label) - 3, _NARROWEST_TEXT)
            lines = self._cut(text, room * clip).splitlines()
            if len(lines) > clip:
                self.is_clipped = True
                lines[clip - 1 :] = [lines[clip - 1][: room - 1] + "…"]
            clipped.append((label, "\n".join(lines)))
        return clipped

    def _cut(self, text: str, room: int) -> str:
        if len(text) <= room and cell_len(text) <= room:
            return text
        self.is_clipped = True
        return set_cell_size(text[:room], room - 1).rstrip() + "…"


def _likeness(row: _Row, branch: str) -> Hashable:
    """Rows repeat each other if only their figures differ."""
    verdicts = (piece for piece in row.details if piece.tone not in ("", "faint") or not row.span)
    said = (each for each in row.content if each[0] != "earlier")
    return len(branch), *row.label, *verdicts, *said


def _is_trouble(row: _Row) -> bool:
    has_stopped = row.span is not None and row.span.status is not ExecutionStatus.COMPLETED
    return has_stopped or any(piece.tone == "bad" for piece in (*row.label, *row.details))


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
    numbers = {id(span): number for number, span in numbering.steps_of(trace).items()}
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
            span=span,
            step=numbers.get(id(span)),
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


def _content(content: _Content, trunk: str, width: int | None) -> Iterator[Line]:
    for label, text in content:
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
