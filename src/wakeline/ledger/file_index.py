"""The last known state of every watched path on this machine.

There is one index for all watchers, so a change is found exactly once however watches nest or
overlap, and the state before a call outlives the process that made the call.
"""

import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from wakeline.ledger.file_states import State
from wakeline.ledger.journal_file import Database
from wakeline.store.engine import in_parts, marks


class FolderRow(NamedTuple):
    fingerprint: bytes | None = None
    rules: bytes | None = None
    files: int = 0
    size: int = 0
    readable: bool = True
    # The name of a version-control folder in it that is left out. For git, two more lines hold
    # the stamp of its refs and their state.
    repository: str | None = None


class FileRow(NamedTuple):
    signature: bytes | None  # None if it is too fresh to prove anything
    state: State
    kept: bool


def under(column: str, folder: str) -> tuple[str, bytes, bytes, bytes]:
    """SQL and parameters that select a path and all below it, as a range of the column's index."""
    path = os.fsencode(folder)
    prefix = os.fsencode(folder.rstrip(os.sep) + os.sep)
    beyond = prefix[:-1] + bytes([prefix[-1] + 1])
    return f"({column} = ? OR {column} >= ? AND {column} < ?)", path, prefix, beyond


class Index:
    def __init__(self, database: Database) -> None:
        self._db = database

    def folders_under(self, root: str) -> dict[str, FolderRow]:
        condition, *bounds = under("path", root)
        rows = self._db.query(f"SELECT * FROM folders WHERE {condition}", *bounds)
        return {os.fsdecode(path): FolderRow(*row) for path, *row in rows}

    def signatures(self, folder: str) -> dict[str, bytes]:
        """Empty for a name that has none. They come as one row, since a folder may be huge."""
        [(names, signatures)] = self._db.query(
            "SELECT CAST(group_concat(name, '/') AS BLOB), "
            "group_concat(' ' || hex(signature), '/') FROM files WHERE folder = ?",
            os.fsencode(folder),
        )
        if names is None:
            return {}
        values = map(bytes.fromhex, signatures.split("/"))
        return dict(zip(os.fsdecode(names).split("/"), values, strict=True))

    def file(self, folder: str, name: str) -> FileRow | None:
        sql = "SELECT signature, state, kept FROM files WHERE folder = ? AND name = ?"
        for signature, fields, kept in self._db.query(sql, *map(os.fsencode, (folder, name))):
            if state := State.from_json(json.loads(fields)):
                return FileRow(signature, state, kept)
        return None

    def is_unkept(self, folder: str, name: str) -> bool:
        sql = "SELECT 1 FROM files WHERE folder = ? AND name = ? AND NOT kept"
        return bool(self._db.query(sql, os.fsencode(folder), os.fsencode(name)))

    def update(
        self,
        folders: Mapping[str, FolderRow | None],
        files: Mapping[tuple[str, str], FileRow | None],
    ) -> None:
        encode, run = os.fsencode, self._db.execute_many
        run(
            "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)",
            (
                (
                    *map(encode, key),
                    r.signature,
                    json.dumps(r.state.to_json()),
                    r.kept,
                    r.state.sha256,
                )
                for key, r in files.items()
                if r
            ),
        )
        run(
            "DELETE FROM files WHERE folder = ? AND name = ?",
            (tuple(map(encode, key)) for key, row in files.items() if not row),
        )
        # A root's own row lies in a folder that this scan did not list, but another may.
        run(
            "INSERT INTO folders VALUES (?, NULL, NULL, 0, 0, 1, NULL) "
            "ON CONFLICT (path) DO UPDATE SET fingerprint = NULL",
            ((encode(folder),) for folder in {folder for folder, _ in files} - folders.keys()),
        )
        run(
            "INSERT OR REPLACE INTO folders VALUES (?, ?, ?, ?, ?, ?, ?)",
            ((encode(path), *row) for path, row in folders.items() if row),
        )
        run(
            "DELETE FROM folders WHERE path = ?",
            ((encode(path),) for path, row in folders.items() if not row),
        )

    def version(self, roots: Iterable[str]) -> object:
        """A value that changes whenever a scan or a cleanup touches any of these folders."""
        rows = []
        for root in roots:
            condition, *bounds = under("path", root)
            above = [b"", *map(os.fsencode, PurePath(root).parents)]
            for some in in_parts(above):
                sql = f"SELECT * FROM roots WHERE {condition} OR path IN ({marks(len(some))})"
                rows += self._db.query(sql, *bounds, *some)
        return set(rows)

    def advance(self, roots: Iterable[str]) -> None:
        """Note a scan of these roots. The empty path stands for every folder."""
        self._db.execute_many(
            "INSERT INTO roots VALUES (?1, 1, ?2) "
            "ON CONFLICT (path) DO UPDATE SET scans = scans + 1, scanned_at = ?2",
            ((os.fsencode(root), time.time()) for root in roots),
        )

    def last_scans(self) -> dict[str, float]:
        rows = self._db.query("SELECT path, scanned_at FROM roots WHERE length(path) > 0")
        return {os.fsdecode(path): scanned_at for path, scanned_at in rows}

    def forget(self, root: str) -> None:
        for table, column in ("folders", "path"), ("files", "folder"):
            condition, *bounds = under(column, root)
            self._db.query(f"DELETE FROM {table} WHERE {condition}", *bounds)
        self._db.query("DELETE FROM roots WHERE path = ?", os.fsencode(root))

    def distrust(self) -> None:
        """Make the next scans read every file again."""
        self._db.query("UPDATE files SET signature = NULL")
        self._db.query("UPDATE folders SET fingerprint = NULL")

    def hashes(self) -> set[str]:
        return {sha256 for (sha256,) in self._db.query("SELECT DISTINCT sha256 FROM files")}
