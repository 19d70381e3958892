"""A rollback: the plan for a whole run, and carrying it out under a watch of its own.

A copy of a project brings along the store, and so the run, whose paths are those of the original.
A rollback that is asked for in the copy acts on the copy.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath

from wakeline._runtime.interrupts import suppress
from wakeline._runtime.paths import exists, realpath
from wakeline.ledger import recording
from wakeline.ledger.file_access import names_in
from wakeline.ledger.journal import Entry, Journal
from wakeline.ledger.restore import apply_steps
from wakeline.ledger.rollback_plan import RollbackPlan, plan_restore
from wakeline.ledger.run_changes import History
from wakeline.ledger.watched_paths import is_real_folder, is_within, overlap
from wakeline.ledger.watching import Watching
from wakeline.pipeline.records import CallRecord
from wakeline.schema.changes import Change, Rollback, RollbackItem
from wakeline.schema.enums import ChangeRisk, Reversible
from wakeline.store import active


def plan_rollback(history: History, *, force: bool) -> RollbackPlan:
    store, left_out = active.at_hand(), {}

    def here(entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if store is None or history.elsewhere is not None:
                yield entry
            elif (moved := in_this_copy(entry, store.location)) is not None:
                yield moved
            else:
                left_out[entry.change.target] = entry

    local = replace(
        history, entries=[*here(history.entries)], interrupted=[*here(history.interrupted)]
    )
    plan = plan_restore(local, Journal().backups, force=force)
    for target, entry in left_out.items():
        detail = f"the store in use is a copy; roll this back with the one at {entry.store}"
        plan.conflicts.append(
            RollbackItem(target=target, number=entry.change.number, detail=detail)
        )
    plan.manual += _manual_steps(history)
    return plan


def apply_plan(
    plan: RollbackPlan, history: History, execution: CallRecord, inside: list[str]
) -> None:
    """Apply the plan. A step that fails moves to its conflicts."""
    journal = Journal()
    areas = list(dict.fromkeys(step.area for step in plan.steps.values()))
    # What the rollback writes is its own, even if the run that it undoes is still watching.
    paused = [call.id for call in journal.calls() if history.family.intersection(call.lineage)]
    watching = Watching(
        execution, areas, active.at_hand(), inside=inside + paused, undoes=history.run_id
    )
    try:
        watching.start()
        failures = apply_steps(list(plan.steps.values()), journal.backups)
    finally:
        try:
            recording.publish_changes(execution, watching.finish())
        finally:
            watching.finish()  # the first may have been interrupted
    for path, reason in failures.items():
        plan.give_up(plan.steps[path], plan.conflicts, reason)


def outcome(plan: RollbackPlan, run_id: str | None = None) -> Rollback:
    def newest_first(items: list[RollbackItem]) -> tuple[RollbackItem, ...]:
        return tuple(sorted(items, key=lambda item: -(item.number or 0)))

    return Rollback(
        run_id=run_id,
        restored=tuple(step.item() for step in plan.steps.values()),
        conflicts=newest_first(plan.conflicts),
        manual=newest_first(plan.manual),
    )


def _manual_steps(history: History) -> Iterator[RollbackItem]:
    """Only the journal is trusted to say what to write, so all else is left to a person."""
    restorable = {entry.change.id for entry in history.entries if entry.area}
    moved_in = {entry.change.id for entry in history.entries if entry.doubt == "moved_in"}
    for change in history.changes:
        if change.id in restorable:
            unseen = change.reversible is Reversible.PARTIAL and change.id not in moved_in
            detail = "check inside it, as it could not be read after the call" if unseen else None
        else:
            detail = _instruction(change)
        if detail:
            yield RollbackItem(target=change.target, number=change.number, detail=detail)


def _instruction(change: Change) -> str | None:
    if change.folder is not None:
        return "its backup is on another machine, or was cleaned up"
    if change.is_call and change.rollback and change.reversible is Reversible.YES:
        return None  # its files have entries of their own
    if change.is_call and change.rollback:
        return "undo whatever this call did outside the watched folders"
    if change.rollback:
        return change.rollback
    if change.risk is ChangeRisk.TRIVIAL:
        return None
    if change.reversible is Reversible.NO:
        return f"this {change.action} action cannot be undone"
    return f"undo this {change.action} action; no way of doing so was recorded"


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
        return None if exists(entry.store) else entry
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
                twin = realpath(name)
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
