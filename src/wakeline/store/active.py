"""Which store this process uses."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from wakeline._runtime import exits
from wakeline._runtime.faults import warn_once
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import isdir, isfile, realpath
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.store.engine import Busy, Engine, Misconfigured, Outdated, report_outage
from wakeline.store.folder import FOLDER

if TYPE_CHECKING:
    from wakeline.store import Store

Target = str | os.PathLike[str] | bool | None

FILE = "wakeline.db"
_OFF = frozenset({"false", "off", "0", "no", "none"})
_ON = frozenset({"", "true", "on", "1", "yes"})
# A server's address in another form. As a path, it would put the password in a folder's name.
_ADDRESS = r"(?i)(^|[\s;])(host|dbname|password)=|\w\w://|^\W?postgres[\w+]*:|^[^/\\]*:[^/\\].*@"


_required: ContextVar["Store | None"] = ContextVar("wakeline.store", default=None)


class _Stores(Part):
    stage = Stage.STORE

    def __init__(self) -> None:
        # At most one entry. `setdefault` lets racing threads agree without a lock.
        self.chosen: dict[str, Store | None] = {}
        self.beside: deque[Store] = deque(maxlen=16)

    def flush(self, timeout: float) -> bool:
        store = self.chosen.get("store")
        # After `instrument()`, the span queue has flushed it.
        return store is None or runtime.settings.instrumented or store.flush(timeout)

    def close(self) -> None:
        if store := self.chosen.get("store"):
            store.close()


def configure(target: Target = None) -> "Store | None":
    """Choose the store and open it.

    A store that was named and can never work raises. An outage, or a default that cannot be
    used, is only reported: neither may keep the program from starting.
    """
    previous, store = in_use(), _open(target)
    runtime.get(_Stores).chosen["store"] = store
    if previous and previous is not store:
        previous.close()
    return store


def beside(target: Target, *, may_upgrade: bool = True) -> "Store | None":
    """A store for a `SpanProcessor`. Where no other is named, the process reads from it too."""
    if target is None and runtime.get(_Stores).chosen:
        return in_use()
    if store := _open(target, may_upgrade):
        runtime.get(_Stores).beside.append(store)
    return store


def release(store: "Store | None") -> None:
    if store and store is not in_use():
        store.close()


def _open(target: Target, may_upgrade: bool = True) -> "Store | None":
    named = _named(target)
    if store := _store_at(named):
        if may_upgrade or store is not in_use():  # the process's own is not a viewer's to hold back
            store.engine.may_upgrade = may_upgrade
        try:
            store.open(wait=0.25)
        except Busy:
            pass
        except StoreError as error:
            if named is not True and isinstance(error, Misconfigured):
                raise ConfigurationError(f"store: {error}") from None
            report_outage(error)
    return store


def _store_at(named: str | bool) -> "Store | None":
    """One object for each address, so that a process always sees its own writes."""
    if named is False:
        return None
    from wakeline.store import Store

    engine = _engine(named)
    known = (each for each in (in_use(), *runtime.get(_Stores).beside) if each)
    return next((each for each in known if each.engine.address == engine.address), None) or Store(
        engine
    )


def current() -> "Store | None":
    """The configured store, else the default. Nothing is opened until it is used."""
    try:
        return runtime.get(_Stores).chosen["store"]
    except KeyError:
        pass
    try:
        return _choose_default()
    except ConfigurationError as error:
        warn_once("no store", "wakeline is running without a store: %s", error)
        return None


def chosen() -> "Store | None":
    """As `current`, but a store that is named wrongly raises."""
    found = runtime.get(_Stores).chosen
    return found["store"] if found else _choose_default()


@contextmanager
def using(store: "Store | None") -> Iterator[None]:
    """Have `require` give this store here, as to the web app inside a program with another."""
    token = _required.set(store)
    try:
        yield
    finally:
        _required.reset(token)


def at_hand() -> "Store | None":
    """As `current`, but the store of an enclosing `using` comes first."""
    return _required.get() or current()


def require() -> "Store":
    if store := _required.get():
        return store
    try:
        store = chosen()
    except ConfigurationError as error:
        raise StoreError(str(error)) from None
    if store is None:
        raise StoreError(
            "this needs a store, and store=False or WAKELINE_STORE switched it off: give it a path"
        )
    return store


def require_read_only() -> "Store":
    """As `require`, for a process that only views. An older store is refused, and not upgraded."""
    store = require()
    store.engine.may_upgrade = False
    try:
        with store.reading(fresh=False):
            pass
    except Outdated:
        raise
    except StoreError:  # an outage may pass
        pass
    return store


def existing() -> "Store | None":
    """As `current`, but a default that nothing has created is not chosen."""
    if not runtime.get(_Stores).chosen and _named(None) is True:
        with suppress(OSError):  # the working folder is gone
            return current() if isfile(_nearest()) else None
        return None
    return current()


def is_off(target: Target) -> bool:
    return _named(target) is False


def in_use() -> "Store | None":
    """The store, if one has been chosen."""
    return runtime.get(_Stores).chosen.get("store")


def reset() -> None:
    runtime.drop(_Stores)


def _choose_default() -> "Store | None":
    named, stores = _named(None), runtime.get(_Stores)
    store = stores.beside[-1] if stores.beside and named is True else _store_at(named)
    return stores.chosen.setdefault("store", store)


exits.hooks.insert(0, lambda: runtime.get(_Stores).close())


def _named(target: Target) -> str | bool:
    """A path or URL, True for the default, or False for none."""
    if target is None:
        target = os.environ.get("WAKELINE_STORE", "")
    if isinstance(target, bool):
        return target
    if isinstance(target, os.PathLike):
        return os.fsdecode(target)
    if not isinstance(target, str):
        kind = type(target).__name__
        raise ConfigurationError(f"store must be a path, a postgresql:// URL or False, not {kind}")
    word = target.strip().lower()
    return False if word in _OFF else word in _ON or target.strip()


def _engine(named: str | bool) -> Engine:
    if isinstance(named, str) and (url := re.match(r"([A-Za-z][\w+.-]+)://(.*)", named, re.DOTALL)):
        scheme = url[1].lower().partition("+")[0]  # SQLAlchemy's URLs name a driver
        if scheme in ("postgresql", "postgres"):
            return _postgres(f"postgresql://{url[2]}")
        raise ConfigurationError(f"store must be a path or a postgresql:// URL, not {scheme}://")
    if isinstance(named, str) and re.search(_ADDRESS, named):
        form = "postgresql://user@host/name, with no quotes or prefix"
        raise ConfigurationError(f"store: write a PostgreSQL address as {form}")
    from wakeline.store.sqlite import SQLite

    try:
        return SQLite(_file(named) if isinstance(named, str) else _nearest())
    except (OSError, ValueError, RuntimeError) as error:
        pass_on()
        raise ConfigurationError(f"store: its path cannot be used: {error}") from None


def _postgres(url: str) -> Engine:
    try:
        from wakeline.store.postgres import Postgres
    except ImportError as error:
        hint = 'pip install "psycopg[binary]"'
        raise ConfigurationError(f"a PostgreSQL store needs psycopg: {hint} ({error})") from None
    return Postgres(url)


def _file(named: str) -> Path:
    if named == ":memory:":
        raise ValueError("a store is a file; pass store=False to keep nothing")
    path = Path(realpath(Path(named).expanduser()))
    if path.name == FOLDER or isfile(path / FILE):
        return path / FILE
    if isdir(path) or named.endswith(("/", os.sep)):
        return path / FOLDER / FILE
    return path


def _nearest() -> Path:
    here = Path.cwd()
    places = (folder / FOLDER / FILE for folder in (here, *here.parents))
    return Path(realpath(next(filter(isfile, places), here / FOLDER / FILE)))
