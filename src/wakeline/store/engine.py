"""What SQLite and PostgreSQL have in common: a transaction, and the ways in which it fails."""

import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from wakeline._runtime.faults import report, warn_once
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import pass_on
from wakeline.schema.errors import StoreError

Row = tuple[Any, ...]
Params = Sequence[Any]
Id = TypeVar("Id")

MAX_ROWS_PER_INSERT = 1024
IDS_PER_QUERY = 500  # leaves room for a statement's other parameters
CHECK_IT = "`wakeline doctor` checks the store"


class Unavailable(StoreError):
    """The store cannot be used now. The same work may succeed later."""


class Busy(Unavailable):
    """Another connection holds a lock."""


class Misconfigured(Unavailable):
    """Waiting will not help: a person has to change a path, a permission or a version."""


class Outdated(Unavailable):
    """It has an older format, and this process may not upgrade it."""


class Mode(Enum):
    READ = auto()
    BATCH = auto()  # survives the death of the process
    DURABLE = auto()  # survives a power cut too


class Tx(ABC):
    """One transaction. Its SQL has `?` placeholders, and runs on both engines."""

    max_params = 999  # in one statement. SQLite before 3.32 takes no more
    null: object = None  # the parameter that is quickest to bind as NULL
    has_percentiles = False  # whether the SQL has `percentile_cont`
    # Before a column, keeps SQLite from its index, which reads the table again for each value.
    unindexed = "+"

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> int:
        """Return how many rows changed."""

    @abstractmethod
    def query(self, sql: str, params: Params = ()) -> list[Row]: ...

    @abstractmethod
    def lock(self, name: str) -> None:
        """Wait for other transactions that locked `name`, and hold it until this one ends."""

    def wait_for_writers(self, table: str) -> None:
        """In a transaction that may write: return once those that began earlier have ended."""
        self.lock(table)

    def first_time(self, token: str) -> bool:
        """False if this process's last batch had this token, and committed unbeknown to it."""
        return True

    def one(self, sql: str, params: Params = ()) -> Row | None:
        rows = self.query(sql, params)
        return rows[0] if rows else None

    def insert(self, into: str, rows: Sequence[Params], then: str = "") -> int:
        """Run `INSERT INTO {into} VALUES ... {then}` in few statements.

        Each statement gives up the GIL, and a busy host takes 5 ms to hand it back.
        """
        changed, start, null = 0, 0, self.null
        while start < len(rows):
            width = len(rows[start])
            most = min(len(rows) - start, MAX_ROWS_PER_INSERT, self.max_params // width)
            count = 1 << most.bit_length() - 1  # few shapes, so that they stay prepared
            values = ",".join([f"({marks(width)})"] * count)
            given = chain.from_iterable(rows[start : start + count])
            params = [null if value is None else value for value in given]
            changed += self.execute(f"INSERT INTO {into} VALUES {values} {then}", params)
            start += count
        return changed

    def try_alone(self, work: "Callable[[Tx], object]") -> str | None:
        """If the work is refused, undo it alone and return why. An outage raises."""
        cause = None
        self.execute("SAVEPOINT alone")
        try:
            work(self)
        except Exception as error:
            pass_on()
            if is_outage(error):
                raise
            self.execute("ROLLBACK TO alone")
            report("writing to the store", error)
            cause = str(error) if isinstance(error, StoreError) else type(error).__name__
        self.execute("RELEASE alone")
        return cause


class Engine(ForkAware, ABC):
    address: str  # may hold a password
    location: str  # for messages
    spool: Path  # the folder for writes that a process could not make before it ended
    now_ns: str  # SQL for the time at which a statement is executed
    commits_in_order: bool  # whether generated numbers become visible in rising order

    def __init__(self) -> None:
        self.key = os.urandom(32)  # a new store adopts it; an existing one replaces it
        self.key_is_stored = False
        self.may_upgrade = True
        super().__init__()

    def start_afresh(self) -> None:
        self.owner = os.urandom(8).hex()  # this process, in the rows that it works on
        self.open_runs: set[str] = set()

    @abstractmethod
    def begin(self, mode: Mode, wait: float) -> AbstractContextManager[Tx]: ...

    def is_gone(self) -> bool:
        """Whether it was there earlier, and has been deleted or moved."""
        return self.key_is_stored and not self.exists()

    def exists(self) -> bool:
        """False if the first write would create the store. Until then, it reads as empty."""
        return True

    @abstractmethod
    def announce(self, tx: Tx) -> str:
        """Let others see that this process lives, and return its name as an owner."""

    def stay_alive(self) -> None:
        """Called now and then by a process that has written."""

    @abstractmethod
    def living(self, tx: Tx, owners: Iterable[str]) -> set[str]: ...

    @abstractmethod
    def size(self, tx: Tx) -> int:
        """Bytes on disk."""

    @abstractmethod
    def compact(self) -> None:
        """Give back the space of deleted rows."""

    @abstractmethod
    def scrub(self) -> str | None:
        """Write the files anew, without the bytes of removed rows. Says where some may remain."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections. Later use opens new ones."""


def is_outage(error: Exception) -> bool:
    return isinstance(error, Unavailable) and not isinstance(error, Misconfigured)


def marks(count: int) -> str:
    return ",".join("?" * count)


def in_parts(ids: Sequence[Id], size: int = IDS_PER_QUERY) -> Iterator[Sequence[Id]]:
    """Few enough at a time for one `IN (...)`."""
    return (ids[start : start + size] for start in range(0, len(ids), size))


def storable(params: Params) -> list[Any]:
    """Spell out what a database refuses in text: lone surrogates, and NUL."""
    return [
        value.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()
        if isinstance(value, str)
        else value
        for value in params
    ]


def to_json(plain: object) -> str:
    """Text, numbers, lists and dicts for a column, in ASCII."""
    # Three times as fast as `json`, and nearly every model client has loaded it. An import here
    # would hold up the end of a run, and a fork during it would leave the child waiting.
    if dump := getattr(sys.modules.get("pydantic_core"), "to_json", None):
        try:
            return str(dump(plain), "ascii")
        except ValueError:  # it has other characters
            pass_on()
    return json.dumps(plain, separators=(",", ":"), default=str)


class Job(NamedTuple):
    """Work for the writer's thread."""

    work: Callable[[Tx], object]  # may run again after a rollback
    then: Callable[[bool], None] | None = None  # told once whether it was committed or spooled


def report_outage(error: StoreError) -> None:
    message = "wakeline cannot write: %s. Your program goes on, and wakeline keeps trying."
    warn_once(("outage", str(error).partition(" (")[0]), message, error)
