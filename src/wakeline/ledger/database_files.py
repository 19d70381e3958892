"""Recognises the files that make up one database, which are backed up and restored together."""

from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.paths import lexists
from wakeline.ledger.backups import Backups
from wakeline.ledger.file_states import State

LOGS = ("-wal", "-journal", ".wal")  # SQLite's two, and DuckDB's
SHARED_MEMORY = "-shm"  # an index of the log, which SQLite builds again
_SUFFIXES = (*LOGS, SHARED_MEMORY)
_HEADER = b"SQLite format 3\0"
_SMALLEST_PAGE = 512


def main_file(path: str) -> str:
    """The database that a path would belong to, going by its name."""
    if path.endswith(_SUFFIXES):
        return next(path.removesuffix(suffix) for suffix in _SUFFIXES if path.endswith(suffix))
    return path


def data_files(main: str) -> list[str]:
    return [main, *(main + suffix for suffix in LOGS)]


def all_files(main: str) -> list[str]:
    return [*data_files(main), main + SHARED_MEMORY]


def is_database(main: str, state: State | None, backups: Backups, had_log: bool) -> bool:
    """An encrypted database has no header, and is known by its whole pages and its log."""
    if state is None or state.kind != "file" or (state.size or 0) % _SMALLEST_PAGE:
        return False
    if had_log or any(lexists(main + suffix) for suffix in LOGS):
        return True
    if state.sha256 is None:
        return False
    try:
        with backups.path(state.sha256).open("rb") as backup:
            return backup.read(len(_HEADER)) == _HEADER
    except OSError:
        pass_on()
        return False
