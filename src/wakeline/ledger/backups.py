"""Copies of file contents, each named by its SHA-256."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from wakeline.diagnostics.interrupts import pass_on
from wakeline.ledger.states import State, open_file

_CHUNK = 2**18


class DamagedBackup(OSError):
    """A backup's bytes are not the ones that its name promises."""


class Backups:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, sha256: str) -> Path:
        return self.folder.joinpath(sha256[:2], sha256[2:])

    def can_restore(self, state: State | None) -> bool:
        if state is None or state.kind in ("folder", "symlink"):
            return True
        try:
            return state.sha256 is not None and self.path(state.sha256).stat().st_size == state.size
        except OSError:
            pass_on()
            return False

    def add(self, source: str) -> tuple[str, int]:
        """Copy a file in. Returns the hash and size of what was copied, as it may be changing."""
        self.folder.mkdir(exist_ok=True)
        descriptor, scratch = tempfile.mkstemp(dir=self.folder, suffix=".part")
        try:
            with os.fdopen(descriptor, "wb") as copy, open_file(source) as original:
                sha256 = copy_and_hash(original, copy)
                size = copy.tell()
            self.path(sha256).parent.mkdir(exist_ok=True)
            os.replace(scratch, self.path(sha256))
        except BaseException:
            os.unlink(scratch)
            raise
        return sha256, size

    def keep(self, path: str, state: State) -> None:
        """Make sure of a copy of a file that is about to go, whatever its size."""
        if not self.can_restore(state):
            self.make_durable([self.add(path)[0]])

    def make_durable(self, hashes: Sequence[str]) -> None:
        if syncs_all_at_once(len(hashes)):
            os.sync()
            return
        for sha256 in hashes:
            try:
                with self.path(sha256).open("rb+") as file:
                    os.fsync(file.fileno())
            except FileNotFoundError:
                continue  # a cleanup took it, which also makes the scan start again

    def copy_out(self, sha256: str, destination: IO[bytes]) -> None:
        with self.path(sha256).open("rb") as backup:
            if copy_and_hash(backup, destination) != sha256:
                raise DamagedBackup(f"its backup, {self.path(sha256)}, is damaged")

    def hashes(self) -> Iterator[str]:
        return (path.parent.name + path.name for path in self.folder.glob("??/*"))


def syncs_all_at_once(files: int) -> bool:
    """For many files, one sync of everything is quicker than a sync of each."""
    return files > 64 and hasattr(os, "sync")


def copy_and_hash(source: IO[bytes], destination: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK):
        digest.update(chunk)
        destination.write(chunk)
    return digest.hexdigest()
