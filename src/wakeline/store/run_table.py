"""The `runs` table. A running run whose process has died reads as failed, and crashed."""

import time
from collections.abc import Iterable, Sequence
from operator import attrgetter

from wakeline.schema import labels
from wakeline.schema.errors import RunNotFound
from wakeline.schema.rows import RunRow
from wakeline.store import score_tables
from wakeline.store.engine import Params, Row, Tx, in_parts, marks

CRASHED = "crashed"
COLUMNS = ", ".join(RunRow._fields)

_INTO = f"runs ({COLUMNS}, owner, written_ns)"
# An attempt keeps its owner: a forked child or an operator who writes the row does not become it.
_IF_NEWER = f"""ON CONFLICT (id) DO UPDATE SET
    {", ".join(f"{name} = excluded.{name}" for name in (*RunRow._fields[1:], "written_ns"))},
    owner = CASE WHEN excluded.attempt = runs.attempt AND runs.ended_ns IS NULL
        THEN runs.owner ELSE excluded.owner END
    WHERE (excluded.attempt, excluded.revision) > (runs.attempt, runs.revision)"""
_IF_RELABELLED = """ON CONFLICT (run_id, name) DO UPDATE SET value = excluded.value
    WHERE run_labels.value <> excluded.value"""
IS_ROOT = "NOT EXISTS (SELECT 1 FROM runs parent WHERE parent.id = runs.parent_id)"
_AT_WORK = "ended_ns IS NULL AND status = 'running'"


def put(tx: Tx, row: RunRow) -> bool:
    """Store the row unless the stored one is as new. Returns whether it was stored."""
    return put_many(tx, [row]) == 1


def overrule(tx: Tx, row: RunRow) -> None:
    """Store a decision about an attempt, so that no write of its own process can undo it."""
    put(tx, row._replace(revision=row.revision + 2**32))


def put_many(tx: Tx, rows: Sequence[RunRow]) -> int:
    if not rows:
        return 0
    open_runs = tx.engine.open_runs
    for row in rows:
        (open_runs.add if row.ended_ns is None else open_runs.discard)(row.id)
    stamp = tx.engine.announce(tx), time.time_ns()
    # In the order of their ids, so that two writers cannot deadlock.
    rows = sorted(rows, key=attrgetter("id"))
    stored = tx.insert(_INTO, [row + stamp for row in rows], _IF_NEWER)
    # By the database's clock and under its lock, so that a reader can be sure to miss none.
    for ended in in_parts([row.id for row in rows if row.ended_ns is not None]):
        among = f"id IN ({marks(len(ended))})"
        tx.execute(f"UPDATE runs SET end_stored_ns = {tx.engine.now_ns} WHERE {among}", ended)
    index_labels(tx, rows)
    return stored


def index_labels(tx: Tx, rows: Sequence[RunRow]) -> None:
    index = [
        (row.id, name, value, row.started_ns)
        for row in rows
        if row.labels
        for name, value in labels.decode(row.labels).items()
    ]
    tx.insert("run_labels (run_id, name, value, started_ns)", index, _IF_RELABELLED)


def get(tx: Tx, run_id: str) -> RunRow | None:
    rows = where(tx, "id = ?", [run_id])
    return rows[0] if rows else None


def with_ids(tx: Tx, run_ids: Sequence[str]) -> list[RunRow]:
    parts = in_parts(run_ids)
    return [row for some in parts for row in where(tx, f"id IN ({marks(len(some))})", some)]


def agents_called(tx: Tx, names: Iterable[str]) -> list[str]:
    """The stored spellings of these names, in any letter case. Each is one step in an index."""
    sql = """WITH RECURSIVE known (name) AS (
        SELECT MIN(agent) FROM runs UNION ALL
        SELECT (SELECT MIN(agent) FROM runs WHERE agent > name) FROM known WHERE name IS NOT NULL
    ) SELECT name FROM known WHERE name IS NOT NULL"""
    folded = {name.casefold() for name in names}
    return [name for (name,) in tx.query(sql) if name.casefold() in folded]


def is_empty(tx: Tx) -> bool:
    return tx.one("SELECT 1 FROM runs LIMIT 1") is None


def having(tx: Tx, key: str, value: str | None = None, *, limit: int = 1) -> list[Row]:
    """The ids and users of some runs with this `user_id` or label. A label needs no `value`."""
    if key == "user_id":
        source, params = "runs WHERE user_id = ?", [value]
    else:
        source, params = "run_labels JOIN runs ON id = run_id WHERE name = ?", [key]
        if value is not None:
            source, params = f"{source} AND value = ?", [key, value]
    return tx.query(f"SELECT id, user_id FROM {source} LIMIT {limit:d}", params)


def resolve(tx: Tx, ref: str) -> RunRow:
    """Find a run by its id, by the start of its id, or as `last`."""
    if row := get(tx, ref):
        return row
    typed = ref.strip()
    if typed.lower() == "last":
        if rows := where(tx, f"{IS_ROOT} ORDER BY started_ns DESC, id DESC LIMIT 1"):
            return rows[0]
        raise RunNotFound(
            f"there are no runs yet in the store at {tx.engine.location}. "
            "Run an agent, or name another store"
        )
    for start in dict.fromkeys([typed, typed.lower()] if typed else []):
        rows = where(tx, "id >= ? AND id < ? ORDER BY id LIMIT 4", [start, start + "\U0010ffff"])
        if len(rows) == 1 or (rows and rows[0].id == start):
            return rows[0]
        if rows:
            examples = ", ".join(repr(row.id) for row in rows[:3])
            raise RunNotFound(
                f"more than one run starts with {typed!r}, such as {examples}: give more of its id"
            )
    raise RunNotFound(
        f"there is no run {ref!r} in the store at {tx.engine.location}. "
        "`wakeline runs` lists its runs"
    )


def lock(tx: Tx, run_id: str) -> None:
    """Take turns with every other transaction that decides something about this run."""
    tx.lock(f"run:{run_id}")


def claim(tx: Tx, ref: str) -> RunRow:
    """Resolve a run in order to change it."""
    run_id = resolve(tx, ref).id
    lock(tx, run_id)
    return resolve(tx, run_id)


def children(tx: Tx, run_id: str) -> list[RunRow]:
    """Those in its own process, which its stored totals include."""
    return where(tx, "parent_id = ? AND root_id <> id ORDER BY started_ns, ordinal, id", [run_id])


def descendants(tx: Tx, run_id: str) -> list[RunRow]:
    """Oldest first, without the run itself."""
    family = """WITH RECURSIVE family (id) AS (
        SELECT id FROM runs WHERE parent_id = ?
        UNION SELECT runs.id FROM runs JOIN family ON runs.parent_id = family.id
    ) SELECT id FROM family"""
    return where(tx, f"id IN ({family}) AND id <> ? ORDER BY started_ns, id", [run_id, run_id])


def clear_case_and_version(tx: Tx, run_id: str) -> None:
    """Of a run and its descendants, so that they count for no case and no version."""
    for some in in_parts([run_id, *(row.id for row in descendants(tx, run_id))]):
        among = f"IN ({marks(len(some))})"
        tx.execute(f"UPDATE runs SET case_name = NULL, version = NULL WHERE id {among}", some)
        tx.execute(f"UPDATE evidence SET case_name = NULL, version = '' WHERE run_id {among}", some)


def where(tx: Tx, condition: str, params: Params = (), source: str = "runs") -> list[RunRow]:
    found = tx.query(f"SELECT {COLUMNS}, owner, written_ns FROM {source} WHERE {condition}", params)
    rows = [RunRow._make(values[:-2]) for values in found]
    at_work = [i for i, row in enumerate(rows) if row.ended_ns is None and row.status == "running"]
    living = tx.engine.living(tx, {found[i][-2] for i in at_work}) if at_work else set()
    for i in at_work:
        owner, written_ns = found[i][-2:]
        if owner not in living:
            rows[i] = rows[i]._replace(status="failed", reason=CRASHED, ended_ns=written_ns)
    return rows


def is_alive(tx: Tx, run_id: str) -> bool:
    """Whether a process is working on the run, or waiting inside it."""
    found = tx.one("SELECT owner FROM runs WHERE id = ? AND ended_ns IS NULL", [run_id])
    return bool(found and tx.engine.living(tx, found))


def dead_owners(tx: Tx) -> list[str]:
    """The processes that died with a run still marked as running."""
    owners = _owners_at_work(tx)
    return sorted(owners - tx.engine.living(tx, owners)) if owners else []


def _owners_at_work(tx: Tx) -> set[str]:
    return {owner for (owner,) in tx.query(f"SELECT DISTINCT owner FROM runs WHERE {_AT_WORK}")}


def record_crashes(tx: Tx) -> None:
    """Write down what reading infers. The revision stays, so an owner that returns still wins."""
    for owner in dead_owners(tx):
        score_tables.note_crashes(tx, owner)
        tx.execute(
            "UPDATE runs SET status = 'failed', reason = ?, ended_ns = written_ns, "
            f"end_stored_ns = {tx.engine.now_ns} WHERE owner = ? AND {_AT_WORK}",
            [CRASHED, owner],
        )
