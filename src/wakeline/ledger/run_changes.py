"""Reads a run's changes from the store and the journal together.

Either may hold more: the store has what other machines did, and the journal outlives a store that
the agent deleted.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from wakeline.ledger.attribution import open_calls, settle_run
from wakeline.ledger.journal import Entry, Journal
from wakeline.ledger.recording import waiting_for
from wakeline.schema.changes import ROLLBACK_AGENT, Change
from wakeline.schema.errors import RunNotFound, StoreError
from wakeline.schema.record import moment
from wakeline.schema.rows import RunRow
from wakeline.store import Store, Tx, active, change_tables, run_table


@dataclass(frozen=True)
class History:
    run_id: str
    family: frozenset[str]  # the run and its descendants
    started_at: datetime
    changes: list[Change]  # oldest first
    entries: list[Entry]  # the ones that this machine's journal has
    interrupted: list[Entry]  # what earlier rollbacks of it had done when they were killed
    elsewhere: str | None  # the run's own store, if the one in use is another and does not know it
    is_partial: bool = False  # it has open calls, whose folders were not scanned


def read_history(ref: str, *, skip_rollbacks: bool = False, settle: bool = True) -> History:
    """`ref` is an id, its start or `last`.

    Calls that are open, as after a crash, are settled first. Without `settle`, nothing is written.
    """
    store, journal = active.at_hand(), Journal.existing()
    try:
        with active.require().reading() as tx:
            row = (
                _last_but_rollbacks(tx)
                if skip_rollbacks and _is_last(ref)
                else run_table.resolve(tx, ref)
            )
            run_id, started_at = row.id, moment(row.started_ns)
            family = [run_id, *(child.id for child in run_table.descendants(tx, run_id))]
    except (RunNotFound, StoreError) as error:
        run_id, started_at = _from_journal(journal, store, ref, skip_rollbacks, error), None
        family = [run_id]

    if journal:
        journal.database.open()
    if journal and settle:
        _catch_up(journal, store, family)
    is_partial = bool(journal and not settle and open_calls(journal, family))
    entries = journal.entries_of_runs(family) if journal else []
    found = {
        entry.change.id: entry.change
        for entry in entries
        if entry.change.run_id in family or run_id in entry.lineage or entry.shared
    }
    try:
        with active.require().reading() as tx:
            found |= {change.id: change for change in change_tables.of_runs(tx, family)}
    except StoreError:
        if started_at is not None and not entries:
            raise
    ordered = sorted(found.values(), key=lambda change: (change.timestamp, change.number or 0))
    home = entries[0].store if entries and started_at is None else None
    elsewhere = None if store and store.location == home else home
    started_at = started_at or (ordered[0].timestamp if ordered else datetime.now(UTC))
    undone = journal.entries_undoing(run_id) if journal else []
    interrupted = [entry for entry in undone if entry.change.recovered]
    return History(
        run_id, frozenset(family), started_at, ordered, entries, interrupted, elsewhere, is_partial
    )


def _catch_up(journal: Journal, store: Store | None, family: list[str]) -> None:
    settle_run(journal, family)
    if store and journal.unnumbered(store.location):
        with suppress(StoreError):
            waiting = waiting_for(store, journal, family[0])
            with store.transaction() as tx:
                numbered, _ = change_tables.append(tx, waiting)
            journal.set_numbers(numbered)


def _is_last(ref: str) -> bool:
    return ref.strip().lower() == "last"


def _last_but_rollbacks(tx: Tx) -> RunRow:
    """Or else running `wakeline rollback last` twice would undo the first time."""
    is_root = "NOT EXISTS (SELECT 1 FROM runs parent WHERE parent.id = runs.parent_id)"
    condition = f"agent <> ? AND {is_root} ORDER BY started_ns DESC, id DESC LIMIT 1"
    for row in run_table.where(tx, condition, [ROLLBACK_AGENT]):
        return row
    raise RunNotFound(
        f"there is no run to roll back in the store at {tx.engine.location}. "
        "If it is in another, give --store or WAKELINE_STORE"
    )


def _from_journal(
    journal: Journal | None, store: Store | None, ref: str, skip_rollbacks: bool, error: Exception
) -> str:
    if journal is None or not ref.strip():
        raise error
    if _is_last(ref):
        newest = store and journal.newest_run(store.location, skip_rollbacks=skip_rollbacks)
        matches = [newest] if newest else []
    else:
        matches = journal.runs_starting_with(ref.strip()) or journal.runs_starting_with(
            ref.strip().lower()
        )
    if ref in matches:
        return ref
    if len(matches) > 1:
        raise RunNotFound(f"more than one run starts with {ref!r}: give more of its id")
    if not matches or (isinstance(error, RunNotFound) and _store_has_any(ref.strip().lower())):
        raise error
    return matches[0]


def _store_has_any(prefix: str) -> bool:
    with active.require().reading() as tx:
        return bool(
            run_table.where(tx, "id >= ? AND id < ? LIMIT 1", [prefix, prefix + "\U0010ffff"])
        )
