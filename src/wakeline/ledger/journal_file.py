"""The SQLite file in the user's data folder that holds what a rollback needs.

It is apart from the store on purpose: the store may lie in a watched folder, or on a server,
while this file belongs to the machine whose files it describes.
"""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from wakeline._runtime import forks
from wakeline._runtime.interrupts import contextmanager
from wakeline._runtime.paths import exists, make_folder
from wakeline.schema.errors import StoreError
from wakeline.store.spool import user_data

_VERSION = 1
_PATIENCE = 300.0  # another process may be in the middle of a scan of a large tree
_TABLES = (
    """CREATE TABLE folders (path BLOB PRIMARY KEY, fingerprint BLOB, rules BLOB,
        files INTEGER, size INTEGER, readable INTEGER, repository TEXT) WITHOUT ROWID""",
    """CREATE TABLE files (folder BLOB, name BLOB, signature BLOB, state TEXT, kept INTEGER,
        sha256 TEXT, PRIMARY KEY (folder, name)) WITHOUT ROWID""",
    "CREATE TABLE roots (path BLOB PRIMARY KEY, scans INTEGER, scanned_at REAL) WITHOUT ROWID",
    "CREATE TABLE calls (id TEXT PRIMARY KEY, call TEXT)",
    "CREATE TABLE areas (id INTEGER PRIMARY KEY, area TEXT UNIQUE)",
    """CREATE TABLE entries (sequence INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE,
        store TEXT, root_id TEXT, undoes TEXT, number INTEGER, call TEXT, area INTEGER,
        recorded_at REAL, target BLOB, entry TEXT, sha256_before TEXT, sha256_after TEXT)""",
    "CREATE INDEX entries_of_rollbacks ON entries (undoes) WHERE undoes IS NOT NULL",
    "CREATE INDEX entries_by_call ON entries (call)",
    "CREATE INDEX entries_by_target ON entries (target)",
    "CREATE INDEX entries_unnumbered ON entries (store) WHERE number IS NULL",
    """CREATE TABLE entry_runs (run_id TEXT, sequence INTEGER,
        PRIMARY KEY (run_id, sequence)) WITHOUT ROWID""",
)

# A journal may lack this table, and a version that does not know it can share the journal.
_WAITING = "CREATE TABLE IF NOT EXISTS waiting (call TEXT PRIMARY KEY) WITHOUT ROWID"

# One connection serves the process. It is closed before a fork, as SQLite requires.
_lock = threading.RLock()
_connections: dict[Path, sqlite3.Connection] = {}


def data_folder() -> Path:
    return user_data() / "ledger"


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "journal.db"

    def open(self) -> None:
        """Create the file if it is not there: for the first time, or because it was removed."""
        with self._using():
            if not exists(self.path):
                _disconnect()
            self._connection()

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self._using():
            return self._connection().execute(sql, parameters).fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._using():
            self._connection().executemany(sql, rows)

    def compact(self) -> None:
        self.query("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._using(), self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with _lock:
                yield
        except sqlite3.Error as error:
            raise StoreError(
                f"the journal at {self.path} cannot be used: {error}. "
                "Check its disk and its permissions, or set WAKELINE_DATA_DIR"
            ) from error

    def _connection(self) -> sqlite3.Connection:
        if self.path not in _connections:
            _disconnect()
            _connections[self.path] = _connect(self.path)
        return _connections[self.path]


def _connect(path: Path) -> sqlite3.Connection:
    make_folder(path.parent, 0o700)  # backups include files like .env
    connection = sqlite3.connect(
        path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
    )
    try:
        _use_write_ahead_log(connection)
        connection.execute("PRAGMA synchronous = FULL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise StoreError(f"{path} was written by a newer wakeline; upgrade to use it")
            if version == 0:
                for statement in (*_TABLES, f"PRAGMA user_version = {_VERSION}"):
                    connection.execute(statement)
            connection.execute(_WAITING)
    except BaseException:
        connection.close()
        raise
    return connection


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # When two processes make this switch together, SQLite refuses one at once instead of waiting.
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _disconnect() -> None:
    while _connections:
        _connections.popitem()[1].close()


def _before_fork() -> None:
    _lock.acquire()
    _disconnect()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


forks.register(before=_before_fork, in_parent=lambda: _lock.release(), in_child=_in_child)
