"""Look at paths. The standard library takes a signal handler's `TimeoutError` for no such file."""

import os
import stat
from fnmatch import fnmatchcase
from pathlib import Path

from wakeline._runtime.interrupts import pass_on, suppress

AnyPath = str | os.PathLike[str]


def _mode(path: AnyPath, *, follow: bool = True) -> int:
    try:
        return os.stat(path, follow_symlinks=follow).st_mode
    except (OSError, ValueError):
        pass_on()
        return 0


def exists(path: AnyPath) -> bool:
    return bool(_mode(path))


def lexists(path: AnyPath) -> bool:
    return bool(_mode(path, follow=False))


def isdir(path: AnyPath) -> bool:
    return stat.S_ISDIR(_mode(path))


def isfile(path: AnyPath) -> bool:
    return stat.S_ISREG(_mode(path))


def islink(path: AnyPath) -> bool:
    return stat.S_ISLNK(_mode(path, follow=False))


def realpath(path: AnyPath, _followed: tuple[str, ...] = ()) -> str:
    with suppress(OSError):
        return os.path.realpath(path, strict=True)
    folder, name = os.path.split(Path(path).absolute())
    if not name:
        return folder
    folder = realpath(folder, _followed)
    path = os.path.normpath(os.path.join(folder, name))
    if path in _followed or not islink(path):
        return path
    return realpath(os.path.join(folder, os.readlink(path)), (*_followed, path))


def make_folder(folder: Path, mode: int = 0o777, *, parents: bool = True) -> None:
    """Unless it is there already."""
    if parents and folder.parent != folder and not lexists(folder.parent):
        make_folder(folder.parent)
    try:
        os.mkdir(folder, mode)
    except OSError:
        pass_on()
        if not isdir(folder):
            raise


def matching(folder: Path, pattern: str) -> list[Path]:
    """`glob` for one level."""
    with suppress(OSError):
        return [folder / name for name in os.listdir(folder) if fnmatchcase(name, pattern)]
    return []
