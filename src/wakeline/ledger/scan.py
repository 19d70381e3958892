"""Finds how a watched folder differs from the index, and backs up what is new in it.

A folder whose listing has the fingerprint that the index holds costs one `stat` a file and nothing
more. Only the others are compared name by name, and only files whose metadata moved are read.
"""

import errno
import hashlib
import json
import os
import re
import stat
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from wakeline._runtime.interrupts import pass_on, suppress
from wakeline.ledger import database_files
from wakeline.ledger.backups import Backups, syncs_all_at_once
from wakeline.ledger.file_access import list_folder, read_start
from wakeline.ledger.file_index import FileRow, FolderRow, Index
from wakeline.ledger.file_states import State, is_folder, read_state
from wakeline.ledger.git_refs import REPOSITORY, read_refs, refs_stamp
from wakeline.ledger.open_files import mapped_files
from wakeline.ledger.watched_paths import REPOSITORIES, Area, is_real_folder
from wakeline.schema.errors import ConfigurationError, StoreError

# Mode, size, mtime, ctime, inode. Little-endian ones in an index were taken without a flush, and
# so must not match.
_SIGNATURE = struct.Struct(">IQddQ")
_SIZE = struct.Struct(">4xQ24x")
_UNKNOWN = State("special")
_LOG_HEADER = 32  # bytes, which change when SQLite starts its log afresh
_COPY_ATTEMPTS = 5


class Difference(NamedTuple):
    path: str
    before: State | None
    after: State | None
    changed_at: float  # 0 where the file system cannot say


@dataclass
class Survey:
    """What a scan found, and the rows that bring the index up to date with it."""

    differences: dict[str, Difference] = field(default_factory=dict)
    files: dict[tuple[str, str], FileRow | None] = field(default_factory=dict)
    folders: dict[str, FolderRow | None] = field(default_factory=dict)
    displaced: set[str | None] = field(default_factory=set)  # old hashes of the files looked at
    backed_up: list[str] = field(default_factory=list)
    failures: list[OSError] = field(default_factory=list)
    file_count: int = 0

    def require_backups(self) -> None:
        """Refuse the call that is about to start, if the backups could not take a file."""
        for error in self.failures:
            if error.errno not in (errno.ENOENT, errno.EBUSY):
                raise StoreError(
                    f"{error.filename!r} cannot be backed up, so the call was not run: "
                    f"{error.strerror}. Free some space with `wakeline cleanup`, set "
                    "WAKELINE_DATA_DIR, or leave the file out with Watch(ignore=[...])."
                ) from error


class _Listing(NamedTuple):
    folder: str
    signatures: dict[str, bytes]  # by name
    subfolders: list[str]
    listed_at: float


class _MaybeChanged(NamedTuple):
    """A name whose metadata does not prove it unchanged."""

    folder: str
    name: str
    signature: bytes | None  # None if it is gone
    listed_at: float
    unseen: bool = False  # its folder could not be read at the last scan


class Scan:
    def __init__(self, area: Area, index: Index, backups: Backups, survey: Survey) -> None:
        self._area, self._index, self._backups, self._survey = area, index, backups, survey
        self._rules = hashlib.sha256(ascii(area).encode()).digest()[:8]
        self._suspects: list[_MaybeChanged] = []
        self._examined: dict[str, _MaybeChanged] = {}

    def run(self, *, enforce_limits: bool) -> None:
        files = size = 0
        for folder in self._walk():
            files += folder.files
            size += folder.size
            if enforce_limits:
                self._check_limits(files, size)
        self._survey.file_count += files
        # Nothing is read or copied until the whole tree is known to be within its limits.
        at_once = syncs_all_at_once(sum(map(_has_settled_file, self._suspects)))
        if at_once:
            os.sync()
        for suspect in self._suspects:
            self._examine(suspect, flush=not at_once)
        for main, changed_at in self._changed_databases().items():
            self._copy_database(main)
            self._complete_database(main, changed_at)

    def _walk(self) -> Iterator[FolderRow]:
        root = self._area.root
        unvisited = self._index.folders_under(root)
        pending = [(root, False)] if self._look_at_root() else []
        while pending:
            folder, unseen = pending.pop()
            known = unvisited.get(folder)
            try:
                listing = _list(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                pass_on()
                unvisited.pop(folder, None)
                self._survey.folders[folder] = FolderRow(readable=False)
                continue
            unvisited.pop(folder, None)
            unseen = unseen or (known is not None and not known.readable)
            fingerprint = _fingerprint(listing.signatures)
            if known is None or (known.fingerprint, known.rules) != (fingerprint, self._rules):
                same_rules = known is not None and known.rules == self._rules
                files, size = self._compare(listing, same_rules, unseen)
                repository = self._follow_repository(listing, known)
                known = FolderRow(fingerprint, self._rules, files, size, repository=repository)
                self._survey.folders[folder] = known
            elif known.repository:  # a commit changes nothing in this listing
                repository = self._follow_repository(listing, known)
                if repository != known.repository:
                    known = self._survey.folders[folder] = known._replace(repository=repository)
            yield known
            for name in listing.subfolders:
                path = os.path.join(folder, name)
                if not self._area.skips(path, is_folder=True):
                    pending.append((path, unseen))
        # Where case is ignored, a folder renamed from `Src` to `src` is gone only from the listing.
        gone = {os.path.join(s.folder, s.name) for s in self._suspects if s.signature is None}
        for folder in sorted(unvisited):
            if folder in gone or os.path.dirname(folder) in gone or _is_gone(folder):
                gone.add(folder)
                empty = _Listing(folder, {}, [], 0)
                self._compare(empty, same_rules=True, unseen=False)
                self._follow_repository(empty, unvisited[folder])
                self._survey.folders[folder] = None

    def _look_at_root(self) -> bool:
        """Compare the root itself, which a tool can delete too. Returns whether it is a folder."""
        root = self._area.root
        parent, name = os.path.split(root)
        state = read_state(root, max_bytes=0) if is_real_folder(parent) else None
        known = self._index.file(parent, name)
        if state != (known and known.state):
            signature = bytes(_SIGNATURE.size) if state else None
            self._suspects.append(_MaybeChanged(parent, name, signature, 0))
        return is_folder(state)

    def _compare(self, listing: _Listing, same_rules: bool, unseen: bool) -> tuple[int, int]:
        """Set aside the names that may have changed. Returns the watched files and their size."""
        folder, signatures, subfolders, listed_at = listing
        known = self._index.signatures(folder)
        gone = known.keys() - signatures.keys()
        files = len(signatures) - len(subfolders)
        total = sum(size for (size,) in _SIZE.iter_unpack(b"".join(signatures.values())))
        for name, signature in signatures.items():
            unchanged = known.get(name) == signature
            if unchanged and same_rules:
                continue
            mode, size, _, _, _ = _SIGNATURE.unpack(signature)
            is_dir = stat.S_ISDIR(mode)
            if self._area.skips(os.path.join(folder, name), is_folder=is_dir):
                files, total = files - (not is_dir), total - size
                if name in known and self._changed_kind(folder, name, is_dir):
                    gone.add(name)
            elif not unchanged or self._lacks_backup(folder, name, size):
                self._suspects.append(_MaybeChanged(folder, name, signature, listed_at, unseen))
        self._suspects += [_MaybeChanged(folder, name, None, listed_at) for name in gone]
        return files, total

    def _follow_repository(self, listing: _Listing, known: FolderRow | None) -> str | None:
        """What is in `.git` is left out, but its loss or a commit must not pass in silence."""
        noted = (known and known.repository) or ""
        was, *refs = noted.split("\n")
        if was and was not in listing.signatures:
            path = os.path.join(listing.folder, was)
            if was != ".git" or not self._is_watched_file(path):
                self._survey.differences.setdefault(path, Difference(path, REPOSITORY, None, 0))
        for name in REPOSITORIES:
            if name not in listing.signatures:
                continue
            path = os.path.join(listing.folder, name)
            if name in listing.subfolders and not self._area.skips(path, is_folder=True):
                continue
            if name != ".git":
                return name if name in listing.subfolders else None
            stamp, moved_at = refs_stamp(path)
            if refs[:1] == [stamp]:
                return noted
            after = read_refs(path)
            before = State.from_json(json.loads(refs[1])) if refs else None
            is_new = not was and name in listing.subfolders and after != REPOSITORY
            if is_new or (before and before != after):
                difference = Difference(path, before or REPOSITORY, after, moved_at)
                self._survey.differences.setdefault(path, difference)
            return "\n".join([name, stamp, json.dumps(after.to_json())])
        return None

    def _is_watched_file(self, path: str) -> bool:
        return self._index.file(*os.path.split(path)) is not None

    def _changed_kind(self, folder: str, name: str, is_dir: bool) -> bool:
        """Whether an ignored folder took a watched file's place, or the other way round."""
        known = self._index.file(folder, name)
        return known is not None and is_folder(known.state) != is_dir

    def _lacks_backup(self, folder: str, name: str, size: int) -> bool:
        """Whether other rules, with a lower limit, passed over a file that these ones keep."""
        return 0 < size <= self._area.max_file_bytes and self._index.is_unkept(folder, name)

    def _examine(self, suspect: _MaybeChanged, *, flush: bool = True) -> None:
        path = os.path.join(suspect.folder, suspect.name)
        self._examined[path] = suspect
        known = self._index.file(suspect.folder, suspect.name)
        before = known.state if known else _UNKNOWN if suspect.unseen else None
        self._survey.displaced.add(before.sha256 if before else None)
        after, row, changed_at = None, None, 0.0
        if suspect.signature is not None:
            changed_at = _changed_at(suspect.signature)
            trusted = has_settled(changed_at, suspect.listed_at)
            limit, start = self._area.max_hashed_bytes, bytearray()
            try:
                # Writing to a mapped page moves no timestamp while that page is dirty.
                after = read_state(path, max_bytes=limit, flush=flush and trusted, start=start)
                if trusted and after and after.kind == "file":
                    trusted = not self._may_change_unseen(path, start)
            except OSError:  # listed, yet out of reach, as when its path is too long
                pass_on()
                after = _UNKNOWN
            if after is not None:
                try:
                    after = self._back_up(path, after, bytes(start))
                except OSError as error:
                    pass_on()
                    self._survey.failures.append(OSError(error.errno, error.strerror, path))
                    trusted = False
                signature = suspect.signature if trusted else None
                row = FileRow(signature, after, self._backups.can_restore(after))
            if not trusted or after is None:
                self._look_again(suspect.folder)
        self._survey.files[suspect.folder, suspect.name] = row
        if before != after:
            if is_folder(after) and not is_folder(before):
                with suppress(OSError):  # a folder's signature has no times
                    changed_at = os.lstat(path).st_ctime
            self._survey.differences[path] = Difference(path, before, after, changed_at)

    def _may_change_unseen(self, path: str, start: bytearray) -> bool:
        """In a file system in memory, no flush makes a write through a mapping move a timestamp.

        Programs map binary files, so those are read at every scan, as is any that is mapped now.
        """
        with suppress(OSError):
            if os.lstat(path).st_dev not in self._memory_devices:
                return False
        return path in self._mapped or b"\0" in start

    @cached_property
    def _mapped(self) -> set[str]:
        return mapped_files()

    @cached_property
    def _memory_devices(self) -> set[int]:
        with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
            found = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - (?:tmpfs|ramfs) ", mounts.read())
            return {os.makedev(int(major), int(minor)) for major, minor in found}
        return set()

    def _changed_databases(self) -> dict[str, float]:
        """Their main files, each with the time of its last change."""
        found: dict[str, float] = {}
        for path in self._examined.keys() & self._survey.differences.keys():
            main, difference = database_files.main_file(path), self._survey.differences[path]
            if path.endswith(database_files.SHARED_MEMORY) and path != main:
                continue
            own = self._survey.differences.get(main)
            states = (own.before, own.after) if own else (self._state_of(main),)
            if any(
                database_files.is_database(main, s, self._backups, path != main) for s in states
            ):
                found[main] = max(found.get(main, 0), difference.changed_at)
        return found

    def _copy_database(self, main: str) -> None:
        """Copies taken one after another fit together only if no checkpoint or commit came between.

        Frames that were appended to the log meanwhile do no harm.
        """
        files = [
            p for p in database_files.data_files(main) if self._area.covers(p, is_folder=False)
        ]
        if all(_signature_of(path) == self._signature_seen(path) for path in files):
            return

        def mark() -> object:
            return _signature_of(main), [read_start(p)[:_LOG_HEADER] for p in files if p != main]

        for _ in range(_COPY_ATTEMPTS):
            start = mark()
            for path in files:
                self._survey.differences.pop(path, None)
                self._examine(_MaybeChanged(*os.path.split(path), _signature_of(path), time.time()))
            if mark() == start:
                return
        folder, name = os.path.split(main)
        if row := self._survey.files.get((folder, name)):
            unknown = replace(row.state, sha256=None, modified=time.time())
            known = self._index.file(folder, name)
            self._survey.files[folder, name] = FileRow(None, unknown, kept=False)
            self._survey.differences[main] = Difference(
                main, known.state if known else None, unknown, time.time()
            )
            self._survey.failures.append(OSError(errno.EBUSY, "a database is too busy", main))
            self._look_again(folder)

    def _complete_database(self, main: str, changed_at: float) -> None:
        """Its other files go on record too, so that a rollback knows the whole earlier state."""
        files = database_files.data_files(main)
        if self._survey.differences.keys().isdisjoint(files):
            return
        for path in files:
            if state := self._state_of(path):
                self._survey.differences.setdefault(
                    path, Difference(path, state, state, changed_at)
                )

    def _state_of(self, path: str) -> State | None:
        folder, name = os.path.split(path)
        row = self._survey.files.get((folder, name), self._index.file(folder, name))
        return row.state if row else None

    def _signature_seen(self, path: str) -> bytes | None:
        if path in self._examined:
            return self._examined[path].signature
        row = self._index.file(*os.path.split(path))
        return row.signature if row else None

    def _back_up(self, path: str, state: State, start: bytes) -> State:
        if state.kind != "file" or state.sha256 is None or self._backups.can_restore(state):
            return state
        if (state.size or 0) > self._area.max_file_bytes:
            return state
        sha256, size = self._backups.add(path, start if len(start) == state.size else None)
        self._survey.backed_up.append(sha256)
        return replace(state, sha256=sha256, size=size)

    def _look_again(self, folder: str) -> None:
        if row := self._survey.folders.get(folder):
            self._survey.folders[folder] = row._replace(fingerprint=None)

    def _check_limits(self, files: int, size: int) -> None:
        area = self._area
        if files > area.max_files:
            excess, option = f"{area.max_files:,} files", "max_files"
        elif size > area.max_bytes:
            excess, option = f"{area.max_bytes:,} bytes", "max_bytes"
        else:
            return
        raise ConfigurationError(
            f"{area.root!r} holds more than {excess}. Watch a smaller folder, or pass "
            f"wakeline.Watch(folder, ignore=[...]) or wakeline.Watch(folder, {option}=...)."
        )


def _list(folder: str) -> _Listing:
    signatures, subfolders, listed_at = {}, [], time.time()
    pack, is_dir = _SIGNATURE.pack, stat.S_ISDIR
    with list_folder(folder) as entries:
        for entry in entries:
            try:
                s = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            mode = s.st_mode
            if is_dir(mode):
                subfolders.append(entry.name)
                signatures[entry.name] = pack(mode, 0, 0, 0, 0)
            else:
                signatures[entry.name] = pack(mode, s.st_size, s.st_mtime, s.st_ctime, s.st_ino)
    return _Listing(folder, signatures, subfolders, listed_at)


def _signature_of(path: str) -> bytes | None:
    try:
        s = os.lstat(path)
    except OSError:
        pass_on()
        return None
    return _SIGNATURE.pack(s.st_mode, s.st_size, s.st_mtime, s.st_ctime, s.st_ino)


def _has_settled_file(suspect: _MaybeChanged) -> bool:
    changed_at = _changed_at(suspect.signature) if suspect.signature else 0
    return changed_at > 0 and has_settled(changed_at, suspect.listed_at)


def _fingerprint(signatures: dict[str, bytes]) -> bytes:
    names = os.fsencode("/".join(signatures))
    return hashlib.sha256(names + b"\0" + b"".join(signatures.values())).digest()


def _changed_at(signature: bytes) -> float:
    _, _, mtime, ctime, _ = _SIGNATURE.unpack(signature)
    return float(mtime if os.name == "nt" else ctime)  # on Windows, ctime is the time of creation


def has_settled(changed_at: float, listed_at: float) -> bool:
    """Whether a further edit is sure to get a later timestamp.

    File systems keep time in ticks, of up to two seconds where timestamps have no fraction. An
    edit within the tick of the last one would leave the same signature, so such a file is read
    again at the next scan.
    """
    tick = 2.0 if changed_at.is_integer() else 0.02
    return changed_at == 0 or changed_at + 2 * tick < listed_at


def _is_gone(folder: str) -> bool:
    """Tells a folder that is no longer there from one that is ignored or out of reach."""
    try:
        os.lstat(folder)
    except PermissionError:
        return False
    except OSError:
        pass_on()
        return True
    return not is_real_folder(folder)
