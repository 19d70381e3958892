"""SQL to read a long run's spans a page at a time, in the order of their starts."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wakeline.store import spans
from wakeline.store.engine import IDS_PER_QUERY, Tx, marks
from wakeline.store.spans import SpanRow

FILTERS = {
    "model": "kind || '' = 'model'",  # no index but the run's fits
    "tool": "kind || '' = 'tool'",
    "failed": "status <> 'completed'",
}

_FAMILY = """WITH RECURSIVE family (id, parent_id, started_ns) AS (
        SELECT id, parent_id, started_ns FROM runs WHERE id = ?
        UNION SELECT runs.id, runs.parent_id, runs.started_ns
        FROM runs JOIN family ON runs.parent_id = family.id
    )"""
_CLOCKS_DIFFER_NS = 60 * 10**9


class Member(NamedTuple):
    parent_id: str | None
    started_ns: int


class Selection(NamedTuple):
    """A condition on the `spans` table."""

    sql: str
    params: tuple[str, ...]

    @classmethod
    def of_family(cls, run_id: str, members: Collection[str]) -> "Selection":
        if len(members) <= IDS_PER_QUERY:
            return cls(f"run_id IN ({marks(len(members))})", tuple(members))
        return cls(f"run_id IN ({_FAMILY} SELECT id FROM family)", (run_id,))

    @classmethod
    def of_trace(cls, trace_id: str) -> "Selection":
        return cls("trace_id = ?", (trace_id,))

    def only(self, name: str | None) -> "Selection":
        return self._replace(sql=f"{self.sql} AND {FILTERS[name]}") if name else self


def family(tx: Tx, run_id: str) -> dict[str, Member]:
    """The run and its descendants, by id."""
    return {
        id_: Member(*rest) for id_, *rest in tx.query(f"{_FAMILY} SELECT * FROM family", [run_id])
    }


def count(tx: Tx, among: Selection) -> int:
    return int(tx.query(f"SELECT COUNT(*) FROM spans WHERE {among.sql}", among.params)[0][0])


def place_of(tx: Tx, among: Selection, span_id: str) -> int | None:
    """How many come before it."""
    sql = f"SELECT started_ns, seq FROM spans WHERE {among.sql} AND span_id = ?"
    if not (key := tx.one(sql, [*among.params, span_id])):
        return None
    return count(
        tx, Selection(f"{among.sql} AND (started_ns, seq) < (?, ?)", (*among.params, *key))
    )


def page(tx: Tx, among: Selection, offset: int, limit: int) -> list[SpanRow]:
    order = "ORDER BY started_ns, seq"
    keys = f"SELECT seq FROM spans WHERE {among.sql} {order} LIMIT {limit:d} OFFSET {offset:d}"
    return spans.where(tx, f"seq IN ({keys}) {order}", among.params)


def with_keys(tx: Tx, keys: Collection[tuple[str, str]]) -> list[SpanRow]:
    """By their traces' ids and their own."""
    by_trace = defaultdict(list)
    for trace_id, span_id in keys:
        by_trace[trace_id].append(span_id)
    return [row for trace_id, ids in by_trace.items() for row in spans.with_ids(tx, trace_id, ids)]


def attempts(tx: Tx, run_id: str) -> list[SpanRow]:
    return spans.where(tx, "run_id = ? AND kind IN ('agent', 'workflow')", [run_id])


def outside_runs_during(tx: Tx, rows: Sequence[SpanRow], limit: int) -> list[SpanRow]:
    """In the same traces. They are found by their time, since a trace may be long."""
    if not rows:
        return []
    since = min(row.started_ns for row in rows) - _CLOCKS_DIFFER_NS
    until = max(row.ended_ns for row in rows) + _CLOCKS_DIFFER_NS
    traces = list({row.trace_id for row in rows})
    condition = f"""run_id IS NULL AND started_ns BETWEEN ? AND ?
        AND trace_id || '' IN ({marks(len(traces))}) ORDER BY started_ns LIMIT {limit:d}"""
    return spans.where(tx, condition, [since, until, *traces])
