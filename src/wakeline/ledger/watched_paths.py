"""Which paths a `watch=` stands for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.paths import isdir, realpath
from wakeline.schema.changes import Folder, Watch
from wakeline.schema.errors import ConfigurationError

REPOSITORIES = (".git", ".hg", ".svn", ".jj", ".bzr")
DEFAULT_IGNORE = (
    *(f"{name}/" for name in REPOSITORIES),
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

    @property
    def max_hashed_bytes(self) -> int:
        """A larger file, such as a sparse disk image, is known by its size and time alone."""
        return max(self.max_file_bytes, Watch.max_bytes)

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
    return isdir(path) and realpath(path) == path


def resolve_areas(watch: Watched, store_files: Sequence[str] = ()) -> tuple[Area, ...]:
    """Turn what the user passed into areas, or say what is wrong with it."""
    areas = []
    for item in _several(watch):
        rules = item if isinstance(item, Watch) else Watch(item)
        limits = rules.max_files, rules.max_bytes, rules.max_file_bytes
        for root in map(_root, _several(rules.folders)):
            areas.append(Area(root, _ignore(rules.ignore, root), tuple(store_files), *limits))
    return tuple(dict.fromkeys(areas))


def _several(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def _root(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise ConfigurationError(f"watch= takes a folder or a list of folders, not {folder!r}")
    name = os.fspath(folder)
    try:
        path = Path(name).expanduser().resolve(strict=True)
    except (FileNotFoundError, NotADirectoryError):
        raise ConfigurationError(
            f"The watched folder {name!r} does not exist: create it, or correct watch="
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        pass_on()
        raise ConfigurationError(f"The folder {name!r} cannot be watched: {error}") from None
    if not isdir(path):
        raise ConfigurationError(f"watch= takes folders, and {str(path)!r} is not one")
    return str(path)


def _ignore(given: object, root: str) -> tuple[str, ...]:
    lines = list(DEFAULT_IGNORE)
    for item in _several(() if given is None else given):
        if isinstance(item, os.PathLike):
            item = Path(item).as_posix()
        if not isinstance(item, str):
            raise ConfigurationError(f"Watch(ignore=) takes gitignore patterns, not {item!r}")
        lines += [_as_meant(line, root) for line in item.splitlines()]
    try:
        _patterns(tuple(lines))
    except ValueError as error:
        raise ConfigurationError(f"Watch(ignore=): {error}") from None
    return tuple(lines)


def _as_meant(line: str, root: str) -> str:
    """`./build` and a full path would match nothing in git. Here they mean what they say."""
    start = f"(?:\\.|{re.escape(Path(root).as_posix())})/"
    line = re.sub(f"^(!?){start}", r"\1/", line)
    return line + "*/" if line.endswith("/**/") else line  # or pathspec takes in the files too


@lru_cache(maxsize=64)
def _patterns(ignore: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(ignore)


@lru_cache(maxsize=16_384)
def _ignores_folder(ignore: tuple[str, ...], relative: str) -> bool:
    # Asked about `logs/`, pathspec answers for what is inside, and `logs/**` would hide the folder.
    return _patterns(tuple(line.rstrip("/") for line in ignore)).match_file(relative)
