"""Find runs: one page at a time, each going on from the last row of the one before."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wakeline.schema.rows import RunRow
from wakeline.store import remote_runs, run_table
from wakeline.store.engine import Tx

# An unknown figure comes last.
ORDERS = {"newest": "started_ns", "cost": "cost", "duration": "seconds", "risk": "risk"}

_OUTCOME = "SELECT 1 FROM outcomes WHERE outcomes.run_id = runs.id"
_LABELLED = "SELECT 1 FROM run_labels l WHERE l.run_id = runs.id AND name = ? AND value = ?"
_BY_LABEL = """runs JOIN (SELECT run_id, started_ns AS labelled_ns FROM run_labels
    WHERE name = ? AND value = ?) first_label ON first_label.run_id = runs.id"""
# A run's totals include its descendants' calls, and so does a search.
_HAS_SPAN = """EXISTS (WITH RECURSIVE family (id) AS (
        SELECT runs.id
        UNION SELECT below.id FROM runs below JOIN family ON below.parent_id = family.id
    ) SELECT 1 FROM family JOIN spans ON spans.run_id = family.id
    WHERE spans.kind || '' = '{}' AND spans.name || '' = ?)"""  # no index but the run's fits
_CALLERS = """SELECT run_id FROM spans WHERE kind IN ('model', 'tool') AND name = ?
    AND run_id IS NOT NULL"""
_COSTLY = "SELECT id FROM runs WHERE COALESCE(cost, -1) >= ?"
_OR_ABOVE = """runs.id IN (WITH RECURSIVE family (id) AS (
        SELECT * FROM ({}) found
        UNION SELECT parent_id FROM runs below JOIN family ON below.id = family.id
    ) SELECT id FROM family)"""
# Up to this many matches are looked up. With more, the newest runs soon fill a page.
FEW = 1000
MAX_NAMES = 200
_NAMED = {
    "labels": ("name", "run_labels WHERE"),
    "agents": ("agent", "runs WHERE"),
    "calls": ("name", "spans WHERE kind IN ('model', 'tool') AND"),
}


class Filter(NamedTuple):
    agent: str | None = None
    status: str | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    ended_since_ns: int | None = None
    user_id: str | None = None
    conversation_id: str | None = None
    case: str | None = None
    version: str | None = None
    labels: Mapping[str, str] = {}
    outcome: str | None = None
    tool: str | None = None
    model: str | None = None
    min_cost: float | None = None
    roots_only: bool = False
    order: str = "newest"


def conditions(wanted: Filter) -> tuple[list[str], list[Any]]:
    """On the `runs` table. They leave out the status, which a crash changes unwritten."""
    with_value = {
        "runs.agent = ?": wanted.agent,
        "runs.started_ns >= ?": wanted.since_ns,
        "runs.started_ns < ?": wanted.until_ns,
        "runs.ended_ns IS NOT NULL AND end_stored_ns >= ?": wanted.ended_since_ns,
        "user_id = ?": wanted.user_id,
        "conversation_id = ?": wanted.conversation_id,
        "runs.case_name = ?": wanted.case,
        "runs.version = ?": wanted.version,
        "runs.cost >= ?": wanted.min_cost,
        _HAS_SPAN.format("tool"): wanted.tool,
        _HAS_SPAN.format("model"): wanted.model,
    }
    tests = [test for test, value in with_value.items() if value is not None]
    params = [value for value in with_value.values() if value is not None]
    for pair in wanted.labels.items():
        tests.append(f"EXISTS ({_LABELLED})")
        params += pair
    if wanted.outcome == "none":
        tests.append(f"NOT EXISTS ({_OUTCOME})")
    elif wanted.outcome:
        tests.append(f"EXISTS ({_OUTCOME} AND passed = {int(wanted.outcome == 'pass')})")
    if wanted.roots_only:
        tests.append(run_table.IS_ROOT)
    return tests, params


def page(tx: Tx, wanted: Filter, limit: int, after: RunRow | None = None) -> list[RunRow]:
    """With a status of running or failed, it may hold the other too: the caller checks."""
    # The index of costs knows nothing of children in other services.
    whole_costs = (wanted.order == "cost" or wanted.min_cost) and remote_runs.exist(tx)
    min_cost, wanted = wanted.min_cost, wanted._replace(min_cost=None) if whole_costs else wanted
    tests, params = conditions(wanted)
    if whole_costs and min_cost is not None:
        costly = f"SELECT id FROM {remote_runs.WITH_COSTS} WHERE {remote_runs.WHOLE_COST} >= ?"
        tests.append(f"runs.id IN ({costly})")
        params.append(min_cost)
    if wanted.status == "failed" and run_table.dead_owners(tx):
        tests.append("status IN ('failed', 'running')")
    elif wanted.status:
        tests.append("status = ?")
        params.append(wanted.status)
    for sql, value in (_CALLERS, wanted.tool), (_CALLERS, wanted.model), (_COSTLY, wanted.min_cost):
        if value is not None and not tx.query(f"{sql} LIMIT 1 OFFSET {FEW}", [value]):
            tests.append(_OR_ABOVE.format(sql))
            params.append(value)
    column, source = ORDERS[wanted.order], "runs"
    key = column if wanted.order == "newest" else f"COALESCE({column}, -1)"
    if whole_costs and wanted.order == "cost":
        key, source = f"COALESCE({remote_runs.WHOLE_COST}, -1)", remote_runs.WITH_COSTS
    elif wanted.ended_since_ns is not None or (wanted.order != "newest" and wanted.since_ns):
        key += " + 0"  # or the planner walks all of history in that order
    elif (
        wanted.order == "newest"
        and wanted.labels
        and not (wanted.user_id or wanted.conversation_id)
    ):
        key, source = "labelled_ns", _BY_LABEL
        params[:0] = next(iter(wanted.labels.items()))
        for test, bound in (">=", wanted.since_ns), ("<", wanted.until_ns):
            if bound is not None:
                tests.append(f"{key} {test} ?")
                params.append(bound)
    if after:
        last = -1 if getattr(after, column) is None else getattr(after, column)
        if wanted.order == "cost":  # as the database has it: `after` may hold another sum
            [last] = tx.one(f"SELECT {key} FROM {source} WHERE id = ?", [after.id]) or [last]
        tests.append(f"{key} <= ? AND ({key} < ? OR id < ?)")
        params += [last, last, after.id]
    condition = f"{' AND '.join(tests) or '1 = 1'} ORDER BY {key} DESC, id DESC LIMIT {limit:d}"
    return remote_runs.included(tx, run_table.where(tx, condition, params, source))


def names(tx: Tx, of: str) -> list[str]:
    """Of `labels`, `agents` or `calls`. Each is one step in an index, however many rows have it."""
    found: list[str] = []
    sql = "SELECT {0} FROM {1} {0} > ? ORDER BY {0} LIMIT 1".format(*_NAMED[of])
    while len(found) < MAX_NAMES and (row := tx.one(sql, found[-1:] or [""])):
        found.append(row[0])
    return found


def spans_holding(tx: Tx, run_id: str, word: str) -> list[tuple[str, str, str | None]]:
    """The name, attributes and events of the run's and its descendants' spans that may hold it.

    `word` is in lower case, and has only what JSON and LIKE take as it is.
    """
    sql = """WITH RECURSIVE family (id) AS (
        SELECT id FROM runs WHERE id = ?
        UNION SELECT runs.id FROM runs JOIN family ON runs.parent_id = family.id
    ) SELECT name, attributes, events FROM family JOIN spans ON spans.run_id = family.id
    WHERE LOWER(name || attributes || COALESCE(events, '')) LIKE ?"""
    return tx.query(sql, [run_id, f"%{word}%"])
