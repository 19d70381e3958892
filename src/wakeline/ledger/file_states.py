"""What is at a path: a file, a folder, a symlink or something else."""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from typing import Any, Literal

from wakeline._runtime.interrupts import pass_on
from wakeline.ledger.file_access import read_chunks
from wakeline.schema.enums import Action
from wakeline.schema.formats import plural


@dataclass(frozen=True, slots=True)
class State:
    kind: Literal["file", "folder", "symlink", "special", "repository"]
    mode: int = 0
    size: int | None = None
    sha256: str | None = None
    link: str | None = None
    modified: float | None = None  # stands in for the hash of a file that could not be read
    owner: tuple[int, int] | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        fields["owner"] = self.owner and list(self.owner)
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "State | None":
        if fields is None:
            return None
        fields = dict(fields)
        if "owner" in fields:
            fields["owner"] = tuple(fields["owner"])
        return cls(**fields)


def is_folder(state: State | None) -> bool:
    return state is not None and state.kind == "folder"


def same_content(one: State | None, other: State | None) -> bool:
    """Whether both are files with the same bytes, whatever their modes."""
    if one is None or other is None or not one.kind == other.kind == "file":
        return False
    return (one.sha256, one.size, one.modified) == (other.sha256, other.size, other.modified)


def action_between(before: State | None, after: State | None) -> Action:
    if before and after:
        return Action.EDIT
    return Action.WRITE if after else Action.DELETE


def describe_move(before: State | None, after: State | None) -> str:
    if before is None or after is None:
        return f"{'created' if after else 'deleted'} {_noun(after or before)}"
    if before.kind != after.kind:
        return f"replaced {_noun(before)} with {_noun(after)}"
    if before == after:
        return "part of a database that changed"
    if after.kind == "repository":
        if before.link == after.link:
            return "a branch, tag or stash changed"
        return f"HEAD moved from {before.link or 'no commit'} to {after.link or 'no commit'}"
    parts = []
    if before.link != after.link:
        parts.append(f"now points to {after.link}")
    elif before.sha256 and not after.sha256:
        parts.append("now unreadable, too busy or too large to hash")
    elif before.kind == "file" and not same_content(before, after):
        parts.append(f"edited, {before.size:,} to {after.size:,} bytes")
    if before.mode != after.mode:
        parts.append(f"mode {before.mode:o} to {after.mode:o}")
    return "; ".join(parts)


def _noun(state: State | None) -> str:
    assert state is not None
    return {
        "file": f"a file of {plural(state.size or 0, 'byte')}",
        "folder": "a folder",
        "symlink": f"a symlink to {state.link}",
        "special": "a special or unreadable file",
        "repository": "a version-control folder",
    }[state.kind]


def read_state(
    path: str,
    *,
    max_bytes: float = float("inf"),
    flush: bool = False,
    start: bytearray | None = None,
) -> State | None:
    """Look at a path without following it. A file past `max_bytes` is not hashed.

    `start` receives a file's first chunk, which spares a small one a second read for its backup.
    """
    try:
        status = os.lstat(path)
        mode, owner = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)
        if stat.S_ISLNK(status.st_mode):
            link = os.readlink(path)
            digest = hashlib.sha256(os.fsencode(link)).hexdigest()
            return State("symlink", sha256=digest, link=link, owner=owner)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return State("folder", mode, owner=owner)
    if not stat.S_ISREG(status.st_mode):
        return State("special", mode, owner=owner)
    if status.st_size <= max_bytes:
        try:
            content, size = hashlib.sha256(), 0
            for chunk in read_chunks(path, flush=flush):
                if start is not None and not size:
                    start += chunk
                content.update(chunk)
                size += len(chunk)
            return State("file", mode, size, content.hexdigest(), owner=owner)
        except FileNotFoundError:
            return None
        except OSError:
            pass_on()
    return State("file", mode, status.st_size, modified=status.st_mtime, owner=owner)
