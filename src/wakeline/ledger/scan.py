"""Finds how a watched folder differs from the index, and backs up what is new in it.

A folder whose listing has the fingerprint that the index holds costs one `stat` a file and nothing
more. Only the others are compared name by name, and only files whose metadata moved are read.
"""

import hashlib
import os
import stat
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from wakeline.diagnostics.interrupts import pass_on, suppress
from wakeline.ledger.areas import REPOSITORIES, Area, is_real_folder
from wakeline.ledger.backups import Backups
from wakeline.ledger.index import FileRow, FolderRow, Index
from wakeline.ledger.states import State, is_folder, read_state
from wakeline.schema.errors import ConfigurationError

_SIGNATURE = struct.Struct("<IQddQ")  # mode, size, mtime, ctime, inode
_SIZE = struct.Struct("<4xQ24x")
_BY_DESCRIPTOR = os.scandir in os.supports_fd
_UNKNOWN = State("special")
_REPOSITORY = State("repository")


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


class _Listing(NamedTuple):
    folder: str
    signatures: dict[str, bytes]  # by name
    subfolders: list[str]
    listed_at: float


class _Suspect(NamedTuple):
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
        self._suspects: list[_Suspect] = []

    def run(self, *, enforce_limits: bool) -> None:
        files = size = 0
        for folder in self._walk():
            files += folder.files
            size += folder.size
            if enforce_limits:
                self._check_limits(files, size)
        self._survey.file_count += files
        # Nothing is read or copied until the whole tree is known to be within its limits.
        for suspect in self._suspects:
            self._examine(suspect)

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
            self._suspects.append(_Suspect(parent, name, signature, 0))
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
                self._suspects.append(_Suspect(folder, name, signature, listed_at, unseen))
        self._suspects += [_Suspect(folder, name, None, listed_at) for name in gone]
        return files, total

    def _follow_repository(self, listing: _Listing, known: FolderRow | None) -> str | None:
        """What is in `.git` is left out, but the loss of all of it must not pass in silence."""
        if known and known.repository and known.repository not in listing.signatures:
            path = os.path.join(listing.folder, known.repository)
            self._survey.differences.setdefault(path, Difference(path, _REPOSITORY, None, 0))
        for name in REPOSITORIES:
            path = os.path.join(listing.folder, name)
            if name in listing.subfolders and self._area.skips(path, is_folder=True):
                return name
        return None

    def _changed_kind(self, folder: str, name: str, is_dir: bool) -> bool:
        """Whether an ignored folder took a watched file's place, or the other way round."""
        known = self._index.file(folder, name)
        return known is not None and is_folder(known.state) != is_dir

    def _lacks_backup(self, folder: str, name: str, size: int) -> bool:
        """Whether other rules, with a lower limit, passed over a file that these ones keep."""
        return 0 < size <= self._area.max_file_bytes and self._index.is_unkept(folder, name)

    def _examine(self, suspect: _Suspect) -> None:
        path = os.path.join(suspect.folder, suspect.name)
        known = self._index.file(suspect.folder, suspect.name)
        before = known.state if known else _UNKNOWN if suspect.unseen else None
        self._survey.displaced.add(before.sha256 if before else None)
        after, row, changed_at = None, None, 0.0
        if suspect.signature is not None:
            changed_at = _changed_at(suspect.signature)
            trusted = has_settled(changed_at, suspect.listed_at)
            try:
                after = read_state(path, max_bytes=self._area.max_hashed_bytes)
            except OSError:  # listed, yet out of reach, as when its path is too long
                pass_on()
                after = _UNKNOWN
            if after is not None:
                try:
                    after = self._back_up(path, after)
                except OSError as error:
                    pass_on()
                    self._survey.failures.append(error)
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

    def _back_up(self, path: str, state: State) -> State:
        if state.kind != "file" or state.sha256 is None or self._backups.can_restore(state):
            return state
        if (state.size or 0) > self._area.max_file_bytes:
            return state
        sha256, size = self._backups.add(path)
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
    # Through a descriptor, the system need not walk the whole path again for each file.
    source = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW) if _BY_DESCRIPTOR else folder
    try:
        with os.scandir(source) as entries:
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
    finally:
        if isinstance(source, int):
            os.close(source)
    return _Listing(folder, signatures, subfolders, listed_at)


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
