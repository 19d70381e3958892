"""What was spent in a period: the model calls, and what runs total beyond their stored calls."""

from collections.abc import Iterator
from typing import NamedTuple

from wakeline.schema.rows import RunRow
from wakeline.store import run_table, spans
from wakeline.store.engine import Tx
from wakeline.store.spans import SpanRow

PAGE = 1000
END_OF_TIME = 2**63 - 1


class Payer(NamedTuple):
    """Of the run that made a call."""

    agent: str | None
    user_id: str | None
    version: str | None


def model_calls(tx: Tx, since_ns: int, until_ns: int) -> Iterator[tuple[SpanRow, Payer]]:
    columns = ", ".join(f"spans.{name}" for name in SpanRow._fields)
    sql = f"""SELECT {columns}, agent, user_id, version
        FROM spans LEFT JOIN runs ON runs.id = run_id
        WHERE spans.kind = 'model' AND spans.started_ns >= ? AND spans.started_ns < ?
        AND (spans.started_ns > ? OR seq > ?) ORDER BY spans.started_ns, seq LIMIT {PAGE}"""
    seq = -1
    while found := tx.query(sql, [since_ns, until_ns, since_ns, seq]):
        for values in found:
            yield (span := spans.decode(values[:-3])), Payer._make(values[-3:])
        since_ns, seq = span.started_ns, span.seq


def runs_short_of_calls(tx: Tx, since_ns: int, until_ns: int) -> Iterator[RunRow]:
    """The ended runs that counted more model calls than they and their children account for."""
    condition = f"""started_ns >= ? AND started_ns < ? AND (started_ns > ? OR id > ?)
        AND ended_ns IS NOT NULL AND model_calls > 0 AND model_calls >
        (SELECT COUNT(*) FROM spans WHERE spans.run_id = runs.id AND spans.kind || '' = 'model')
        + (SELECT COALESCE(SUM(model_calls), 0) FROM runs child
            WHERE child.parent_id = runs.id AND child.root_id <> child.id)
        ORDER BY started_ns, id LIMIT {PAGE}"""
    last = ""
    while found := run_table.where(tx, condition, [since_ns, until_ns, since_ns, last]):
        yield from found
        if len(found) < PAGE:
            return
        since_ns, last = found[-1].started_ns, found[-1].id
