"""The `spans` table: the record of what happened."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from wakeline.pricing.totals import Gap, gap_of_span
from wakeline.schema.rows import Tokens
from wakeline.store.engine import Params, Row, Tx, in_parts, marks

_GAP_SETTLES_NS = 5 * 10**9


class SpanEvent(NamedTuple):
    name: str
    time_ns: int
    attributes: dict[str, Any]


class SpanLink(NamedTuple):
    trace_id: str
    span_id: str
    attributes: dict[str, Any]


class Place(NamedTuple):
    parent_id: str | None
    run_id: str | None
    is_owned: bool  # a process writes its run


class SpanRow(NamedTuple):
    seq: int  # rises in the order of storing
    trace_id: str  # ids are in hex
    span_id: str
    parent_id: str | None
    run_id: str | None  # a run's own span has that run's id
    kind: str | None  # a `Kind`, or None for a span that is neither a run nor an execution
    name: str  # of the agent, model, tool and so on, else the span's name
    span_name: str
    status: str  # an `ExecutionStatus`
    started_ns: int
    ended_ns: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost: float | None
    service: str | None
    status_message: str | None
    digests: str | None  # a tool's, as "arguments:result". No attribute, so that none is exported
    attributes: dict[str, Any]
    events: tuple[SpanEvent, ...]
    links: tuple[SpanLink, ...]

    @property
    def tokens(self) -> Tokens:
        return Tokens(
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
        )

    @property
    def gap(self) -> Gap | None:
        """What is not known of a model call's bill."""
        return gap_of_span(self.status, self.attributes, self.tokens, self.cost)


COLUMNS = ", ".join(SpanRow._fields)
_RESTATED = (
    "run_id",
    "kind",
    "name",
    *(f"{n}_tokens" for n in Tokens._fields),
    "cost",
    "attributes",
)
# What a tool server did for a run is shown with that run. Its model calls are in no run's cost.
_OUTSIDE_RUNS = """run_id IS NULL AND (kind = 'model' OR NOT EXISTS (
    WITH RECURSIVE above (parent_id, run_id) AS (
        SELECT spans.parent_id, spans.run_id
        UNION SELECT up.parent_id, up.run_id FROM above
        JOIN spans up ON up.trace_id = spans.trace_id AND up.span_id = above.parent_id
        WHERE above.run_id IS NULL
    ) SELECT 1 FROM above WHERE above.run_id IS NOT NULL))"""
_INTO = f"spans ({', '.join(SpanRow._fields[1:])}, written_ns)"


def insert(tx: Tx, rows: Sequence[Row]) -> None:
    """Each row has the fields of a `SpanRow` after `seq`, with the last three as JSON."""
    now = (time.time_ns(),)
    tx.insert(_INTO, [row + now for row in rows], "ON CONFLICT DO NOTHING")


def restate(tx: Tx, rows: Sequence[Row]) -> None:
    """Give stored spans the run, kind, usage and attributes of these rows."""
    changes = ", ".join(f"{name} = ?" for name in _RESTATED)
    sql = f"UPDATE spans SET {changes} WHERE trace_id = ? AND span_id = ?"
    for row in rows:
        values = dict(zip(SpanRow._fields[1:], row, strict=True))
        tx.execute(sql, [values[name] for name in (*_RESTATED, "trace_id", "span_id")])


def of_runs(tx: Tx, run_ids: Iterable[str]) -> list[SpanRow]:
    """In the order in which they started."""
    rows = []
    for some in in_parts(list(dict.fromkeys(run_ids))):
        rows += where(tx, f"run_id IN ({marks(len(some))})", some)
    return sorted(rows, key=lambda row: (row.started_ns, row.seq))


def failed_in_runs(tx: Tx, run_ids: Sequence[str]) -> list[SpanRow]:
    condition = "status = 'failed' AND run_id IN ({}) ORDER BY seq"
    found = (where(tx, condition.format(marks(len(some))), some) for some in in_parts(run_ids))
    return [row for rows in found for row in rows]


def last_calls(tx: Tx, run_ids: Sequence[str], until_ns: int, limit: int) -> list[SpanRow]:
    """Of the calls that had ended by then, the newest first."""
    calls = f"run_id IN ({marks(len(run_ids))}) AND kind NOT IN ('agent', 'workflow')"
    condition = f"{calls} AND ended_ns <= ? ORDER BY ended_ns DESC, seq DESC LIMIT ?"
    return where(tx, condition, [*run_ids, until_ns, limit])


def of_trace(tx: Tx, trace_id: str) -> list[SpanRow]:
    return where(tx, "trace_id = ? ORDER BY started_ns, seq", [trace_id])


def with_ids(tx: Tx, trace_id: str, span_ids: Sequence[str]) -> list[SpanRow]:
    return [
        row
        for some in in_parts(span_ids)
        for row in where(tx, f"trace_id = ? AND span_id IN ({marks(len(some))})", [trace_id, *some])
    ]


def digests_in_traces(tx: Tx, trace_ids: Sequence[str]) -> dict[tuple[str, str], str]:
    """By trace and span."""
    sql = "SELECT trace_id, span_id, digests FROM spans WHERE trace_id IN ({})"
    return {
        (trace_id, span_id): digests
        for some in in_parts(trace_ids)
        for trace_id, span_id, digests in tx.query(sql.format(marks(len(some))), some)
        if digests
    }


def sizes_of_traces(tx: Tx, trace_ids: Sequence[str]) -> dict[str, tuple[int, bool]]:
    """How many spans each stored trace has, and whether one of them is a run's."""
    sql = """SELECT trace_id, COUNT(*), COUNT(CASE WHEN kind IN ('agent', 'workflow') THEN 1 END)
        FROM spans WHERE trace_id IN ({}) GROUP BY trace_id"""
    return {
        trace_id: (count, bool(has_runs))
        for some in in_parts(trace_ids)
        for trace_id, count, has_runs in tx.query(sql.format(marks(len(some))), some)
    }


def outlines(tx: Tx, trace_ids: Sequence[str]) -> dict[str, dict[str, Place]]:
    """Where each stored span of these traces stands, by trace and span."""
    found: dict[str, dict[str, Place]] = {trace_id: {} for trace_id in trace_ids}
    sql = """SELECT spans.trace_id, spans.span_id, spans.parent_id, run_id, revision
        FROM spans LEFT JOIN runs ON runs.id = run_id WHERE spans.trace_id IN ({})"""
    for some in in_parts(trace_ids):
        for trace_id, span_id, parent_id, run_id, revision in tx.query(
            sql.format(marks(len(some))), some
        ):
            is_owned = run_id is not None and (revision is None or revision >= 0)
            found[trace_id][span_id] = Place(parent_id, run_id, is_owned)
    return found


def traces_starting_with(tx: Tx, start: str) -> list[str]:
    """Two at most, which is enough to tell that `start` is ambiguous."""
    sql = "SELECT DISTINCT trace_id FROM spans WHERE trace_id >= ? AND trace_id < ?"
    start = start.strip().lower()
    found = tx.query(f"{sql} ORDER BY trace_id LIMIT 2", [start, start + "g"])
    return [trace_id for (trace_id,) in found] if start else []


def outside_runs(tx: Tx, trace_id: str) -> list[SpanRow]:
    return where(tx, f"trace_id = ? AND {_OUTSIDE_RUNS} ORDER BY started_ns, seq", [trace_id])


def traces_outside_runs(tx: Tx, *, since_ns: int | None = None, limit: int = 20) -> list[str]:
    """The traces with an execution that no run accounts for, newest first."""
    sql = f"""SELECT trace_id FROM spans WHERE {_OUTSIDE_RUNS} AND kind IS NOT NULL
        AND started_ns >= ? ORDER BY started_ns DESC LIMIT ?"""
    spans = limit
    while True:
        spans *= 4
        found = tx.query(sql, [since_ns or 0, spans])
        traces = list(dict.fromkeys(trace_id for (trace_id,) in found))
        if len(traces) >= limit or len(found) < spans:
            return traces[:limit]


def last_seq(tx: Tx) -> int:
    [(seq,)] = tx.query("SELECT COALESCE(MAX(seq), 0) FROM spans")
    return int(seq)


def after(tx: Tx, seq: int, limit: int = 1000) -> list[SpanRow]:
    """The next spans to be stored. Going on from the last one's `seq` misses none."""
    sql = f"SELECT {COLUMNS}, written_ns FROM spans WHERE seq > ? ORDER BY seq LIMIT ?"
    rows = []
    for *values, written_ns in tx.query(sql, [seq, limit]):
        # On PostgreSQL, a recent gap may be another writer's batch that is about to commit.
        gap = values[0] != seq + 1 and not tx.engine.commits_in_order
        if gap and time.time_ns() - written_ns < _GAP_SETTLES_NS:
            break
        rows.append(decode(values))
        seq = values[0]
    return rows


def where(tx: Tx, condition: str, params: Params = ()) -> list[SpanRow]:
    found = tx.query(f"SELECT {COLUMNS} FROM spans WHERE {condition}", params)
    return [decode(values) for values in found]


def decode(values: Params) -> SpanRow:
    *plain, attributes, events, links = values
    return SpanRow._make(
        (
            *plain,
            json.loads(attributes),
            tuple(map(SpanEvent._make, json.loads(events))) if events else (),
            tuple(map(SpanLink._make, json.loads(links))) if links else (),
        )
    )


def calls_since(tx: Tx, since_ns: int) -> Iterator[SpanRow]:
    """Model and tool calls in the order of their starts, a few in memory at a time."""
    sql = "SELECT seq FROM spans WHERE kind IN ('model', 'tool') AND started_ns >= ?"
    for some in in_parts(
        [seq for (seq,) in tx.query(f"{sql} ORDER BY started_ns, seq", [since_ns])]
    ):
        rows = where(tx, f"seq IN ({marks(len(some))})", some)
        yield from sorted(rows, key=lambda row: (row.started_ns, row.seq))
