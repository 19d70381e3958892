"""Connections to PostgreSQL.

psycopg's own pool connects on threads of its own, so a caller would wait out a timeout and never
learn the cause, and it does not survive a fork. This one connects on the caller's thread.
"""

import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.adapt import Buffer, Loader
from psycopg.conninfo import conninfo_to_dict

from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import acquired, contextmanager
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.store.engine import CHECK_IT, Busy, Misconfigured, Row, Unavailable

MAX_CONNECTIONS = 8
MAX_IDLE = 2
ANSWER_WITHIN = 15.0  # for the start of a transaction, beyond its wait for locks
STATEMENT_WITHIN = 300.0
REST_AFTER_TIMEOUT = 5.0

_DEFAULTS = {"connect_timeout": 3, "keepalives_idle": 30, "tcp_user_timeout": 30_000}
_SET_UP_FAULTS = re.compile(
    r"authentication|password|pg_hba|does not exist|no such|denied|not permitted"
)
_BAD_PARAMETER = re.compile(r"invalid \w+ value|bad value for")
# A session's name shows that its process lives, and the keepalives end that of a machine that has
# vanished. A pooler's sessions outlive their clients, so they get neither. It gives itself away
# by the process id that it makes up for each client.
_OWN_SESSION = """SELECT set_config('application_name', $1, false),
    set_config('tcp_keepalives_idle', '30', false),
    set_config('tcp_keepalives_interval', '5', false)
    WHERE pg_backend_pid() = $2"""


class Connection(psycopg.Connection[Row]):
    patience = STATEMENT_WITHIN

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._within_patience(gen), *args, **kwargs)

    def _within_patience(self, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """libpq would wait for ever on a server that has frozen."""
        deadline, ready = time.monotonic() + self.patience, None
        while ready or time.monotonic() < deadline:
            try:
                ready = yield gen.send(ready)
            except StopIteration as stop:
                return stop.value
        raise psycopg.errors.ConnectionTimeout("the server did not answer in time")


class _Number(Loader):
    """Sums and averages arrive as SQLite gives them, not as `Decimal`."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class Pool(ForkAware):
    def __init__(self, url: str, name: Callable[[], str]) -> None:
        try:
            self._options: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url)}
        except (psycopg.Error, ValueError):  # its message would quote the password
            raise _bad_url() from None
        given = {key: str(self._options.get(key, "")) for key in ("user", "host", "port", "dbname")}
        # An unescaped @ or / spreads the password over the other parts.
        if "@" in given["host"] + given["dbname"] or not re.fullmatch(r"[\d,]*", given["port"]):
            raise _bad_url()
        user, host, port, database = given.values()
        self.location = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}"
        self._name = name
        self._all: set[Connection] = set()
        super().__init__()

    def start_afresh(self) -> None:
        for connection in self._all:
            _disown(connection)
        self._all = set()
        self._idle: list[Connection] = []
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._resting: tuple[float, str] = 0, ""

    @contextmanager
    def connection(self, wait: float, begin: Callable[[Connection], None]) -> Iterator[Connection]:
        with acquired(self._slots, wait) as has_slot:
            if not has_slot:
                raise Busy(
                    f"all {MAX_CONNECTIONS} connections to {self.location} are in use: try again"
                )
            connection = self._begun(begin)
            try:
                yield connection
            finally:
                self._release(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._discard(self._idle.pop())

    def failure(self, error: psycopg.Error) -> StoreError:
        state = error.sqlstate or ""
        said = error.diag.message_primary or " ".join(str(error).split("\n")[0].split())
        if password := self._options.get("password"):
            said = re.sub(rf"(?<![\w\"]){re.escape(unquote(password))}(?![\w\"])", "***", said)
        kind: type[StoreError] = StoreError
        cause, advice = "refused a statement", CHECK_IT
        if state in ("55P03", "40001", "40P01"):
            kind, cause, advice = Busy, "is locked by another connection", "Let that one finish"
        elif not state and _BAD_PARAMETER.search(said):
            kind, cause, advice = Misconfigured, "has a wrong parameter in its URL", "Correct it"
        elif state == "42501" or (not state and _SET_UP_FAULTS.search(said)):
            kind, cause, advice = Misconfigured, "refused access", "Check the URL and the grants"
        elif state[:2] in ("08", "25", "53", "57", "58", "XX") or (
            not state and isinstance(error, psycopg.OperationalError)
        ):
            kind, cause, advice = Unavailable, "is unavailable", "Check the server and the URL"
        message = f"the store at {self.location} {cause} ({said}). {advice}"
        if isinstance(error, psycopg.errors.ConnectionTimeout):
            self._resting = time.monotonic() + REST_AFTER_TIMEOUT, message
        return kind(message)

    def _begun(self, begin: Callable[[Connection], None]) -> Connection:
        while True:
            until, message = self._resting
            if time.monotonic() < until:  # so that not every caller sits through a timeout
                raise Unavailable(message)
            try:
                connection, was_idle = self._idle.pop(), True
            except IndexError:
                connection, was_idle = self._connect(), False
            try:
                connection.patience = ANSWER_WITHIN
                begin(connection)
            except BaseException as error:
                stale = was_idle and connection.closed and isinstance(error, Unavailable)
                self._release(connection)
                if not stale:
                    raise
            else:
                connection.patience = STATEMENT_WITHIN
                return connection

    def _connect(self) -> Connection:
        options = {**self._options, "application_name": "wakeline", "client_encoding": "utf8"}
        try:
            connection = Connection.connect(
                autocommit=True, cursor_factory=psycopg.RawCursor, prepare_threshold=None, **options
            )
            self._all.add(connection)
            connection.adapters.register_loader("numeric", _Number)
            connection.patience = ANSWER_WITHIN
            connection.execute(_OWN_SESSION, [self._name(), connection.info.backend_pid])
        except psycopg.Error as error:
            raise self.failure(error) from None
        return connection

    def _release(self, connection: Connection) -> None:
        states = psycopg.pq.TransactionStatus
        if connection.info.transaction_status in (states.INTRANS, states.INERROR):
            connection.patience = ANSWER_WITHIN
            with suppress(psycopg.Error):
                connection.execute("ROLLBACK")
        if connection.info.transaction_status is states.IDLE and len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            self._discard(connection)

    def _discard(self, connection: Connection) -> None:
        self._all.discard(connection)
        connection.close()


def _disown(connection: Connection) -> None:
    """Close a child's copy without a goodbye, which would end its parent's session."""
    with suppress(psycopg.Error), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
        connection.close()


def _bad_url() -> ConfigurationError:
    return ConfigurationError(
        "store: the PostgreSQL URL is not valid. Write postgresql://user:password@host:port/name, "
        "with characters such as @ / % in the password percent-encoded"
    )
