"""Files that keep the writes which a process could not make before it ended.

Queued work is run against a transaction that only records its statements. The next process that
uses the store executes them, once, and removes the file. Those statements outlive an upgrade, so a
migration has to leave them working.
"""

import base64
import json
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from wakeline._runtime.faults import count_drop, warn_once
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import make_folder, realpath
from wakeline.schema.errors import StoreError
from wakeline.store.engine import Engine, Mode, Params, Row, Tx, Unavailable
from wakeline.store.migrations import MIGRATIONS

MAX_BYTES = 2**30
_SUFFIX = ".json.gz"
_GZIP = 16 + zlib.MAX_WBITS

Work = Callable[[Tx], object]
Statements = list[tuple[str, Params]]


class _Recorder(Tx):
    """Reads from the store, which a writer's lock does not prevent, and keeps what would change."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.statements: Statements = []
        self._unreadable: StoreError | None = None

    def execute(self, sql: str, params: Params = ()) -> int:
        self.statements.append((sql, params))
        return 0

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        if self._unreadable:  # so that an outage is waited for once
            raise self._unreadable
        try:
            with self.engine.begin(Mode.READ, 0.5) as tx:
                return tx.query(sql, params)
        except Unavailable as error:
            self._unreadable = error
            raise

    def lock(self, name: str) -> None:
        """Nothing is written yet, so there is nothing to exclude."""

    def record(self, work: Work) -> Statements:
        self.statements = []
        try:
            work(self)
        except Exception as error:
            pass_on()
            count_drop(
                "writes", str(error) if isinstance(error, StoreError) else type(error).__name__
            )
            return []
        return self.statements


class Spool:
    def __init__(
        self, engine: Engine, begin: Callable[[Mode, float], AbstractContextManager[Tx]]
    ) -> None:
        self._engine, self._begin, self.folder = engine, begin, engine.spool

    def keep(
        self, rows: Sequence[Work], tried: Sequence[Work], token: str, rest: Sequence[Work]
    ) -> None:
        """`tried` is the batch with `token`, which may have committed unbeknown to its writer."""
        if sum(map(_size, self._files())) > MAX_BYTES:
            raise OSError(f"it already holds {MAX_BYTES >> 20} MiB")
        record = _Recorder(self._engine).record
        content = {
            "format": len(MIGRATIONS),
            "batch": (self._engine.owner, token),
            "rows": list(map(record, rows)),
            "tried": list(map(record, tried)),
            "rest": list(map(record, rest)),
        }
        text = json.dumps(content, default=_from_bytes)
        for folder in self.folder.parent, self.folder:
            make_folder(folder, 0o700)
        scratch = self.folder / f"{time.time_ns()}-{self._engine.owner}"
        try:
            with scratch.open("xb") as file:
                file.write(zlib.compress(text.encode(), level=1, wbits=_GZIP))
                file.flush()
                os.fsync(file.fileno())
            scratch.rename(f"{scratch}{_SUFFIX}")
        finally:
            scratch.unlink(missing_ok=True)

    def take_in(self, wait: float) -> None:
        """Write what was left to the store, oldest first."""
        for path in self._files():
            if content := _read(path):
                with self._begin(Mode.DURABLE, wait) as tx:
                    _execute_once(tx, path.name, content)
                with suppress(OSError):
                    path.unlink()

    def _files(self) -> list[Path]:
        if not os.access(self.folder, os.F_OK):  # as before nearly every batch
            return []
        try:
            return sorted(path for path in self.folder.iterdir() if path.name.endswith(_SUFFIX))
        except OSError:
            pass_on()
            return []


def user_data() -> Path:
    """The folder for what belongs to this machine and lies in no store."""
    import platformdirs

    given = os.environ.get("WAKELINE_DATA_DIR")
    folder = Path(given).expanduser() if given else platformdirs.user_data_path("wakeline", False)
    return Path(realpath(folder))


def _read(path: Path) -> dict[str, Any] | None:
    try:
        content: dict[str, Any] = json.loads(
            zlib.decompress(path.read_bytes(), _GZIP), object_hook=_to_bytes
        )
        return content if content["format"] <= len(MIGRATIONS) else None
    except FileNotFoundError:  # another process has taken it
        return None
    except (OSError, zlib.error, ValueError, LookupError, TypeError) as error:
        pass_on()
        warn_once(("spool", str(path)), "wakeline cannot read the writes in %s: %s", path, error)
        return None


def _execute_once(tx: Tx, name: str, content: dict[str, Any]) -> None:
    tx.lock("spool")
    receipt = name, "", time.time_ns()
    if not tx.insert("batches (owner, token, written_ns)", [receipt], "ON CONFLICT DO NOTHING"):
        return
    committed = tx.one("SELECT 1 FROM batches WHERE owner = ? AND token = ?", content["batch"])
    for statements in content["rows"] + ([] if committed else content["tried"]) + content["rest"]:
        if statements and (cause := tx.try_alone(partial(_execute, statements))):
            count_drop("writes", cause)


def _execute(statements: Statements, tx: Tx) -> None:
    for sql, params in statements:
        tx.execute(sql, params)


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _from_bytes(value: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(value).decode()}


def _to_bytes(found: dict[str, Any]) -> object:
    return base64.b64decode(found["base64"]) if "base64" in found else found
