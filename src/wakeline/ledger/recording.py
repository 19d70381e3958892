"""Writes entries to the store, and tells the span, the subscribers and the metrics."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from weakref import WeakSet

from wakeline._runtime.faults import contained, warn_once
from wakeline.content.rendering import render_text
from wakeline.ledger.journal import Entry, Journal, Lineage
from wakeline.pipeline import publish
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.attributes import LEDGER_HEAD
from wakeline.schema.changes import Change, encodable
from wakeline.schema.enums import RUN_KINDS, Kind
from wakeline.schema.errors import StoreError
from wakeline.store import Store, change_tables, run_table
from wakeline.store.change_tables import Head
from wakeline.store.sqlite import SQLite

# Outermost runs whose entries also go to the journal, as their tools may delete the store.
_mirrored: WeakSet[LiveRun] = WeakSet()


def run_of(execution: CallRecord) -> LiveRun:
    assert execution.run is not None, "tracing opens a run for whatever uses the ledger"
    return execution.run


def lineage_of(run: LiveRun) -> Lineage:
    return tuple(each.id for each in reversed(run.lineage))


def span_id_of(execution: CallRecord) -> str | None:
    context = execution.context
    return f"{context.span_id:016x}" if context.is_valid else None


def write(execution: CallRecord, fields: Mapping[str, Any]) -> Change:
    """Add an entry durably, or raise `StoreError`."""
    run = run_of(execution)
    change = Change(
        id=uuid.uuid4().hex,
        timestamp=datetime.now(UTC),
        run_id=run.id,
        execution_id=span_id_of(execution),
        **{**fields, "notified": fields.get("notified") or _was_notified(execution)},
    )
    store = run.require_store()
    [change] = append(run, store, [change])
    if run.root in _mirrored:
        with contained("copying an entry to the journal"):
            _mirror(Journal(), [Entry(change, store.location, lineage_of(run))])
    return change


def append(run: LiveRun, store: Store, entries: Sequence[Change]) -> list[Change]:
    with store.transaction() as tx:
        run.persist(store, tx)
        numbered, head = change_tables.append(tx, entries)
    if entries:
        _anchor(run, head)
    return numbered


def publish_changes(execution: CallRecord, entries: Sequence[Change]) -> list[Change]:
    """Announce entries, and mark as notified the ones that a subscriber received."""
    received = {
        change.id: change
        for change in entries
        if publish.occurred(execution, "change.recorded", _event_data(change))
        and not change.notified
    }
    if not annotate(execution, list(received.values()), notified=True):
        return list(entries)
    return [c.model_copy(update={"notified": True}) if c.id in received else c for c in entries]


def annotate(execution: CallRecord, entries: Sequence[Change], **fields: Any) -> bool:
    """Add a note to entries that are safe already, so that a failure here stops nothing."""
    if not entries:
        return False
    run = run_of(execution)
    try:
        with run.require_store().transaction() as tx:
            head = change_tables.annotate(tx, entries, fields)
    except StoreError as error:
        warn_once("ledger note", "wakeline could not complete a ledger entry: %s", error)
        return False
    _anchor(run, head)
    if run.root in _mirrored:
        with contained("copying a note to the journal"):
            Journal().amend(entries, fields)
    return True


def waiting_for(store: Store, journal: Journal, run_id: str) -> list[Change]:
    """What the store has yet to take in. That is all of the run's, if the run deleted the store."""
    is_file = isinstance(store.engine, SQLite)
    if is_file and (first := journal.first_numbered(store.location, run_id)):
        with store.reading(fresh=False) as tx:
            is_new_store = not change_tables.has_id(tx, first)
        if is_new_store:
            journal.clear_numbers(store.location, run_id)
    return [entry.change for entry in journal.unnumbered(store.location)]


def start_mirroring(run: LiveRun, store: Store, journal: Journal) -> None:
    """From now on keep the run's other entries beside its watched ones, and copy those so far."""
    root = run.root
    if root in _mirrored or not isinstance(store.engine, SQLite):
        return
    _mirrored.add(root)
    with store.reading(fresh=False) as tx:
        family = {row.id: row.parent_id for row in run_table.descendants(tx, root.id)}
        earlier = [c for c in change_tables.of_runs(tx, [root.id, *family]) if c.folder is None]

    def lineage(run_id: str) -> Lineage:
        return (*lineage(parent), run_id) if (parent := family.get(run_id)) else (run_id,)

    _mirror(journal, [Entry(change, store.location, lineage(change.run_id)) for change in earlier])


def _mirror(journal: Journal, entries: Sequence[Entry]) -> None:
    with journal.database.transaction():
        journal.add_entries(entries)


def _anchor(run: LiveRun, head: Head) -> None:
    with run.lock:
        for each in run.lineage:
            position, _, _ = each.call.attributes.get(LEDGER_HEAD, "0").partition(":")
            if head.position > int(position) or head.number == 1:  # a new store starts again
                each.call.attributes[LEDGER_HEAD] = str(head)


def _event_data(change: Change) -> dict[str, Any]:
    return {
        "number": change.number,
        "action": change.action.value,
        "target": render_text(encodable(change.target)),
        "reversible": change.reversible.value,
        "risk": change.risk and change.risk.value,
        "description": change.description and render_text(encodable(change.description)),
        "status": change.status,
        "cost": change.cost,
        "concurrent": change.concurrent,
    }


def _was_notified(execution: CallRecord | None) -> bool:
    """Whether an approver or a subscriber has had word of the tool call that this is part of."""
    for call in execution.outwards() if execution else ():
        if call.kind is Kind.TOOL or call.kind in RUN_KINDS:
            return call.kind is Kind.TOOL and call.notified
    return False
