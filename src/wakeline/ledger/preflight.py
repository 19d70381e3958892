"""`preflight`: what to know before deleting or rewriting something, and how to get it back."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.paths import exists, isdir, islink, lexists, realpath
from wakeline.ledger.backups import Backups
from wakeline.ledger.file_access import names_in
from wakeline.ledger.file_states import State, read_state
from wakeline.ledger.journal import Journal, time_of_death
from wakeline.ledger.masking import mask_text
from wakeline.ledger.restore import write_state
from wakeline.pipeline import scope
from wakeline.schema.changes import Change, Check, Checklist
from wakeline.schema.enums import GRAVE_RISKS, ChangeRisk
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.schema.formats import plural
from wakeline.store import active, change_tables


@dataclass
class Rehearsal:
    """The files of a target, by how each one fared."""

    from_backup: int = 0
    from_git: int = 0
    uncovered: list[str] = field(default_factory=list)  # no copy of what they now hold
    failed: list[str] = field(default_factory=list)  # a backup exists, and did not restore


def preflight(target: str | os.PathLike[str], *, risk: ChangeRisk | str | None = None) -> Checklist:
    """Check that a file or folder, the `target`, could be got back, without changing it.

    The result is true if all its checks pass. `risk` defaults to that of the tool that is running,
    else to that of the target's last entry.
    """
    if not isinstance(target, str | os.PathLike) or not (name := os.fspath(target)):
        raise ConfigurationError(f"preflight() takes a path, a URL or a name, not {target!r}")
    stated = None if risk is None else ChangeRisk(risk)
    path, journal = _locate(name), Journal()
    entries = _entries(name, path, journal)
    if lexists(path):
        backup, rehearsal = _file_checks(rehearse(path, journal))
    else:
        backup, rehearsal = _other_checks(entries)
    return Checklist(
        target=name,
        backup=backup,
        ledger=_ledger_check(path, entries, journal),
        rehearsal=rehearsal,
        notified=_notified_check(stated, entries),
    )


def _locate(name: str) -> str:
    """The path as the index has it. A symlink stands for itself, as it does for `rm`."""
    path = Path(os.path.expanduser(name))
    if "\0" in name:
        return name
    return os.path.join(realpath(path.parent), path.name) if islink(path) else realpath(path)


def _entries(name: str, path: str, journal: Journal) -> list[Change]:
    found = {}
    if exists(journal.database.path):
        found = {entry.change.id: entry.change for entry in journal.entries_under(path)}
    with suppress(StoreError), active.require().reading() as tx:
        found |= {
            change.id: change for change in change_tables.of_targets(tx, [mask_text(name), path])
        }
    return sorted(found.values(), key=lambda change: change.timestamp)


def _file_checks(result: Rehearsal) -> tuple[Check, Check]:
    restored, lost = result.from_backup + result.from_git, result.failed + result.uncovered
    if result.uncovered:
        backup = f"no backup or commit holds the present content of {_some(result.uncovered)}"
    else:
        backed_up = plural(result.from_backup + len(result.failed), "file")
        backup = f"{backed_up} in the backups, {result.from_git:,} in git's last commit"
    if lost:
        rehearsal = f"could not restore {_some(lost)}"
    else:
        rehearsal = f"restored {plural(restored, 'file')} in a temporary folder, byte for byte"
    return (
        Check(name="backup", passed=not result.uncovered, detail=backup),
        Check(name="rehearsal", passed=not lost, detail=rehearsal),
    )


def _other_checks(entries: list[Change]) -> tuple[Check, Check]:
    backup = "there is no such file or folder to keep a copy of"
    rehearsal = "there is nothing to restore"
    if entries and entries[-1].folder is None and entries[-1].rollback:
        rehearsal = f"a stored command is never run, so try it by hand: {entries[-1].rollback}"
    return (
        Check(name="backup", passed=False, detail=backup),
        Check(name="rehearsal", passed=False, detail=rehearsal),
    )


def _ledger_check(path: str, entries: list[Change], journal: Journal) -> Check:
    if entries:
        last = entries[-1]
        detail = f"{plural(len(entries), 'change')} on record, the last in run {last.run_id}"
        return Check(name="ledger", passed=True, detail=detail)
    calls = journal.calls() if exists(journal.database.path) else []
    calls = [call for call in calls if time_of_death(journal.lease_path(call.id)) is None]
    is_dir = isdir(path)
    if any(area.covers(path, is_folder=is_dir) for call in calls for area in call.areas):
        return Check(name="ledger", passed=True, detail="it is being watched")
    return Check(name="ledger", passed=False, detail="it has no entry, and is not being watched")


def _notified_check(risk: ChangeRisk | None, entries: list[Change]) -> Check:
    here = scope.current()
    call = next((each for each in here.outwards() if each.risk), None) if here else None
    risk = risk or (call and call.risk) or (entries[-1].risk if entries else None)
    if risk not in GRAVE_RISKS:
        detail = f"not needed: the risk is {risk or 'not stated'}"
        return Check(name="notified", passed=True, detail=detail)
    # Word of some earlier run's change is no word of this one.
    here = scope.current()
    ours = {run.id for run in here.run.lineage} if here and here.run else None
    told = bool(call and call.notified) or any(
        change.notified and change.risk in GRAVE_RISKS and (ours is None or change.run_id in ours)
        for change in entries[-1:]
    )
    detail = f"the risk is {risk}, and {'someone has' if told else 'nobody has'} been told"
    return Check(name="notified", passed=told, detail=detail)


def _some(paths: list[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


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
        if islink(path) or not isdir(path):
            yield path
            continue
        try:
            pending += sorted((os.path.join(path, name) for name in names_in(path)), reverse=True)
        except OSError:
            pass_on()
            yield path


def _has_backup(path: str, state: State, journal: Journal) -> bool:
    """A copy counts only if it is on record for this path, or no rollback would find it."""
    if state.kind == "folder" or not exists(journal.database.path):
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
