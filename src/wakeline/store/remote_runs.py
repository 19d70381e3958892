"""SQL for children that name a `parent_run_id`, and so are outermost runs in their own process.

A stored row totals its own process alone, so each call is in one outermost row and no process
writes another's. What such children used is added to their ancestors when those are read.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from wakeline.schema.rows import RunRow, Tokens
from wakeline.store import run_table
from wakeline.store.engine import Tx, in_parts, marks

IS_REMOTE = "root_id = id AND parent_id IS NOT NULL"
_SUMMED = (
    *(f"{name}_tokens" for name in Tokens._fields),
    *("cost", "unpriced_calls", "unmetered_calls", "model_calls", "tool_calls"),
)
# Each such child with each of its ancestors. A ring of parents makes no run its own child.
_ABOVE = f"""WITH RECURSIVE above (child, ancestor) AS (
        SELECT id, parent_id FROM runs WHERE {IS_REMOTE}
        UNION SELECT child, parent_id FROM above JOIN runs ON runs.id = ancestor
        WHERE parent_id <> child
    )"""
# To select from in place of `runs`, and a run's whole cost in it
WITH_COSTS = f"""runs LEFT JOIN ({_ABOVE} SELECT ancestor, SUM(cost) AS remote_cost,
        COUNT(CASE WHEN unpriced_calls > 0 OR reason = '{run_table.CRASHED}' THEN 1 END) AS gaps,
        COUNT(*) - COUNT(ended_ns) AS at_work
    FROM above JOIN runs ON runs.id = child WHERE child <> ancestor GROUP BY ancestor
    ) remote ON ancestor = runs.id"""
WHOLE_COST = "COALESCE(runs.cost + remote_cost, runs.cost, remote_cost)"
_IS_PARTIAL = "(unpriced_calls > 0 OR gaps > 0 OR at_work > 0 AND runs.ended_ns IS NOT NULL)"


class Ancestor(NamedTuple):
    row: RunRow
    action: str | None  # of its signal
    reason: str | None


def exist(tx: Tx) -> bool:
    return tx.one(f"SELECT 1 FROM runs WHERE {IS_REMOTE} LIMIT 1") is not None


def with_whole_costs(tx: Tx, columns: str) -> str:
    """A query of runs: `columns`, and `cost` and `is_partial` (0 or 1) as `included` has them."""
    cost, is_partial, source = "cost", "unpriced_calls > 0", "runs"
    if exist(tx):
        is_partial, source = _IS_PARTIAL, WITH_COSTS
        cost = f"""CASE WHEN ancestor IS NULL THEN cost
            WHEN {is_partial} THEN NULLIF({WHOLE_COST}, 0) ELSE COALESCE({WHOLE_COST}, 0) END"""
    return f"""SELECT {columns}, {cost} AS cost,
        CASE WHEN {is_partial} THEN 1 ELSE 0 END AS is_partial FROM {source}"""


def included(tx: Tx, rows: Sequence[RunRow]) -> list[RunRow]:
    """The rows with their whole totals. These are for reading, never for storing."""
    pairs = []
    # Most stores have no such child, and a large family takes time to walk.
    for some in in_parts([row.id for row in rows] if exist(tx) else []):
        sql = f"""WITH RECURSIVE family (top, member) AS (
            SELECT parent_id, id FROM runs WHERE parent_id IN ({marks(len(some))})
            UNION SELECT top, id FROM runs JOIN family ON parent_id = member
        ) SELECT top, id FROM family JOIN runs ON id = member WHERE {IS_REMOTE} AND id <> top"""
        pairs += tx.query(sql, some)
    if not pairs:
        return list(rows)
    children = {row.id: row for row in run_table.with_ids(tx, list({pair[1] for pair in pairs}))}
    below = defaultdict(list)
    for top, child in sorted(pairs):
        below[top].append(children[child])
    return [_with(row, below[row.id]) if row.id in below else row for row in rows]


def _with(row: RunRow, children: list[RunRow]) -> RunRow:
    # A child that has crashed, or outlives a run that has ended, may use more than is stored.
    unknown = sum(
        child.reason == run_table.CRASHED or bool(row.ended_ns and not child.ended_ns)
        for child in children
    )
    sums: dict[str, Any] = {}
    for name in _SUMMED:
        known = [value for each in (row, *children) if (value := getattr(each, name)) is not None]
        sums[name] = sum(known) if known else None
    whole = row._replace(**sums)
    unpriced, unmetered = whole.unpriced_calls + unknown, whole.unmetered_calls + unknown
    return whole._replace(
        unpriced_calls=unpriced,
        unmetered_calls=unmetered,
        cost=whole.cost or (None if unpriced else 0.0),
        input_tokens=whole.input_tokens or (None if unmetered else 0),
        output_tokens=whole.output_tokens or (None if unmetered else 0),
    )


def parents_of_agent(tx: Tx, agent: str) -> list[RunRow]:
    """The agent's runs that have such a child somewhere below them, with their whole totals."""
    condition = f"agent = ? AND id IN ({_ABOVE} SELECT ancestor FROM above)"
    return included(tx, run_table.where(tx, condition, [agent]))


def parents_among(tx: Tx, run_ids: Collection[str]) -> set[str]:
    sql = f"SELECT DISTINCT parent_id FROM runs WHERE {IS_REMOTE} AND parent_id IN ({{}})"
    parts = in_parts(list(run_ids))
    return {found for some in parts for (found,) in tx.query(sql.format(marks(len(some))), some)}


def lineages(tx: Tx, run_ids: Collection[str]) -> dict[str, list[Ancestor]]:
    """Each run that is stored, then its ancestors in any process, with their signals."""
    found: dict[str, Ancestor] = {}
    for some in in_parts(list(run_ids)):
        sql = f"""WITH RECURSIVE line (member) AS (
            SELECT id FROM runs WHERE id IN ({marks(len(some))})
            UNION SELECT parent_id FROM runs JOIN line ON id = member
        ) SELECT {", ".join(f"runs.{name}" for name in RunRow._fields)}, action, signals.reason
        FROM line JOIN runs ON id = member
        LEFT JOIN signals ON run_id = id AND action <> 'resume'"""
        for *row, action, reason in tx.query(sql, some):
            found[row[0]] = Ancestor(RunRow._make(row), action, reason)
    lines = {}
    for run_id in found.keys() & set(run_ids):
        line: dict[str, Ancestor] = {}
        each: str | None = run_id
        while each in found and each not in line:
            line[each] = found[each]
            each = found[each].row.parent_id
        lines[run_id] = list(line.values())
    return lines


def lineage_of_typed(tx: Tx, typed: str) -> list[Ancestor]:
    """A generated id may be cut short, in capitals or written as a UUID.

    One that a programmer chose must be exact: `job-1` may be yet to come when `job-10` is stored.
    """
    if line := lineages(tx, [typed]).get(typed):
        return line
    if re.fullmatch("[0-9a-f]{8,32}", start := typed.lower().replace("-", "")):
        ids = tx.query("SELECT id FROM runs WHERE id >= ? AND id < ? LIMIT 2", [start, start + "g"])
        if len(ids) == 1 and re.fullmatch("[0-9a-f]{32}", whole := ids[0][0]):
            return lineages(tx, [whole])[whole]
    return []
