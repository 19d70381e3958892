"""Which paths a `watch=` stands for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from wakeline.schema.changes import Folder, Watch
from wakeline.schema.errors import ConfigurationError

DEFAULT_IGNORE = (
    *(".git/", ".hg/", ".svn/", ".jj/", ".bzr/"),
    *("node_modules/", ".venv/", "venv/", ".tox/", ".nox/"),
    *("__pycache__/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".cache/"),
    ".wakeline/",
)
# A file that a rollback is still writing. No pattern brings these back.
SCRATCH_PREFIX = ".wakeline-restoring-"

Watched = Folder | Watch | Sequence[Folder | Watch]


@dataclass(frozen=True)
class Area:
    """One watched folder and its rules. Every path here is absolute and has no symlink above it."""

    root: str
    ignore: tuple[str, ...]
    store_files: tuple[str, ...]
    max_files: int
    max_bytes: int
    max_file_bytes: int

    def skips(self, path: str, *, is_folder: bool) -> bool:
        """Whether a path is left out, given that its parent is not."""
        if path in self.store_files or path.rpartition(os.sep)[2].startswith(SCRATCH_PREFIX):
            return True
        relative = path[len(self.root) :].lstrip(os.sep)
        if is_folder:
            return _ignores_folder(self.ignore, relative)
        return _patterns(self.ignore).match_file(relative)

    def covers(self, path: str, *, is_folder: bool) -> bool:
        if not is_within(path, self.root):
            return False
        while path != self.root:
            if self.skips(path, is_folder=is_folder):
                return False
            path, is_folder = os.path.dirname(path), True
        return True


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def overlap(one: str, other: str) -> bool:
    return is_within(one, other) or is_within(other, one)


def is_real_folder(path: str) -> bool:
    """Whether a folder is there, and is reached through no symlink."""
    return os.path.isdir(path) and os.path.realpath(path) == path


def resolve_areas(watch: Watched, store_files: Sequence[str] = ()) -> tuple[Area, ...]:
    """Turn what the user passed into areas, or say what is wrong with it."""
    areas = []
    for item in _several(watch):
        rules = item if isinstance(item, Watch) else Watch(item)
        extra = rules.ignore.splitlines() if isinstance(rules.ignore, str) else rules.ignore
        ignore = (*DEFAULT_IGNORE, *extra)
        _patterns(ignore)  # a malformed pattern raises here, not in the middle of a scan
        limits = rules.max_files, rules.max_bytes, rules.max_file_bytes
        areas += [
            Area(_root(f), ignore, tuple(store_files), *limits) for f in _several(rules.folders)
        ]
    return tuple(dict.fromkeys(areas))


def _several(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def _root(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise ConfigurationError(f"watch= takes a folder or a list of folders, not {folder!r}")
    path = Path(folder).expanduser()
    try:
        path = path.resolve(strict=True)
    except FileNotFoundError:
        raise ConfigurationError(f"The watched folder {str(path)!r} does not exist") from None
    if not path.is_dir():
        raise ConfigurationError(f"watch= takes folders, and {str(path)!r} is not one")
    return str(path)


@lru_cache(maxsize=64)
def _patterns(ignore: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(ignore)


@lru_cache(maxsize=16_384)
def _ignores_folder(ignore: tuple[str, ...], relative: str) -> bool:
    return _patterns(ignore).match_file(relative + "/")
