"""The store as one SQLite file in WAL mode."""

import errno
import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from wakeline._runtime import forks
from wakeline._runtime.faults import warn_once
from wakeline._runtime.interrupts import contextmanager, pass_on
from wakeline._runtime.paths import exists
from wakeline.schema.errors import StoreError
from wakeline.store import migrations
from wakeline.store.engine import (
    CHECK_IT,
    Busy,
    Engine,
    Misconfigured,
    Mode,
    Params,
    Row,
    Tx,
    Unavailable,
    storable,
)
from wakeline.store.folder import FOLDER, make_private_folder
from wakeline.store.process_locks import Presence

SIDE_FILES = ("-wal", "-shm", "-journal", "-processes")  # what follows the store's name
MAX_IDLE = 4  # for each mode
_SPIN = 0.02  # how long SQLite waits for a lock before we look at our deadline and at forks

_LOCKED = Busy, "is locked by another connection", "Let that one finish"
_CORRUPT = Unavailable, "is corrupt", "Move it away to start a new one"
_ALLOW_WRITING = "Allow writing to it and its folder, or name another store"
_CAUSES: dict[int, tuple[type[StoreError], str, str]] = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_PROTOCOL: _LOCKED,
    sqlite3.SQLITE_FULL: (Unavailable, "cannot grow, as its disk is full", "Free some space"),
    sqlite3.SQLITE_IOERR: (Unavailable, "cannot be read or written", "See if its disk is full"),
    sqlite3.SQLITE_NOMEM: (Unavailable, "ran out of memory", "Free some"),
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_NOTADB: _CORRUPT,
    sqlite3.SQLITE_READONLY: (Misconfigured, "is read-only", _ALLOW_WRITING),
    sqlite3.SQLITE_PERM: (Misconfigured, "is read-only", _ALLOW_WRITING),
    sqlite3.SQLITE_CANTOPEN: (Misconfigured, "cannot be opened", "Check its path and permissions"),
}
_SETTINGS = {
    Mode.READ: (),
    # Or SQLite writes each page that a statement of many rows changes to a temporary file first.
    Mode.BATCH: ("synchronous = NORMAL", "temp_store = MEMORY"),
    Mode.DURABLE: ("synchronous = FULL",),
}

FileId = tuple[int, int] | None


class _Connection(sqlite3.Connection):
    file: FileId = None  # None for the empty stand-in of a store that does not exist yet
    reusable = True


class _Tx(Tx):
    engine: "SQLite"
    null = math.nan  # SQLite has no NaN. For each None, `sqlite3` first looks for an adapter

    def __init__(self, engine: "SQLite", connection: _Connection) -> None:
        super().__init__(engine)
        self.connection = connection
        self.max_params = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)

    def execute(self, sql: str, params: Params = ()) -> int:
        return self._run(sql, params)[0]

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self._run(sql, params)[1]

    def lock(self, name: str) -> None:
        """A write transaction already excludes every other."""

    def _run(self, sql: str, params: Params) -> tuple[int, list[Row]]:
        try:
            try:
                cursor = self.connection.execute(sql, params)
            except UnicodeEncodeError:
                cursor = self.connection.execute(sql, storable(params))
            rows = cursor.fetchall()
        except (sqlite3.Error, OverflowError) as error:
            raise self.engine.failure(error) from error
        return cursor.rowcount, rows


class SQLite(Engine):
    commits_in_order = True
    now_ns = "(SELECT now_ns())"  # once, and not for each row: every call waits for the GIL

    def __init__(self, path: Path) -> None:
        self.path = path
        self.address = self.location = str(path)
        processes = path.with_name(f"{path.name}-processes")
        self._presence, self.spool = Presence(processes), processes / "spool"
        self._in_use: set[_Connection] = set()
        # A connection keeps to one mode, so that the writer finds its statements and pages cached.
        self._idle: dict[Mode, list[_Connection]] = {mode: [] for mode in Mode}
        self._seen: FileId = None
        super().__init__()

    def start_afresh(self) -> None:
        super().start_afresh()
        self._creating = threading.RLock()
        # SQLite would count on file locks that a child does not inherit, and corrupt the file.
        self._forked_mid_transaction = bool(self._in_use)

    def before_fork(self) -> None:
        self._close_idle()

    @contextmanager
    def begin(self, mode: Mode, wait: float) -> Iterator[Tx]:
        if self._forked_mid_transaction:
            raise Unavailable(
                f"this process was forked during a transaction on {self.location}: "
                "start it with the spawn method"
            )
        deadline = time.monotonic() + wait
        while True:
            with forks.postponed():
                try:
                    tx = self._begin(mode)
                except Busy:
                    if time.monotonic() >= deadline:
                        raise
                else:
                    try:
                        yield tx
                        tx.execute("COMMIT")
                    finally:
                        try:
                            self._end(tx.connection)
                        except BaseException:  # an interrupt, and it may still hold the lock
                            self._end(tx.connection)
                            raise
                        finally:
                            self._put_back(tx.connection, mode)
                    return
            time.sleep(0.001)

    def exists(self) -> bool:
        try:
            return _file_id(self.path) is not None
        except OSError as error:
            pass_on()
            raise self.failure(error) from error

    def announce(self, tx: Tx) -> str:
        try:
            self._presence.hold(self.owner)
        except OSError as error:
            pass_on()
            raise self.failure(error) from error
        return self.owner

    def living(self, tx: Tx, owners: Iterable[str]) -> set[str]:
        return {owner for owner in owners if owner == self.owner or self._presence.lives(owner)}

    def size(self, tx: Tx) -> int:
        [(size,)] = tx.query(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        return int(size)

    def compact(self) -> None:
        while True:  # in short transactions, so that other writers get their turn
            with self.begin(Mode.BATCH, 10) as tx:
                [(free,)] = tx.query("PRAGMA freelist_count")
                for _ in range(min(free, 2000)):
                    tx.execute("PRAGMA incremental_vacuum(1)")
                if tx.query("PRAGMA freelist_count")[0][0] in (0, free):
                    break
        with self.begin(Mode.READ, 10) as tx:
            tx.execute("COMMIT")
            tx.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            tx.execute("BEGIN")

    def scrub(self) -> str | None:
        cause = "another process is reading"
        try:
            # Not a batch's connection, where VACUUM would copy the whole database into memory.
            with self.begin(Mode.DURABLE, 10) as tx:
                [(patience,)] = tx.query("PRAGMA busy_timeout")
                tx.execute("COMMIT")
                try:
                    tx.query("PRAGMA busy_timeout = 10000")
                    tx.execute("VACUUM")
                    [(busy, *_)] = tx.query("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    tx.query(f"PRAGMA busy_timeout = {patience:d}")
                    tx.execute("BEGIN")
        except StoreError as error:
            busy, cause = True, str(error)
        return f"old bytes in the store's files ({cause}): forget again" if busy else None

    def close(self) -> None:
        with forks.postponed():
            self._close_idle()
        if not self.open_runs:
            self._presence.release()

    def failure(self, error: Exception) -> StoreError:
        if isinstance(error, OSError):
            passing = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)
            kind: type[StoreError] = Unavailable if passing else Misconfigured
            problem = f"the store at {self.location} cannot be written: {error.strerror}"
            return kind(f"{problem}. {CHECK_IT if passing else _ALLOW_WRITING}")
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        kind, cause, advice = _CAUSES.get(code, (StoreError, "refused a statement", CHECK_IT))
        return kind(f"the store at {self.location} {cause} ({error}). {advice}")

    def _begin(self, mode: Mode) -> _Tx:
        try:
            tx = _Tx(self, self._acquire(mode))
        except (OSError, sqlite3.Error) as error:
            pass_on()
            raise self.failure(error) from error
        connection = tx.connection
        try:
            self._in_use.add(connection)
            if mode is Mode.READ:
                tx.execute("BEGIN")
                return tx
            tx.execute("BEGIN IMMEDIATE")
            migrations.is_current(tx)  # a newer wakeline may have taken the store over
        except BaseException as error:
            connection.reusable &= isinstance(error, Busy)
            self._end(connection)
            self._put_back(connection, mode)
            raise
        return tx

    def _acquire(self, mode: Mode) -> _Connection:
        file = _file_id(self.path)
        if self._seen and file != self._seen:
            message = "The store at %s was deleted or replaced. wakeline carries on there."
            warn_once(("deleted", self.location), message, self.location)
            self._seen = None
        with suppress(IndexError):
            while True:
                connection = self._idle[mode].pop()
                if connection.file == file and (file or mode is Mode.READ):
                    return connection
                connection.close()
        if file is None and mode is Mode.READ:
            return self._stand_in()
        with self._creating:
            if file is None:
                _create(self.path)
        return self._connect(mode)

    def _stand_in(self) -> _Connection:
        connection = _Connection(":memory:", isolation_level=None, check_same_thread=False)
        migrations.migrate(_Tx(self, connection))
        connection.execute("PRAGMA query_only = ON")
        return connection

    def _connect(self, mode: Mode) -> _Connection:
        file, address = _file_id(self.path), f"{self.path.as_uri()}?mode=rw"
        # Reading a WAL database makes side files. Where none can be made, read the file as it is.
        writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        if frozen := not writable and not exists(f"{self.path}-wal"):
            if mode is not Mode.READ:
                raise Misconfigured(f"the store at {self.location} is read-only. {_ALLOW_WRITING}")
            address = f"{self.path.as_uri()}?immutable=1"
        connection = _Connection(
            address, timeout=_SPIN, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.create_function("now_ns", 0, time.time_ns)
        connection.file, connection.reusable = file, not frozen
        try:
            self._prepare(_Tx(self, connection), mode)
        except BaseException:
            connection.close()
            raise
        self._seen, self.key_is_stored = file, True
        return connection

    def _prepare(self, tx: _Tx, mode: Mode) -> None:
        tables = {name for (name,) in tx.query("SELECT name FROM sqlite_master")}
        if tables and not {"meta", "outbox"} <= tables:
            raise Misconfigured(
                f"{self.location} is a database, but not a wakeline store: name another file"
            )
        if not migrations.is_current(tx, exists=bool(tables)):
            tx.execute("PRAGMA auto_vacuum = INCREMENTAL")
            tx.execute("PRAGMA journal_mode = WAL")
            tx.execute("BEGIN IMMEDIATE")
            migrations.migrate(tx)
            tx.execute("COMMIT")
        for each in (f"journal_size_limit = {32 << 20}", "secure_delete = FAST", *_SETTINGS[mode]):
            tx.execute(f"PRAGMA {each}")

    def _end(self, connection: _Connection) -> None:
        try:
            connection.rollback()
        except sqlite3.Error:
            connection.reusable = False
        self._in_use.discard(connection)

    def _put_back(self, connection: _Connection, mode: Mode) -> None:
        if connection.reusable and len(self._idle[mode]) < MAX_IDLE:
            self._idle[mode].append(connection)
        else:
            connection.close()

    def _close_idle(self) -> None:
        for idle in self._idle.values():
            with suppress(IndexError):
                while True:
                    idle.pop().close()


def _file_id(path: Path) -> FileId:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _create(path: Path) -> None:
    """Make an empty file that only its user can read, in a folder that git ignores."""
    folder = path.parent
    if not exists(folder) or folder.name == FOLDER:
        make_private_folder(folder)
    sides = (Path(f"{path}-wal"), Path(f"{path}-shm"))
    leftovers = [side for side in sides if exists(side)]
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        for side in leftovers:  # of a deleted store: they describe pages that are gone
            side.unlink(missing_ok=True)
