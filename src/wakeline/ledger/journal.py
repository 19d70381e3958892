"""The watched calls that are running on this machine, and the changes found in past ones."""

import json
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, Literal

from wakeline._runtime import forks
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import exists, make_folder
from wakeline._runtime.state import Part, Stage, runtime
from wakeline._runtime.worker import Worker
from wakeline.ledger.backups import Backups
from wakeline.ledger.file_index import Index, under
from wakeline.ledger.journal_file import Database, data_folder
from wakeline.ledger.watched_paths import Area
from wakeline.schema.changes import Change

Lineage = tuple[str, ...]  # run ids, from the outermost run inwards
# Why undoing a change may undo more than the run's work.
Doubt = Literal["after_death", "while_waiting", "moved_in"]

HEARTBEAT = 0.2

_held: set["Lease"] = set()


@dataclass(frozen=True)
class Call:
    """A watched tool call, agent or workflow."""

    id: str
    areas: tuple[Area, ...]
    store: str
    lineage: Lineage
    started_at: float
    execution_id: str | None = None
    inside: tuple[str, ...] = ()  # the watched calls that this one is nested in
    risk: str | None = None
    notified: bool = False
    undoes: str | None = None  # the run that this call rolls back


@dataclass(frozen=True)
class Entry:
    """A change, with what only a rollback needs to know of it."""

    change: Change
    store: str
    lineage: Lineage
    call_id: str | None = None
    area: Area | None = None
    suspects: tuple[Lineage, ...] = ()  # every run that may have made it
    shared: bool = False  # the other suspects have no entry of their own for it
    doubt: Doubt | None = None
    undoes: str | None = None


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
        return journal if exists(journal.database.path) else None

    def open(self) -> None:
        self.database.open()
        if not exists(self.backups.folder):  # new, or removed by a person to free some space
            with self.database.transaction():
                self.index.distrust()
                make_folder(self.backups.folder, parents=False)

    def lease_path(self, call_id: str) -> Path:
        return self.folder / f"{call_id}.lease"

    def calls(self) -> list[Call]:
        rows = self.database.query("SELECT call FROM calls ORDER BY rowid")
        return [_load_call(call) for (call,) in rows]

    def add_call(self, call: Call) -> None:
        self.database.query("INSERT INTO calls VALUES (?, ?)", call.id, json.dumps(asdict(call)))

    def remove_calls(self, calls: Iterable[Call]) -> None:
        self.database.execute_many("DELETE FROM calls WHERE id = ?", ((c.id,) for c in calls))
        self.database.query("DELETE FROM waiting WHERE call NOT IN (SELECT id FROM calls)")

    def waiting(self) -> set[str]:
        """The ids of the calls whose run waits for a person."""
        return {call_id for (call_id,) in self.database.query("SELECT call FROM waiting")}

    def set_waiting(self, call: Call, waiting: bool) -> None:
        add, remove = "REPLACE INTO waiting VALUES (?)", "DELETE FROM waiting WHERE call = ?"
        self.database.query(add if waiting else remove, call.id)

    def add_entries(self, entries: Iterable[Entry]) -> None:
        area_id = cache(self._area_id)
        for entry in entries:
            change = entry.change
            states = (change.before, change.after) if entry.area else (None, None)
            added = self.database.query(
                "INSERT OR IGNORE INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "RETURNING sequence",
                change.id,
                entry.store,
                entry.lineage[0],
                entry.undoes,
                change.number,
                entry.call_id,
                entry.area and area_id(entry.area),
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

    def amend(self, changes: Sequence[Change], fields: Mapping[str, Any]) -> None:
        patch = json.dumps({"change": fields})
        with self.database.transaction():
            self.database.execute_many(
                "UPDATE entries SET entry = json_patch(entry, ?) WHERE id = ?",
                ((patch, change.id) for change in changes),
            )

    def first_numbered(self, store: str, run_id: str) -> str | None:
        """The id of the run's first entry that this store has taken in."""
        rows = self.database.query(
            "SELECT id FROM entry_runs JOIN entries USING (sequence) WHERE run_id = ? "
            "AND store = ? AND number IS NOT NULL ORDER BY entry_runs.sequence LIMIT 1",
            run_id,
            store,
        )
        return rows[0][0] if rows else None

    def clear_numbers(self, store: str, run_id: str) -> None:
        theirs = "SELECT sequence FROM entry_runs WHERE run_id = ?"
        sql = f"UPDATE entries SET number = NULL WHERE store = ? AND sequence IN ({theirs})"
        self.database.query(sql, store, run_id)

    def entries_of_runs(self, run_ids: Sequence[str]) -> list[Entry]:
        """Oldest first: all that these runs, or their descendants, may have made."""
        theirs = "SELECT sequence FROM entry_runs WHERE run_id IN (SELECT value FROM json_each(?))"
        return self._entries(f"sequence IN ({theirs})", json.dumps(run_ids))

    def entries_undoing(self, run_id: str) -> list[Entry]:
        return self._entries("undoes = ?", run_id)

    def entries_of_call(self, call_id: str) -> list[Entry]:
        return self._entries("call = ?", call_id)

    def count_shared(self, call: Call) -> int:
        """How many changes that a call may have made are entered under other runs alone."""
        [(count,)] = self.database.query(
            "SELECT count(*) FROM entry_runs JOIN entries USING (sequence) WHERE run_id = ? "
            "AND root_id <> ? AND recorded_at >= ? AND json_extract(entry, '$.shared')",
            call.lineage[-1],
            call.lineage[0],
            call.started_at,
        )
        return int(count)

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
            if call.store == store and not (skip_rollbacks and call.undoes):
                return call.lineage[0]
        sql = "SELECT root_id FROM entries WHERE store = ? AND (NOT ? OR undoes IS NULL) "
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
        self._drop_orphans()

    def forget_entries(self, ids: Iterable[str]) -> None:
        self.database.execute_many("DELETE FROM entries WHERE id = ?", ((each,) for each in ids))
        self._drop_orphans()

    def entries_with_ids(self, ids: Sequence[str]) -> list[Entry]:
        return self._entries("id IN (SELECT value FROM json_each(?))", json.dumps(ids))

    def _drop_orphans(self) -> None:
        self.database.query(
            "DELETE FROM entry_runs WHERE sequence NOT IN (SELECT sequence FROM entries)"
        )
        self.database.query(
            "DELETE FROM areas WHERE id NOT IN (SELECT area FROM entries WHERE area IS NOT NULL)"
        )

    def hashes(self) -> set[str]:
        sql = "SELECT sha256_before FROM entries UNION SELECT sha256_after FROM entries"
        return {sha256 for (sha256,) in self.database.query(sql)}

    def _area_id(self, area: Area) -> int:
        sql = "INSERT INTO areas (area) VALUES (?1) ON CONFLICT (area) DO UPDATE SET area = ?1 "
        [(area_id,)] = self.database.query(sql + "RETURNING id", json.dumps(asdict(area)))
        return int(area_id)

    def _area(self, area_id: int) -> Area:
        [(area,)] = self.database.query("SELECT area FROM areas WHERE id = ?", area_id)
        return _load_area(json.loads(area))

    def _entries(self, condition: str, *parameters: object) -> list[Entry]:
        columns = "entry, number, store, call, area, undoes"
        sql = f"SELECT {columns} FROM entries WHERE {condition} ORDER BY sequence"
        area_of, entries = cache(self._area), []
        for text, number, store, call_id, area_id, undoes in self.database.query(sql, *parameters):
            fields = json.loads(text)
            entry = Entry(
                change=Change(**fields["change"], number=number),
                store=store,
                lineage=tuple(fields["lineage"]),
                call_id=call_id,
                area=area_id and area_of(area_id),
                suspects=tuple(map(tuple, fields["suspects"])),
                shared=fields.get("shared", False),
                doubt=fields["doubt"],
                undoes=undoes,
            )
            entries.append(entry)
        return entries


def _dump_entry(entry: Entry) -> str:
    """What has no column of its own."""
    fields = {
        "change": entry.change.model_dump(exclude={"number"}, exclude_defaults=True),
        "lineage": entry.lineage,
        "suspects": entry.suspects,
        "doubt": entry.doubt,
    }
    return json.dumps(fields | ({"shared": True} if entry.shared else {}), default=str)


@lru_cache(maxsize=1024)  # each scan reads every running call
def _load_call(text: str) -> Call:
    fields = json.loads(text)
    return Call(**_with_tuples(fields | {"areas": [*map(_load_area, fields["areas"])]}))


def _load_area(fields: dict[str, Any]) -> Area:
    return Area(**_with_tuples(fields))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, *, shared: bool = False) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int, *, shared: bool = False) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


class Lease:
    """A locked file, touched at each heartbeat. The system drops the lock when the process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    def take(self) -> None:
        _held.add(self)
        self._file = self._path.open("wb", buffering=0)
        _lock(self._file.fileno())
        runtime.get(_Heartbeat).worker.nudge()

    def release(self, *, settled: bool) -> None:
        """Let go. If the call's changes were not settled, the next scan recovers them."""
        if self not in _held:
            return
        if self._file:
            self._file.close()
        if not settled:
            time.sleep(HEARTBEAT / 2)  # so that the last beat is clearly later than the last change
        with suppress(OSError):
            self._path.unlink() if settled else os.utime(self._path)
        _held.discard(self)  # last, so that an interrupted `release` can be repeated

    @staticmethod
    def leave_to_parent() -> None:
        """A forked child shares each lock, and would keep it after its parent's death."""
        while _held:
            if file := _held.pop()._file:
                file.close()

    @staticmethod
    def beat() -> float | None:
        for lease in _held.copy():
            with suppress(OSError):
                os.utime(lease._path)
        return HEARTBEAT if _held else None


class _Heartbeat(Part):
    stage = Stage.THREADS

    def __init__(self) -> None:
        self.worker = Worker("watch", Lease.beat, HEARTBEAT)

    def close(self) -> None:
        if not _held:
            self.worker.stop()


def time_of_death(path: Path) -> float | None:
    """When a lease's holder was last known to be alive, or None if it still is."""
    try:
        with path.open("rb") as file:
            _lock(file.fileno(), shared=True)  # or two that look take each other for the holder
            return os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return 0.0
    except OSError:
        pass_on()
        return None


forks.register(in_child=Lease.leave_to_parent)
