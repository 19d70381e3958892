"""Keep a command's output off the store, the ledger and any other database."""

import os
from collections.abc import Iterator
from pathlib import Path

from wakeline.cli.output import BAD_USAGE, fail

_SQLITE_HEADER = b"SQLite format 3\0"


def refuse_if_stored_data(output: Path) -> None:
    """Every command calls this before it writes to a path that its user chose."""
    target = Path(os.path.realpath(output))
    # Our own files come first: to read one would drop SQLite's locks on it.
    if holder := _own_data_at(target) or _database_at(target):
        fail(f"will not write {output}, which would damage {holder}. Name another file", BAD_USAGE)


def _own_data_at(target: Path) -> Path | None:
    from wakeline.ledger.journal_file import data_folder
    from wakeline.store import active
    from wakeline.store.sqlite import SIDE_FILES, SQLite

    ledger = data_folder()
    own = [ledger, *ledger.glob("journal.db*")]
    if store := active.current():
        own.append(store.engine.spool)
        if isinstance(store.engine, SQLite):
            own += [Path(store.location + end) for end in ("", *SIDE_FILES)]
    places = target, *target.parents
    return next((path for path in own if any(_is_same(path, place) for place in places)), None)


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # yet to be made, perhaps on a file system that ignores letter case
        return str(one).casefold() == str(other).casefold()


def _database_at(target: Path) -> Path | None:
    for path in _possible_databases(target):
        if path.is_file() and os.access(path, os.R_OK):
            with path.open("rb") as file:
                if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                    return path
    return None


def _possible_databases(target: Path) -> Iterator[Path]:
    from wakeline.store.sqlite import SIDE_FILES

    yield target
    for place in target, *target.parents:
        for end in SIDE_FILES:
            if place.name.lower().endswith(end):
                yield Path(str(place)[: -len(end)])
