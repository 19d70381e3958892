"""Where a git repository's branches and tags point. A rollback cannot move them, but lists them."""

import hashlib
import os

from wakeline._runtime.interrupts import suppress
from wakeline._runtime.paths import isfile
from wakeline.ledger.file_access import list_folder, read_chunks
from wakeline.ledger.file_states import State

REPOSITORY = State("repository")  # with no commit, or of which nothing more is known


def refs_stamp(path: str) -> tuple[str, float]:
    """A value that changes whenever `read_refs` might, and when it last did.

    Git replaces a ref's file, so its inode moves even within one tick of the clock.
    """
    stamps = []
    for file in _ref_files(path).values():
        with suppress(OSError):
            status = os.lstat(file)
            stamps.append((file, status.st_ino, status.st_size, status.st_ctime))
    digest = hashlib.sha256(ascii(sorted(stamps)).encode()).hexdigest()
    return digest[:16], max((stamp[-1] for stamp in stamps), default=0)


def read_refs(path: str) -> State:
    """`path` is a `.git`. `link` says where HEAD is, and `sha256` covers all local refs."""
    refs = {name: _text(file) for name, file in _ref_files(path).items()}
    for line in refs.pop("packed-refs").splitlines():
        commit, _, name = line.partition(" ")
        if name.startswith("refs/") and not name.startswith("refs/remotes/"):
            refs.setdefault(name, commit)
    head = refs["HEAD"].removeprefix("ref: ")
    if isfile(path):  # the other branches belong to other work trees
        refs = {name: refs[name] for name in ("HEAD", head) if name in refs}
    refs = {name: value for name, value in refs.items() if value}
    if refs.keys() <= {"HEAD"} and not _is_commit(head):
        return REPOSITORY
    at = refs.get(head, "")[:12]
    link = f"{head.removeprefix('refs/heads/')} at {at}" if at else head[:12]
    digest = hashlib.sha256(ascii(sorted(refs.items())).encode()).hexdigest()
    return State("repository", sha256=digest, link=link if at or _is_commit(head) else None)


def _is_commit(text: str) -> bool:
    return len(text) in (40, 64) and text.isalnum()


def _ref_files(path: str) -> dict[str, str]:
    own = shared = path
    if isfile(path):  # a work tree or a submodule
        own = os.path.join(os.path.dirname(path), _text(path).removeprefix("gitdir: "))
        shared = os.path.join(own, _text(os.path.join(own, "commondir")))
    files = {
        "HEAD": os.path.join(own, "HEAD"),
        "packed-refs": os.path.join(shared, "packed-refs"),
        "reftable": os.path.join(shared, "reftable", "tables.list"),
    }
    pending = ["refs"]
    while pending:
        prefix = pending.pop()
        with suppress(OSError), list_folder(os.path.join(shared, prefix)) as entries:
            for entry in entries:
                name = f"{prefix}/{entry.name}"
                # An editor fetches in the background, which is nobody's change.
                if name in ("refs/remotes", "refs/prefetch") or name.endswith(".lock"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(name)
                else:
                    files[name] = os.path.join(shared, name)
    return files


def _text(path: str) -> str:
    with suppress(OSError):
        return b"".join(read_chunks(path)).decode(errors="replace").replace("\0", "").strip()
    return ""
