"""Copies of file contents, each named by its SHA-256."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO

from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.paths import make_folder, matching
from wakeline.ledger.file_access import read_chunks
from wakeline.ledger.file_states import State
from wakeline.ledger.reader_process import CHUNK

# The program may write to the same disk, so backups leave it this much, or a twentieth of it.
_RESERVE = 2**26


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

    def add(self, source: str, content: bytes | None = None) -> tuple[str, int]:
        """Copy a file in. Returns the hash and size of what was copied, as it may be changing."""
        make_folder(self.folder, parents=False)
        disk = shutil.disk_usage(self.folder)
        if disk.total and os.lstat(source).st_size > disk.free - min(_RESERVE, disk.total // 20):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        descriptor, scratch = tempfile.mkstemp(dir=self.folder, suffix=".part")
        try:
            with os.fdopen(descriptor, "wb") as copy, closing(read_chunks(source)) as original:
                sha256 = copy_and_hash(original if content is None else [content], copy)
                size = copy.tell()
            make_folder(self.path(sha256).parent, parents=False)
            os.replace(scratch, self.path(sha256))
        except BaseException:
            Path(scratch).unlink(missing_ok=True)  # an interrupt may come after the rename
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
            if copy_and_hash(iter(partial(backup.read, CHUNK), b""), destination) != sha256:
                raise DamagedBackup(f"its backup, {self.path(sha256)}, is damaged")

    def hashes(self) -> Iterator[str]:
        folders = matching(self.folder, "??")
        return (folder.name + path.name for folder in folders for path in matching(folder, "*"))


def syncs_all_at_once(files: int) -> bool:
    """For many files, one sync of everything is quicker than a sync of each."""
    return files > 64 and hasattr(os, "sync")


def copy_and_hash(source: Iterable[bytes], destination: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in source:
        digest.update(chunk)
        destination.write(chunk)
    return digest.hexdigest()
