"""Where two runs part: their steps side by side."""

import json
import string
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Literal, NamedTuple

from wakeline.content.digests import QUICK_LENGTH
from wakeline.reports.alignment import Item, align
from wakeline.reports.captions import brief
from wakeline.reports.numbering import steps_of
from wakeline.reports.reading import get_trace
from wakeline.reports.trace import Trace
from wakeline.schema import attributes as names
from wakeline.schema.enums import ExecutionStatus, Kind, RunStatus
from wakeline.schema.formats import format_cost, format_duration, plural, printable, short_id
from wakeline.schema.record import Record
from wakeline.schema.runs import SpanRecord
from wakeline.store import active, spans

MAX_LINES = 60
CLIP = 160
CONTEXT = 2

Difference = Literal["removed", "added", "call", "model", "arguments", "result", "status"]


class Step(Record):
    """One step of a run. Content is there only if it was captured.

    `number` is what `wakeline show --step` takes.
    """

    number: int
    kind: Kind
    name: str
    status: ExecutionStatus
    error_type: str | None
    cost: float | None
    seconds: float | None
    arguments: str | None
    result: str | None


class StepPair(Record):
    """A step of each run, or None where one has no such step. Equal steps have no `differences`."""

    step: Step | None
    other: Step | None
    differences: tuple[Difference, ...]
    by_name_only: bool
    """Whether a tool's arguments or result could not be compared."""


class Side(Record):
    """One of the two runs of a `diff`."""

    id: str
    agent: str | None
    status: RunStatus
    cost: float | None
    cost_is_partial: bool
    seconds: float


class RunDiff(Record):
    """The result of `diff`: the two runs' `steps` in pairs, and their `first_difference`.

    The changes are the other run's figure less the first's, or None if a cost is not known.
    """

    run: Side
    other: Side
    cost_change: float | None
    seconds_change: float
    first_difference: StepPair | None
    by_name_only: bool
    steps: list[StepPair]

    def pretty(self, *, full: bool = False) -> str:
        """Plain text, with equal steps folded. `full` lists every difference, however many."""
        return "\n".join(map(printable, _lines(self, full)))

    def __str__(self) -> str:
        return self.pretty()


class _Read(NamedTuple):
    step: Step
    depth: int
    arguments_digest: str
    result_digest: str


def diff(run_id: str, other_run_id: str) -> RunDiff:
    """Line two runs up step by step, and find where tools, arguments or results first differ.

    It needs no captured content. `first_difference` is None for runs that agree. A change of
    model is the first difference only if there is no other.
    """
    run, left = _read(get_trace(run_id))
    other, right = _read(get_trace(other_run_id))
    tools = [each for each in (*left, *right) if each.step.kind is Kind.TOOL]
    has_digests = all(each.arguments_digest for each in tools)
    has_content = all(each.step.arguments for each in tools)

    def item(each: _Read) -> Item:
        content = each.step.arguments if has_content else None
        return _identity(each.step), each.arguments_digest if has_digests else content

    aligned = [
        (None if i is None else left[i], None if j is None else right[j])
        for i, j in align([*map(item, left)], [*map(item, right)])
    ]
    steps = [_pair(*sides) for sides in aligned]
    depths = [max(side.depth for side in sides if side) for sides in aligned]
    cost_change = None
    if not (run.cost is None or other.cost is None or run.cost_is_partial or other.cost_is_partial):
        cost_change = other.cost - run.cost
    return RunDiff(
        run=run,
        other=other,
        cost_change=cost_change,
        seconds_change=other.seconds - run.seconds,
        first_difference=_first_difference(steps, depths),
        by_name_only=any(pair.by_name_only for pair in steps),
        steps=steps,
    )


def _first_difference(steps: list[StepPair], depths: list[int]) -> StepPair | None:
    """A step ends after those inside it, so how it ended differs only after they do."""
    first, first_depth = None, -1
    for pair, depth in zip(steps, depths, strict=True):
        if depth <= first_depth:
            break
        if found := set(pair.differences) - {"model"}:
            first, first_depth = pair, depth
            if found - {"result", "status"}:
                break
    return first or next((pair for pair in steps if pair.differences), None)


def _read(trace: Trace) -> tuple[Side, list[_Read]]:
    with active.require().reading() as tx:
        stored = spans.digests_in_traces(tx, trace.trace_ids)
    figures = {name: getattr(trace, name) for name in Side.model_fields if name != "id"}
    return Side(id=trace.run_id or trace.trace_ids[0], **figures), [
        _Read(
            _step(number, span), span.depth, *stored.get((span.trace_id, span.id), ":").split(":")
        )
        for number, span in steps_of(trace).items()
        if span.kind
    ]


def _step(number: int, span: SpanRecord) -> Step:
    arguments, result = map(span.attributes.get, (names.TOOL_ARGUMENTS, names.TOOL_RESULT))
    shared = ("kind", "name", "status", "error_type", "cost", "seconds")
    return Step(
        number=number,
        arguments=None if arguments is None else str(arguments),
        result=None if result is None else str(result),
        **{name: getattr(span, name) for name in shared},
    )


def _identity(step: Step) -> tuple[Kind, str]:
    """Model calls line up whatever the model, so that two models can be compared."""
    return step.kind, "" if step.kind is Kind.MODEL else step.name


def _pair(one: _Read | None, two: _Read | None) -> StepPair:
    differs: dict[Difference, bool | None] = {"removed": two is None, "added": one is None}
    if one and two:
        a, b = one.step, two.step
        differs["call"] = _identity(a) != _identity(b)
        if not differs["call"]:
            differs["model"] = a.name != b.name
            if a.kind is Kind.TOOL:
                digests = one.arguments_digest, two.arguments_digest
                differs["arguments"] = _differ(digests, a.arguments, b.arguments)
                if a.status is b.status is ExecutionStatus.COMPLETED:
                    digests = one.result_digest, two.result_digest
                    differs["result"] = _differ(digests, a.result, b.result)
            differs["status"] = (a.status, a.error_type) != (b.status, b.error_type)
    return StepPair(
        step=one.step if one else None,
        other=two.step if two else None,
        differences=tuple(name for name, found in differs.items() if found),
        by_name_only=None in differs.values(),
    )


def _differ(digests: tuple[str, str], text: str | None, other: str | None) -> bool | None:
    """None if there is no telling. A long value's digest is of a sample, so its text counts too."""
    by_digest = digests[0] != digests[1] if all(digests) else None
    if text is None or other is None or by_digest:
        return by_digest
    if text == other or (by_digest is False and len(text) <= QUICK_LENGTH):
        return False
    with suppress(ValueError, RecursionError):
        return bool(json.loads(text) != json.loads(other))
    return True


def folded(steps: list[StepPair], *, fold: bool = True) -> Iterator[list[StepPair]]:
    """Each pair alone, but for the middle of a long stretch of equal ones."""
    for differ, group in groupby(steps, lambda pair: bool(pair.differences)):
        pairs = list(group)
        if fold and not differ and len(pairs) > 3 * CONTEXT:
            yield from ([pair] for pair in pairs[:CONTEXT])
            yield pairs[CONTEXT:-CONTEXT]
            pairs = pairs[-CONTEXT:]
        yield from ([pair] for pair in pairs)


def marked(text: str, other: str) -> tuple[str, str, str]:
    """The text around the place where it differs: a little before it, that place, and after."""
    start = _shared(text, other)
    end = len(text) - _shared(text[start:][::-1], other[start:][::-1])
    before, middle, after = text[:start], text[start:end], text[end:]
    if len(middle) > 4 * CLIP:
        middle, after = middle[: 4 * CLIP], "…"
    return "…" * (len(before) > CLIP) + before[-CLIP:], middle, brief(after, CLIP)


def _shared(text: str, other: str) -> int:
    """How much of their start is alike, in whole words."""
    alike = "".join(a for a, _ in takewhile(lambda p: p[0] == p[1], zip(text, other, strict=False)))
    if text[len(alike) :][:1].isalnum() or other[len(alike) :][:1].isalnum():
        return len(alike.rstrip(string.ascii_letters + string.digits))
    return len(alike)


def _lines(found: RunDiff, full: bool) -> Iterator[str]:
    for mark, side in ("-", found.run), ("+", found.other):
        cost, time = format_cost(side.cost, side.cost_is_partial), format_duration(side.seconds)
        yield f"{mark} {side.agent or 'trace'} {short_id(side.id)}  {side.status}  {time}  {cost}"
    change, seconds = found.cost_change, found.seconds_change
    cost = "unknown" if change is None else _sign(change) + format_cost(abs(change))
    yield f"change: time {_sign(seconds)}{format_duration(abs(seconds))}, cost {cost}"
    if found.by_name_only:
        count = plural(sum(pair.by_name_only for pair in found.steps), "tool call")
        yield f"Only names were compared for {count}, whose digests or content were not stored."
    yield ""
    if not (first := found.first_difference):
        yield f"No difference in {plural(len(found.steps), 'step')}."
        yield "Prompts and replies are not compared: `wakeline show --conversation` prints them."
        return
    yield f"First difference: {verdict(first)}"
    yield from _details(first)
    yield ""
    rows = list(_rows(found.steps))
    yield f"{'-':>6} {'+':>6}"
    yield from rows if full else rows[:MAX_LINES]
    if not full and len(rows) > MAX_LINES:
        yield f"and {plural(len(rows) - MAX_LINES, 'more line')}: --full or full=True shows them"


def _sign(change: float) -> str:
    return "-" if change < 0 else "+"


def verdict(pair: StepPair) -> str:
    steps = (f"{step.kind} {step.name}" for step in (pair.step, pair.other) if step)
    what = " -> ".join(dict.fromkeys(steps))
    if pair.step and pair.other:
        parts = (name + _unseen(pair, name) for name in pair.differences)
        return f"{what}: different {' and '.join(parts)}"
    return f"{what}: only in the {'first' if pair.step else 'second'} run"


def _unseen(pair: StepPair, part: Difference) -> str:
    """A digest covers more than captured content, which has no secrets and no object's fields."""
    if part not in ("arguments", "result"):
        return ""
    text = getattr(pair.step, part)
    return " (in a part that was not captured)" * bool(text and text == getattr(pair.other, part))


def _details(pair: StepPair) -> Iterator[str]:
    for mark, step, other in ("-", pair.step, pair.other), ("+", pair.other, pair.step):
        if step:
            error = f": {step.error_type}" if step.error_type else ""
            yield f"  {mark} step {step.number}  {step.kind} {step.name}  {step.status}{error}"
            for part in "arguments", "result":
                if text := getattr(step, part):
                    yield f"      {part}: {_excerpt(text, getattr(other, part, None) or text)}"


def _excerpt(text: str, other: str) -> str:
    """From a little before the place where they part."""
    shared = next((at for at, char in enumerate(text) if char != other[at : at + 1]), 0)
    start = shared - CLIP // 4 if shared > CLIP * 3 // 4 else 0
    return "..." * bool(start) + text[start : start + CLIP] + "..." * (len(text) > start + CLIP)


def _rows(steps: list[StepPair]) -> Iterator[str]:
    for differ, group in groupby(steps, lambda pair: bool(pair.differences)):
        pairs = list(group)
        for pair in pairs if differ else pairs[:1]:
            one, other = (step.number if step else "" for step in (pair.step, pair.other))
            said = verdict(pair) if differ else f"{plural(len(pairs), 'step')} alike"
            yield f"{one:>6} {other:>6}  {said}"
