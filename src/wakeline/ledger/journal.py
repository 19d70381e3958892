"""The watched calls that are running on this machine, and the changes found in past ones."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from wakeline.ledger.areas import Area
from wakeline.ledger.backups import Backups
from wakeline.ledger.database import Database, data_folder
from wakeline.ledger.index import Index, under
from wakeline.schema.changes import Change

Lineage = tuple[str, ...]  # run ids, from the outermost run inwards


@dataclass(frozen=True)
class Call:
    """A watched tool call, agent or workflow."""

    id: str
    areas: tuple[Area, ...]
    store: str
    lineage: Lineage
    execution_id: str | None = None
    inside: tuple[str, ...] = ()  # the watched calls that this one is nested in
    risk: str | None = None
    notified: bool = False
    is_rollback: bool = False


@dataclass(frozen=True)
class Entry:
    """A change, with what only a rollback needs to know of it."""

    change: Change
    store: str
    lineage: Lineage
    call_id: str | None = None
    area: Area | None = None
    suspects: tuple[Lineage, ...] = ()  # every run that may have made it
    after_death: bool = False  # made well after the process had died, so probably by another
    by_rollback: bool = False


class Journal:
    def __init__(self) -> None:
        self.folder = data_folder()
        self.database = Database(self.folder)
        self.index = Index(self.database)
        self.backups = Backups(self.folder / "backups")

    @classmethod
    def existing(cls) -> "Journal | None":
        """The journal, unless nothing was ever watched here. Reading creates nothing."""
        journal = cls()
        return journal if journal.database.path.exists() else None

    def open(self) -> None:
        self.database.open()
        if not self.backups.folder.exists():  # new, or removed by a person to free some space
            with self.database.transaction():
                self.index.distrust()
                self.backups.folder.mkdir(exist_ok=True)

    def lease_path(self, call_id: str) -> Path:
        return self.folder / f"{call_id}.lease"

    def calls(self) -> list[Call]:
        rows = self.database.query("SELECT call FROM calls ORDER BY rowid")
        return [_load_call(json.loads(call)) for (call,) in rows]

    def add_call(self, call: Call) -> None:
        self.database.query("INSERT INTO calls VALUES (?, ?)", call.id, json.dumps(asdict(call)))

    def remove_calls(self, calls: Iterable[Call]) -> None:
        self.database.execute_many("DELETE FROM calls WHERE id = ?", ((c.id,) for c in calls))

    def add_entries(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            change = entry.change
            states = (change.before, change.after) if entry.area else (None, None)
            added = self.database.query(
                "INSERT OR IGNORE INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "RETURNING sequence",
                change.id,
                entry.store,
                entry.lineage[0],
                entry.by_rollback,
                change.number,
                entry.call_id,
                change.timestamp.timestamp(),
                os.fsencode(change.target) if entry.area else None,
                _dump_entry(entry),
                *(state and state.get("sha256") for state in states),
            )
            runs = {run for lineage in (entry.lineage, *entry.suspects) for run in lineage}
            self.database.execute_many(
                "INSERT INTO entry_runs VALUES (?, ?)",
                ((run, sequence) for run in runs for (sequence,) in added),
            )

    def set_numbers(self, changes: Sequence[Change]) -> None:
        with self.database.transaction():
            self.database.execute_many(
                "UPDATE entries SET number = ? WHERE id = ?", ((c.number, c.id) for c in changes)
            )

    def entries_of_runs(self, run_ids: Sequence[str]) -> list[Entry]:
        """Oldest first: all that these runs, or their descendants, may have made."""
        theirs = "SELECT sequence FROM entry_runs WHERE run_id IN (SELECT value FROM json_each(?))"
        return self._entries(f"sequence IN ({theirs})", json.dumps(run_ids))

    def entries_of_call(self, call_id: str) -> list[Entry]:
        return self._entries("call = ?", call_id)

    def entries_under(self, path: str) -> list[Entry]:
        return self._entries(*under("target", path))

    def unnumbered(self, store: str) -> list[Entry]:
        return self._entries("store = ? AND number IS NULL", store)

    def runs_starting_with(self, prefix: str) -> list[str]:
        sql = "SELECT DISTINCT run_id FROM entry_runs WHERE run_id >= ?1 AND run_id < ?1 || ?2"
        found = {run for (run,) in self.database.query(sql, prefix, "\U0010ffff")}
        found |= {run for call in self.calls() for run in call.lineage if run.startswith(prefix)}
        return sorted(found)

    def newest_run(self, store: str, *, skip_rollbacks: bool) -> str | None:
        for call in reversed(self.calls()):
            if call.store == store and not (skip_rollbacks and call.is_rollback):
                return call.lineage[0]
        sql = "SELECT root_id FROM entries WHERE store = ? AND NOT (? AND by_rollback) "
        rows = self.database.query(sql + "ORDER BY sequence DESC LIMIT 1", store, skip_rollbacks)
        return rows[0][0] if rows else None

    def runs_finished_before(self, store: str, moment: float) -> list[str]:
        """Outermost runs with no later change, and no call that is still to be settled."""
        sql = "SELECT root_id FROM entries WHERE store = ? GROUP BY 1 HAVING max(recorded_at) < ?"
        unsettled = {call.lineage[0] for call in self.calls()}
        return [run for (run,) in self.database.query(sql, store, moment) if run not in unsettled]

    def forget_runs(self, store: str, root_ids: Iterable[str]) -> None:
        self.database.execute_many(
            "DELETE FROM entries WHERE store = ?1 AND root_id = ?2 "
            "AND sequence IN (SELECT sequence FROM entry_runs WHERE run_id = ?2)",
            ((store, root_id) for root_id in root_ids),
        )
        self.database.query(
            "DELETE FROM entry_runs WHERE sequence NOT IN (SELECT sequence FROM entries)"
        )

    def hashes(self) -> set[str]:
        sql = "SELECT sha256_before FROM entries UNION SELECT sha256_after FROM entries"
        return {sha256 for (sha256,) in self.database.query(sql)}

    def _entries(self, condition: str, *parameters: object) -> list[Entry]:
        sql = f"SELECT entry, number FROM entries WHERE {condition} ORDER BY sequence"
        return [_load_entry(*row) for row in self.database.query(sql, *parameters)]


def _dump_entry(entry: Entry) -> str:
    change = entry.change.model_dump(exclude_defaults=True)
    fields = vars(entry) | {"change": change, "area": entry.area and vars(entry.area)}
    return json.dumps(fields, default=str)


def _load_entry(text: str, number: int | None) -> Entry:
    fields = _with_tuples(json.loads(text))
    fields["change"] = Change(**fields["change"] | {"number": number})
    fields["area"] = fields["area"] and _one_copy(Area(**_with_tuples(fields["area"])))
    fields["suspects"] = tuple(map(tuple, fields["suspects"]))
    return Entry(**fields)


@lru_cache(maxsize=64)
def _one_copy(area: Area) -> Area:
    return area


def _load_call(fields: dict[str, Any]) -> Call:
    areas = [Area(**_with_tuples(area)) for area in fields["areas"]]
    return Call(**_with_tuples(fields | {"areas": areas}))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
