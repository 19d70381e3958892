"""The SQL of `cleanup`. It works in short transactions, so that agents can write in between."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wakeline._runtime.interrupts import contextmanager
from wakeline.schema.attributes import CONTENT, OTHER_CONTENT
from wakeline.store import meters, run_table, score_tables, spans
from wakeline.store.engine import Row, Tx, in_parts, marks
from wakeline.store.migrations import RUN_TABLES
from wakeline.store.store import Store

FAMILIES_PER_STEP = 200
SPANS_PER_STEP = 2000
FORGET_PROCESS_AFTER = 7 * 86_400

_CONTENT = CONTENT | {OTHER_CONTENT}
_EXPIRED = "status IN ('completed', 'failed', 'aborted') AND ended_ns < ?"
_FINISHED_FOR_GOOD = "SELECT id FROM runs WHERE status IN ('completed', 'aborted') AND ended_ns < ?"


class Pruner:
    def __init__(self, store: Store, *, dry_run: bool) -> None:
        self._store, self._dry_run = store, dry_run
        self.runs: set[str] = set()
        self.spans = self.stripped_spans = self.cache_entries = 0
        self._runs_before = 0

    def remove_runs(self, before_ns: int) -> None:
        """A family goes together, and only once all of it has expired."""
        self._runs_before = before_ns
        sql = f"""SELECT id FROM runs WHERE id > ? AND {_EXPIRED}
            AND NOT EXISTS (SELECT 1 FROM runs parent WHERE parent.id = runs.parent_id)
            ORDER BY id LIMIT {FAMILIES_PER_STEP}"""
        last = ""
        while roots := [root for (root,) in self._read(sql, last, before_ns)]:
            last = roots[-1]
            with self._step() as tx:
                ids = _expired_families(tx, roots, before_ns, lock=not self._dry_run)
                for some in in_parts(ids):
                    self._remove(tx, some)
            self.runs.update(ids)
        runless = "ended_ns < ? AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = spans.run_id)"
        for window in self._windows():
            with self._step() as tx:
                self.spans += self._delete(tx, "spans", f"{window} AND {runless}", before_ns)
        if not self._dry_run:
            with self._store.reading(fresh=False) as tx:
                unread = score_tables.unread(tx)
            for some in in_parts(unread):
                with self._step() as tx:
                    score_tables.forget(tx, some)
            with self._step() as tx:
                self._delete(tx, "drops", "last_ns < ?", before_ns)
                self._delete(tx, "deliveries", "run_id IS NULL AND due_ns < ?", before_ns)

    def strip_content(self, before_ns: int, strip_request: Callable[[bytes], bytes]) -> None:
        """A run that can still be continued keeps its checkpoint and approvals."""
        for window in self._windows():
            sql = f"SELECT {spans.COLUMNS}, written_ns FROM spans WHERE {window} AND ended_ns < ?"
            found = map(_stripped, filter(self._stays, self._read(sql, before_ns)))
            if not (rows := [row for row in found if row]):
                continue
            self.stripped_spans += len(rows)
            if not self._dry_run:
                with self._step() as tx:  # an UPDATE would leave SQLite's pages half empty
                    for seqs in in_parts([row[0] for row in rows]):
                        tx.execute(f"DELETE FROM spans WHERE seq IN ({marks(len(seqs))})", seqs)
                    tx.insert(f"spans ({spans.COLUMNS}, written_ns)", rows)
        if self._dry_run:
            return
        with self._step() as tx:
            finished = f"run_id IN ({_FINISHED_FOR_GOOD})"
            tx.execute(f"DELETE FROM checkpoints WHERE {finished}", [before_ns])
            tx.execute(
                "UPDATE approvals SET arguments = '{}', captured = NULL, result = NULL "
                f"WHERE {finished} AND (arguments <> '{{}}' OR coalesce(captured, result) <> '')",
                [before_ns],
            )
            tx.execute(
                "UPDATE decisions SET corrections = NULL "
                f"WHERE {finished} AND corrections IS NOT NULL",
                [before_ns],
            )
            # A judge's note tends to quote the answer that it judges.
            sql = "UPDATE outcomes SET note = NULL WHERE note IS NOT NULL AND ended_ns < ?"
            tx.execute(sql, [before_ns])
        for (batch_id,) in self._read("SELECT id FROM outbox WHERE created_ns < ?", before_ns):
            for (old,) in self._read("SELECT payload FROM outbox WHERE id = ?", batch_id):
                if len(new := strip_request(old)) < len(old):
                    with self._step() as tx:
                        sql = "UPDATE outbox SET payload = ?, bytes = ? WHERE id = ?"
                        tx.execute(sql, [new, len(new), batch_id])

    def evict(self) -> None:
        """Results that no run can replay any more, and notes on processes that are long gone."""
        now, long_ago = time.time_ns(), int(time.time()) - FORGET_PROCESS_AFTER
        spent = f"approvals WHERE result IS NOT NULL AND run_id IN ({_FINISHED_FOR_GOOD})"
        with self._step() as tx:
            for (approval_id,) in tx.query(f"SELECT id FROM {spent}", [now]):
                self.cache_entries += 1
                if not self._dry_run:
                    tx.execute("UPDATE approvals SET result = NULL WHERE id = ?", [approval_id])
            self.cache_entries += self._delete(tx, "processes", "seen < ?", long_ago)
            self.cache_entries += self._delete(tx, "batches", "written_ns < ?", long_ago * 10**9)
            for table, condition in meters.expired(now // 10**9):
                self.cache_entries += self._delete(tx, table, condition)

    def _remove(self, tx: Tx, ids: Sequence[str]) -> None:
        among = f"IN ({marks(len(ids))})"
        deleted = {table: self._delete(tx, table, f"run_id {among}", *ids) for table in RUN_TABLES}
        self.spans += deleted["spans"]
        self._delete(tx, "runs", f"id {among}", *ids)
        if not self._dry_run:
            tx.execute(f"UPDATE outcomes SET note = NULL WHERE run_id {among}", ids)

    def _stays(self, span: Row) -> bool:
        """In a dry run, what would have gone is still there."""
        row = spans.SpanRow._make(span[:-1])
        return row.run_id not in self.runs and bool(row.run_id or row.ended_ns >= self._runs_before)

    def _delete(self, tx: Tx, table: str, condition: str, *params: Any) -> int:
        if self._dry_run:
            return int(tx.query(f"SELECT COUNT(*) FROM {table} WHERE {condition}", params)[0][0])
        return tx.execute(f"DELETE FROM {table} WHERE {condition}", params)

    def _windows(self) -> Iterator[str]:
        """Conditions that cover the spans, a few at a time."""
        [(end,)] = self._read("SELECT COALESCE(MAX(seq), 0) FROM spans")
        done = 0
        while done < end:
            sql = (
                f"SELECT seq FROM spans WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET {SPANS_PER_STEP}"
            )
            upto = found[0][0] if (found := self._read(sql, done)) else end
            yield f"seq > {done:d} AND seq <= {upto:d}"
            done = upto

    def _read(self, sql: str, *params: Any) -> list[Row]:
        with self._store.reading(fresh=False) as tx:
            return tx.query(sql, params)

    @contextmanager
    def _step(self) -> Iterator[Tx]:
        with self._store.reading(fresh=False) if self._dry_run else self._store.transaction() as tx:
            tx.lock("cleanup")
            yield tx
        time.sleep(0.005)  # SQLite's lock has no queue


def _expired_families(tx: Tx, roots: list[str], before_ns: int, *, lock: bool) -> list[str]:
    if lock:  # against a process that continues one of them just now
        sql = f"SELECT id FROM runs WHERE status = 'failed' AND id IN ({marks(len(roots))})"
        for (root,) in tx.query(sql, roots):
            run_table.lock(tx, root)
    sql = f"""WITH RECURSIVE family (root, id) AS (
            SELECT id, id FROM runs WHERE id IN ({marks(len(roots))})
            UNION SELECT family.root, runs.id FROM runs JOIN family ON runs.parent_id = family.id
        ) SELECT root, runs.id, CASE WHEN {_EXPIRED} THEN 1 ELSE 0 END
        FROM family JOIN runs ON runs.id = family.id"""
    families: dict[str, dict[str, int]] = defaultdict(dict)
    for root, run_id, expired in tx.query(sql, [*roots, before_ns]):
        families[root][run_id] = expired
    return [run_id for family in families.values() if all(family.values()) for run_id in family]


def _stripped(span: Row) -> Row | None:
    """The row without its content, or None if it has none."""
    *plain, message, attributes, events, links, written_ns = span
    if not message and not any(name in attributes or name in (events or "") for name in _CONTENT):
        return None
    kept = _without_content(json.loads(attributes))
    if events:
        events = _json([(*head, _without_content(rest)) for *head, rest in json.loads(events)])
    row = (*plain, None, _json(kept), events, links, written_ns)
    return None if row == span else row


def _without_content(attributes: dict[str, Any]) -> dict[str, Any]:
    content = _CONTENT.union(attributes.get(OTHER_CONTENT, ()))
    return {name: value for name, value in attributes.items() if name not in content}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
