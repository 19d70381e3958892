"""Points a run's entries at the project that the rollback is asked for in, if that is a copy.

A copy of a project brings along the store, and so the run, whose paths are those of the original.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

from wakeline._runtime.interrupts import suppress
from wakeline.ledger.areas import is_real_folder, is_within, overlap
from wakeline.ledger.file_access import names_in
from wakeline.ledger.journal import Entry


def in_this_copy(entry: Entry, store: str) -> Entry | None:
    """The entry as the store at `store` sees it, or None if its folder was not copied along."""
    if entry.area is None or entry.store == store or not (bases := _bases(entry.store, store)):
        return entry
    original, copy = bases

    def moved(path: str) -> str:
        if not is_within(path, original):
            return path
        return os.path.normpath(os.path.join(copy, os.path.relpath(path, original)))

    root = moved(entry.area.root)
    if root == entry.area.root or not is_real_folder(os.path.dirname(root)):
        # A store that was moved, and not copied, is still the one of that folder.
        return None if os.path.exists(entry.store) else entry
    area = replace(entry.area, root=root, store_files=tuple(map(moved, entry.area.store_files)))
    change = entry.change.model_copy(update={"target": moved(entry.change.target), "folder": root})
    return replace(entry, area=area, change=change)


def original_of_here(roots: Iterable[str]) -> str | None:
    """A watched folder of which the working folder seems to be, or to hold, a copy.

    Where both use one store, nothing but the names in them shows it.
    """
    for root in roots:
        for name in os.curdir, os.path.basename(root):
            with suppress(OSError):
                twin = os.path.realpath(name)
                if not overlap(twin, root) and _plain_names(twin) == _plain_names(root) != set():
                    return root
    return None


def _plain_names(folder: str) -> set[str]:
    return {name for name in names_in(folder) if not name.startswith(".")}


def _bases(original: str, copy: str) -> tuple[str, str] | None:
    """The folder that was copied and its copy: what is left without the ending that both share."""
    old, new = PurePath(original), PurePath(copy)
    if not (old.is_absolute() and new.is_absolute()) or old.name != new.name:
        return None
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return str(old), str(new)
