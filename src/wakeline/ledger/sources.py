"""Where the present content of a file could be got back from, and a rehearsal of doing so."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from wakeline._runtime.interrupts import pass_on
from wakeline.ledger.backups import Backups
from wakeline.ledger.file_access import names_in
from wakeline.ledger.journal import Journal
from wakeline.ledger.restore import write_state
from wakeline.ledger.states import State, read_state


@dataclass
class Rehearsal:
    """The files of a target, by how each one fared."""

    from_backup: int = 0
    from_git: int = 0
    uncovered: list[str] = field(default_factory=list)  # no copy of what they now hold
    failed: list[str] = field(default_factory=list)  # a backup exists, and did not restore


def rehearse(target: str, journal: Journal) -> Rehearsal:
    """Restore each file of a target into a temporary folder, and compare it with the original."""
    result = Rehearsal()
    with ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "copy"
        git = _Git(target, stack)
        for path in _files(target):
            if (state := read_state(path)) is None:
                continue
            has_backup = _has_backup(path, state, journal)
            if has_backup and _restores(state, journal.backups, copy):
                result.from_backup += 1
            elif git.restores(path, state, copy):
                result.from_git += 1
            else:
                (result.failed if has_backup else result.uncovered).append(path)
    return result


def _files(target: str) -> Iterator[str]:
    pending = [target]
    while pending:
        path = pending.pop()
        if os.path.islink(path) or not os.path.isdir(path):
            yield path
            continue
        try:
            pending += sorted((os.path.join(path, name) for name in names_in(path)), reverse=True)
        except OSError:
            pass_on()
            yield path


def _has_backup(path: str, state: State, journal: Journal) -> bool:
    """A copy counts only if it is on record for this path, or no rollback would find it."""
    if state.kind == "folder" or not journal.database.path.exists():
        return False
    known = journal.index.file(*os.path.split(path))
    return (
        known is not None
        and known.state.sha256 == state.sha256
        and journal.backups.can_restore(state)
    )


def _restores(state: State, backups: Backups, copy: Path) -> bool:
    try:
        write_state(copy, state, backups)
        return read_state(str(copy)) == state
    except OSError:
        pass_on()
        return False
    finally:
        copy.unlink(missing_ok=True)


class _Git:
    """Reads the last commit of the repository that would outlive the target.

    It asks for stored objects only, so no hook, filter or monitor that the repository sets can run.
    """

    def __init__(self, target: str, stack: ExitStack) -> None:
        self._stack = stack
        self._folder, name = os.path.split(target)
        self._reader: subprocess.Popen[bytes] | None = None
        self._git = ["git", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"]
        command = [*self._git, "--literal-pathspecs", "ls-tree", "-rz", "HEAD", "--", name]
        try:
            listing = subprocess.run(command, cwd=self._folder, capture_output=True).stdout
        except OSError:
            pass_on()
            listing = b""
        self._blobs = {}
        for line in listing.split(b"\0")[:-1]:
            details, _, relative = line.partition(b"\t")
            _, kind, blob = details.split()
            if kind == b"blob":
                self._blobs[str(Path(self._folder, os.fsdecode(relative)))] = blob

    def restores(self, path: str, state: State, copy: Path) -> bool:
        if path not in self._blobs:
            return False
        try:
            with copy.open("wb") as file:
                self._read(self._blobs[path], file)
            restored = read_state(str(copy))
            return restored is not None and restored.sha256 == state.sha256
        except OSError:
            pass_on()
            return False
        finally:
            copy.unlink(missing_ok=True)

    def _read(self, blob: bytes, destination: IO[bytes]) -> None:
        if self._reader is None:
            pipe, command = subprocess.PIPE, [*self._git, "cat-file", "--batch"]
            self._reader = self._stack.enter_context(
                subprocess.Popen(
                    command, cwd=self._folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
                )
            )
        requests, replies = self._reader.stdin, self._reader.stdout
        assert requests and replies
        os.write(requests.fileno(), blob + b"\n")
        header = replies.readline().split()
        if len(header) != 3:
            raise OSError("git has lost the object")
        left = int(header[2])
        while left and (chunk := replies.read(min(left, 2**18))):
            left -= destination.write(chunk)
        replies.read(1)
