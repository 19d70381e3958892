"""Which processes have a file open, as far as the system tells this user."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from wakeline._runtime.interrupts import suppress
from wakeline._runtime.paths import isdir
from wakeline.ledger.reader_process import CAREFULLY

_PROC = "/proc"
_DELETED = " (deleted)"
_LOCK = re.compile(r"(-?\d+) ([0-9a-f]+):([0-9a-f]+):(\d+) ")

Use = Literal["reads", "appends to", "writes to", "maps", "locks"]
_Files = dict[tuple[int, int], list[str]]  # paths by device and inode


class Holder(NamedTuple):
    pid: int
    use: Use
    unlinked: bool = False  # what it has open is the file that used to be at the path

    def __str__(self) -> str:
        who = "this process" if self.pid == os.getpid() else f"process {self.pid}"
        return f"{who} {self.use} {'the file that was here' if self.unlinked else 'it'}"


def holders_of(paths: Collection[str]) -> dict[str, list[Holder]]:
    """Only for the paths that have any. Windows itself refuses to replace an open file."""
    found: dict[str, list[Holder]] = {}
    if paths and os.name != "nt":
        search = _from_proc if isdir(f"{_PROC}/self/fdinfo") else _from_lsof
        for path, holder in search(frozenset(paths), _by_id(paths)):
            found.setdefault(path, []).append(holder)
    return found


def is_open_here(path: str) -> bool:
    if os.name == "nt":
        return False
    status = os.lstat(path)
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            if os.path.samestat(os.fstat(int(name)), status):
                return True
    return False


def mapped_files() -> set[str]:
    """The files that some process shares with its memory. Linux only."""
    return {path for pid in _processes() for path in _mapped_by(pid)}


def _by_id(paths: Collection[str]) -> _Files:
    files: _Files = {}
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            files.setdefault((status.st_dev, status.st_ino), []).append(path)
    return files


def _from_proc(paths: frozenset[str], by_id: _Files) -> Iterator[tuple[str, Holder]]:
    # This list also has the processes of other users.
    for owner, major, minor, inode in _LOCK.findall(_text(f"{_PROC}/locks")):
        for path in by_id.get((os.makedev(int(major, 16), int(minor, 16)), int(inode)), ()):
            yield path, Holder(int(owner), "locks")
    names = {os.path.basename(path) for path in paths}
    for pid in _processes():
        for path in paths.intersection(_mapped_by(pid)):
            yield path, Holder(pid, "maps")
        for link, target in _descriptors(pid):
            was = target.removesuffix(_DELETED)
            # By name first, since a stat of any file could hang on a dead mount.
            if os.path.basename(was) not in names or not (use := _use(link)):
                continue
            with suppress(OSError):
                status = os.stat(link)
                here = by_id.get((status.st_dev, status.st_ino), [])
                yield from ((path, Holder(pid, use)) for path in here)
                if was in paths and not here and use != "reads":
                    yield was, Holder(pid, use, unlinked=True)


def _processes() -> list[int]:
    return [int(name) for name in os.listdir(_PROC) if name.isdigit()]


def _descriptors(pid: int) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        for number in os.listdir(f"{_PROC}/{pid}/fd"):
            with suppress(OSError):
                yield (link := f"{_PROC}/{pid}/fd/{number}"), os.readlink(link)


def _use(link: str) -> Use | None:
    details = _text(link.replace("/fd/", "/fdinfo/"))
    if not (found := re.search(r"flags:\s*(\d+)", details)):
        return None
    flags = int(found[1], 8)
    if "\nlock:" in details:
        return "locks"
    if flags & (os.O_WRONLY | os.O_RDWR):
        return "appends to" if flags & os.O_APPEND else "writes to"
    return None if flags & CAREFULLY == CAREFULLY else "reads"  # a scan is no holder


def _mapped_by(pid: int) -> list[str]:
    # A private mapping, as of a running program, goes on working when its file is replaced.
    return re.findall(r"(?m)^\S+ \S{3}s \S+ \S+ \d+ +(/.*)", _text(f"{_PROC}/{pid}/maps"))


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""


def _from_lsof(paths: frozenset[str], by_id: _Files) -> Iterator[tuple[str, Holder]]:
    """For macOS and the BSDs. It does not tell appending from other writing."""
    uses: dict[str, Use] = {"r": "reads", "w": "writes to", "u": "writes to"}
    try:
        listing = subprocess.run(["lsof", "-nPw", "-F", "pfalDi"], capture_output=True).stdout
    except FileNotFoundError:
        return
    for process in re.split(r"(?m)^p", listing.decode(errors="replace"))[1:]:
        pid, *files = re.split(r"(?m)^f", process)
        for file in files:
            fields = {line[0]: line[1:].strip() for line in file.split("\n")[1:] if line}
            use = "locks" if fields.get("l") else uses.get(fields.get("a", ""), "maps")
            for path in by_id.get((int(fields.get("D", "0"), 16), int(fields.get("i", "0"))), ()):
                yield path, Holder(int(pid), use)
