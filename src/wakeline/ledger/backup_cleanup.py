"""Gives back the disk space of backups that no rollback can need."""

import os
import time
from collections.abc import Collection
from typing import NamedTuple

from wakeline._runtime.interrupts import suppress
from wakeline._runtime.paths import matching
from wakeline.ledger.journal import Journal, time_of_death
from wakeline.ledger.watched_paths import is_real_folder, overlap
from wakeline.store import Store, Tx, change_tables, run_table

_DAY = 86_400


class Dropped(NamedTuple):
    backups: int = 0
    size: int = 0


class _DryRun(Exception):
    """Rolls the transaction back."""


def drop_unused_backups(
    store: Store, before_ns: int | None, *, dry_run: bool = False, doomed: Collection[str] = ()
) -> Dropped:
    """Forget what has expired, then delete each backup that nothing refers to.

    With `before_ns`, the earlier changes of runs that are no longer in the store expire, and so
    does the index of folders not scanned since. A dry run counts the `doomed` runs as gone.
    """
    if (journal := Journal.existing()) is None:
        return Dropped()
    journal.database.open()
    before = None if before_ns is None else before_ns / 1e9
    old = [] if before is None else journal.runs_finished_before(store.location, before)
    with store.reading() as tx:
        expired = [run for run in old if run in doomed or run_table.get(tx, run) is None]
    with suppress(_DryRun), journal.database.transaction():
        journal.forget_runs(store.location, expired)
        _forget_idle_folders(journal, before)
        unused = set(journal.backups.hashes()) - journal.hashes() - journal.index.hashes()
        size = sum(journal.backups.path(sha256).stat().st_size for sha256 in unused)
        if dry_run:
            raise _DryRun
    if not dry_run:
        _delete_unused(journal)
    return Dropped(len(unused), size)


def drop_changes(tx: Tx, run_ids: Collection[str], change_ids: Collection[str]) -> tuple[int, int]:
    """Forget these changes, and these runs' and their rollbacks'.

    Returns how many of their backups were deleted, and how many others still need.
    """
    if (journal := Journal.existing()) is None:
        return 0, 0
    journal.database.open()
    with journal.database.transaction():
        entries = journal.entries_with_ids(list(change_ids))
        entries += [e for e in journal.entries_of_runs(list(run_ids)) if e.lineage[-1] in run_ids]
        entries += [entry for run_id in run_ids for entry in journal.entries_undoing(run_id)]
        ids = list({entry.change.id for entry in entries})
        change_tables.blank(tx, ids)
        journal.forget_entries(ids)
        # The index holds their files' names and contents too. The next watch builds it anew.
        busy = {area.root for call in journal.calls() for area in call.areas}
        for root in {entry.area.root for entry in entries if entry.area}:
            if not any(overlap(root, other) for other in busy):
                journal.index.forget(root)
    states = [s for e in entries if e.area for s in (e.change.before, e.change.after) if s]
    before = set(journal.backups.hashes())
    _delete_unused(journal)
    after = set(journal.backups.hashes())
    return len(before - after), len(after & {state.get("sha256") for state in states})


def _forget_idle_folders(journal: Journal, before: float | None) -> None:
    scans = journal.index.last_scans()
    idle = {
        root
        for root, scanned_at in scans.items()
        if not is_real_folder(root) or (before is not None and scanned_at < before)
    }
    busy = (scans.keys() - idle) | {area.root for call in journal.calls() for area in call.areas}
    for root in idle:
        if not any(overlap(root, other) for other in busy):
            journal.index.forget(root)
    journal.index.advance([""])


def _delete_unused(journal: Journal) -> None:
    # Once the references are gone for good, and under the lock, so that none is made meanwhile.
    with journal.database.transaction():
        journal.index.advance([""])  # a scan that is under way starts again, and copies afresh
        for sha256 in set(journal.backups.hashes()) - journal.hashes() - journal.index.hashes():
            journal.backups.path(sha256).unlink(missing_ok=True)
        in_use = {journal.lease_path(call.id) for call in journal.calls()}
    for path in *matching(journal.backups.folder, "*.part"), *matching(journal.folder, "*.lease"):
        with suppress(OSError):
            is_stale = os.path.getmtime(path) < time.time() - _DAY
            if is_stale and path not in in_use and time_of_death(path) is not None:
                path.unlink()
    journal.database.compact()
