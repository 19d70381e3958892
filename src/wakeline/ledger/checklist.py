"""`preflight`: what to know before deleting or rewriting something."""

import os
from contextlib import suppress
from pathlib import Path

from wakeline.ledger.journal import Journal
from wakeline.ledger.leases import time_of_death
from wakeline.ledger.masking import mask_text
from wakeline.ledger.sources import Rehearsal, rehearse
from wakeline.pipeline import scope
from wakeline.schema.changes import Change, Check, Checklist
from wakeline.schema.enums import GRAVE_RISKS, ChangeRisk
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.schema.formats import plural
from wakeline.store import active, change_tables


def preflight(target: str | os.PathLike[str], *, risk: ChangeRisk | str | None = None) -> Checklist:
    """Check that a file or folder could be got back, without changing it.

    `risk` defaults to that of the tool that is running, else to that of the target's last entry.
    """
    if not isinstance(target, str | os.PathLike) or not (name := os.fspath(target)):
        raise ConfigurationError(f"preflight() takes a path, a URL or a name, not {target!r}")
    stated = None if risk is None else ChangeRisk(risk)
    path, journal = _locate(name), Journal()
    entries = _entries(name, path, journal)
    if os.path.lexists(path):
        backup, rehearsal = _file_checks(rehearse(path, journal))
    else:
        backup, rehearsal = _other_checks(entries)
    return Checklist(
        target=name,
        backup=backup,
        ledger=_ledger_check(path, entries, journal),
        rehearsal=rehearsal,
        notified=_notified_check(stated, entries),
    )


def _locate(name: str) -> str:
    """The path as the index has it. A symlink stands for itself, as it does for `rm`."""
    path = Path(os.path.expanduser(name))
    if "\0" in name:
        return name
    return str(path.parent.resolve() / path.name if os.path.islink(path) else path.resolve())


def _entries(name: str, path: str, journal: Journal) -> list[Change]:
    found = {}
    if journal.database.path.exists():
        found = {entry.change.id: entry.change for entry in journal.entries_under(path)}
    with suppress(StoreError), active.require().reading() as tx:
        found |= {
            change.id: change for change in change_tables.of_targets(tx, [mask_text(name), path])
        }
    return sorted(found.values(), key=lambda change: change.timestamp)


def _file_checks(result: Rehearsal) -> tuple[Check, Check]:
    restored, lost = result.from_backup + result.from_git, result.failed + result.uncovered
    if result.uncovered:
        backup = f"no backup or commit holds the present content of {_some(result.uncovered)}"
    else:
        backed_up = plural(result.from_backup + len(result.failed), "file")
        backup = f"{backed_up} in the backups, {result.from_git:,} in git's last commit"
    if lost:
        rehearsal = f"could not restore {_some(lost)}"
    else:
        rehearsal = f"restored {plural(restored, 'file')} in a temporary folder, byte for byte"
    return (
        Check(name="backup", passed=not result.uncovered, detail=backup),
        Check(name="rehearsal", passed=not lost, detail=rehearsal),
    )


def _other_checks(entries: list[Change]) -> tuple[Check, Check]:
    backup = "there is no such file or folder to keep a copy of"
    rehearsal = "there is nothing to restore"
    if entries and entries[-1].folder is None and entries[-1].rollback:
        rehearsal = f"a stored command is never run, so try it by hand: {entries[-1].rollback}"
    return (
        Check(name="backup", passed=False, detail=backup),
        Check(name="rehearsal", passed=False, detail=rehearsal),
    )


def _ledger_check(path: str, entries: list[Change], journal: Journal) -> Check:
    if entries:
        last = entries[-1]
        detail = f"{plural(len(entries), 'change')} on record, the last in run {last.run_id}"
        return Check(name="ledger", passed=True, detail=detail)
    calls = journal.calls() if journal.database.path.exists() else []
    calls = [call for call in calls if time_of_death(journal.lease_path(call.id)) is None]
    is_dir = os.path.isdir(path)
    if any(area.covers(path, is_folder=is_dir) for call in calls for area in call.areas):
        return Check(name="ledger", passed=True, detail="it is being watched")
    return Check(name="ledger", passed=False, detail="it has no entry, and is not being watched")


def _notified_check(risk: ChangeRisk | None, entries: list[Change]) -> Check:
    call = scope.current()
    while call is not None and call.risk is None:
        call = call.parent
    risk = risk or (call and call.risk) or (entries[-1].risk if entries else None)
    if risk not in GRAVE_RISKS:
        detail = f"not needed: the risk is {risk or 'not stated'}"
        return Check(name="notified", passed=True, detail=detail)
    # Word of some earlier run's change is no word of this one.
    here = scope.current()
    ours = {run.id for run in here.run.lineage} if here and here.run else None
    told = bool(call and call.notified) or any(
        change.notified and change.risk in GRAVE_RISKS and (ours is None or change.run_id in ours)
        for change in entries[-1:]
    )
    detail = f"the risk is {risk}, and {'someone has' if told else 'nobody has'} been told"
    return Check(name="notified", passed=told, detail=detail)


def _some(paths: list[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
