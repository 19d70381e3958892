"""Records one call: its declared action, and what changed between the scans before and after it."""

import os
import time
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from weakref import WeakKeyDictionary

from wakeline._runtime.faults import contained, logger, warn_once
from wakeline._runtime.interrupts import is_interrupt, pass_on, suppress
from wakeline._runtime.paths import realpath
from wakeline.ledger import recording
from wakeline.ledger.attribution import settle
from wakeline.ledger.journal import Call, Entry, Journal, Lease
from wakeline.ledger.scan import Survey
from wakeline.ledger.watched_paths import Area, Watched, is_within, resolve_areas
from wakeline.pipeline import observers
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.changes import Change
from wakeline.schema.enums import GRAVE_RISKS, Action, ChangeRisk, Kind, Reversible
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.schema.formats import plural, printable
from wakeline.store import Store
from wakeline.store.sqlite import SIDE_FILES, SQLite

_JOURNAL_ERRORS = (OSError, StoreError)

_calls: WeakKeyDictionary[CallRecord, str] = WeakKeyDictionary()
_open: dict[str, "Watching"] = {}  # by call id
_announced: dict[str, None] = {}  # the folders that the log has named, oldest first
_MAX_ANNOUNCED = 1000

_ON_FILES = (Action.WRITE, Action.EDIT, Action.DELETE)


def store_files(store: Store | None) -> list[str]:
    if store is None or not isinstance(store.engine, SQLite):
        return []
    return [store.location + end for end in ("", *SIDE_FILES)]


def calls_around(execution: CallRecord | None) -> list[str]:
    """The ids of the watched calls that an execution is, or is inside."""
    enclosing = execution.outwards() if execution else ()
    return [_calls[each] for each in enclosing if each in _calls]


def _open_in(root: LiveRun) -> list["Watching"]:
    return [each for each in _open.copy().values() if each._run.root is root]


def _waits(root: LiveRun) -> bool:
    """While any call of a run waits for a person, they may edit what the others are working on."""
    return bool(root.asking or root.stopped_in)


class Watching:
    """Call `finish` even if `start` raises, and again if `finish` is interrupted.

    The areas in `limited` are the call's own, and are held to their limits.
    """

    def __init__(
        self,
        execution: CallRecord,
        areas: Sequence[Area],
        store: Store | None,
        *,
        inside: Sequence[str] = (),
        limited: Sequence[Area] = (),
        undoes: str | None = None,
    ) -> None:
        self._run, self._store = recording.run_of(execution), store
        self._journal = journal = Journal()
        self._pid, self._waiting = os.getpid(), _waits(self._run.root)
        for area in areas:
            if is_within(str(journal.folder), area.root):
                raise ConfigurationError(
                    f"The backups in {str(journal.folder)!r} lie inside the watched folder "
                    f"{area.root!r}, where the agent could delete them. Watch a smaller folder, "
                    "or set WAKELINE_DATA_DIR to one outside it."
                )
        self._call = Call(
            id=uuid.uuid4().hex,
            areas=tuple(areas),
            store=store.location if store else "",
            lineage=recording.lineage_of(self._run),
            started_at=time.time(),
            execution_id=recording.span_id_of(execution),
            inside=(*inside, *calls_around(execution)),
            risk=execution.risk,
            notified=execution.notified,
            undoes=undoes,
        )
        self._execution, self._limited = execution, limited
        self._lease = Lease(journal.lease_path(self._call.id))
        self._scan_is_due = False
        self._settled = True

    def start(self) -> None:
        """Scan the folders, and raise if a change there could not be undone."""
        journal, call = self._journal, self._call
        try:
            journal.open()
            if self._store and not call.undoes:
                recording.start_mirroring(self._run, self._store, journal)
            self._lease.take()
            survey = settle(
                journal, call.areas, starting=call, limited=self._limited, waiting=self._waiting
            )
            self._scan_is_due, self._settled = True, False
        except BaseException as error:
            if is_interrupt(error):  # a call left in the journal would be blamed for later changes
                with suppress(*_JOURNAL_ERRORS):
                    if call in journal.calls():
                        journal.remove_calls([call])
            elif isinstance(error, OSError):
                raise StoreError(
                    f"watching needs the folder {journal.folder}: {error}. "
                    "Set WAKELINE_DATA_DIR to one that can be written"
                ) from error
            raise
        _calls[self._execution] = call.id
        _open[call.id] = self
        self._note_wait()  # one may have begun or ended during the scan
        if self._limited:
            self._log_start(survey)
        self._warn_of_failures(survey)
        self._publish()  # what the calls around this one changed comes first in the ledger

    def finish(self) -> list[Change]:
        """The call's entries. It has run by now, so a failure here is no reason to fail it."""
        if self._pid != os.getpid():
            return []  # a forked child is leaving the block, and its parent may still be in it
        try:
            if not self._scan_is_due:
                return []
            self._scan_is_due = False  # an interrupt does not wait for a second scan
            survey = settle(self._journal, self._call.areas, ending=self._call)
            self._settled = True
            self._warn_of_failures(survey)
            self._point_to_shared_changes()
            published = self._publish()
            entries = [entry.change for entry in self._journal.entries_of_call(self._call.id)]
            if entries and self._store and not published:
                self._anchor(entries)
            return entries
        except _JOURNAL_ERRORS as error:
            pass_on()
            message = "wakeline could not record a call's changes in %s, and will try later: %s"
            warn_once(("journal", type(error)), message, self._journal.folder, error)
            return []
        finally:
            _open.pop(self._call.id, None)  # only now, so that a wait during the scan is noted
            self._lease.release(settled=self._settled)

    @staticmethod
    def follow_standstill(root: LiveRun) -> None:
        """Scan where a wait for a person starts or ends, to tell their changes from the run's."""
        if not (turning := [each for each in _open_in(root) if each._waiting != _waits(root)]):
            return
        journal = turning[0]._journal
        try:
            settle(journal, [area for each in turning for area in each._call.areas])
            for each in turning:
                each._note_wait()
        except _JOURNAL_ERRORS as error:
            pass_on()
            message = "wakeline could not note a wait for a person in %s: %s"
            warn_once("ledger wait", message, journal.folder, error)

    @staticmethod
    def follow_report(execution: CallRecord, change: Change) -> None:
        """Scan when a tool reports a file during a wait: a later edit of it is in doubt again."""
        root = recording.run_of(execution).root
        if execution.kind is not Kind.TOOL or change.action not in _ON_FILES or not _waits(root):
            return
        with suppress(*_JOURNAL_ERRORS, ValueError):  # then the change stays in doubt
            folder, name = os.path.split(os.path.abspath(change.target))
            path = os.path.join(realpath(folder), name)
            watched = (area for each in _open_in(root) for area in each._call.areas)
            if areas := [area for area in watched if is_within(path, area.root)]:
                settle(Journal(), areas, reported=path)

    def _note_wait(self) -> None:
        while self._waiting != _waits(self._run.root):  # another thread may turn it meanwhile
            with self._journal.database.transaction():
                waiting = _waits(self._run.root)
                self._journal.set_waiting(self._call, waiting)
                self._waiting = waiting

    def _point_to_shared_changes(self) -> None:
        """Or the store would say that a run changed nothing, when it may have."""
        call = self._call
        if call.inside or not (count := self._journal.count_shared(call)):
            return
        change = Change(
            id=uuid.uuid4().hex,
            timestamp=datetime.now(UTC),
            run_id=self._run.id,
            execution_id=call.execution_id,
            action=Action.EDIT,
            target=call.areas[0].root,
            reversible=Reversible.PARTIAL,
            rollback=f"see which are its own with `wakeline changes {self._run.id}`",
            description=f"may have made {plural(count, 'change')} entered under other runs",
            concurrent=True,
        )
        with self._journal.database.transaction():
            self._journal.add_entries([Entry(change, call.store, call.lineage, call.id)])

    def _publish(self) -> bool:
        """Copy new entries to the store. If it is down, they wait in the journal."""
        if self._store is None:
            return False
        try:
            if waiting := recording.waiting_for(self._store, self._journal, self._run.root.id):
                self._journal.set_numbers(recording.append(self._run, self._store, waiting))
                return True
        except _JOURNAL_ERRORS as error:
            pass_on()
            message = "Changes wait in %s, where a rollback finds them: %s"
            warn_once("ledger waits", message, self._journal.folder, error)
        return False

    def _anchor(self, entries: Sequence[Change]) -> None:
        """Another call took these entries to the store, and this run's span still needs a head."""
        assert self._store is not None
        with suppress(StoreError):
            recording.append(self._run, self._store, entries[-1:])

    def _log_start(self, survey: Survey) -> None:
        roots = printable(", ".join(area.root for area in self._call.areas))
        if roots not in _announced:
            if len(_announced) >= _MAX_ANNOUNCED:
                _announced.pop(next(iter(_announced)), None)
            _announced[roots] = None
            files = plural(survey.file_count, "file")
            logger.info("Watching %s (%s). Backups: %s", roots, files, self._journal.folder)

    def _warn_of_failures(self, survey: Survey) -> None:
        for error in survey.failures:
            if not isinstance(error, FileNotFoundError):
                message = "wakeline could not back up some files, so changes to them are final: %s"
                warn_once(("backup", error.errno), message, error.strerror)


observers.standstills.append(Watching.follow_standstill)


class Recording:
    """Call `close` even if `start` raises, and again if `close` is interrupted."""

    def __init__(
        self,
        execution: CallRecord,
        watch: Watched | None,
        action: Action | None,
        inherited: tuple[Area, ...],
    ) -> None:
        self._execution = execution
        self._watching: Watching | None = None
        self._entry: Change | None = None
        self._declared = watch, action, inherited

    def start(self) -> None:
        """If it raises, the body must not run."""
        execution, (watch, action, inherited) = self._execution, self._declared
        run = recording.run_of(execution)
        store = run.require_store()
        self._own_areas = own = () if watch is None else resolve_areas(watch, store_files(store))
        if own:
            recording.append(run, store, [])  # refuses if the store is down
        if areas := tuple(dict.fromkeys(own + inherited)):
            self._watching = Watching(execution, areas, store, limited=own)
            self._watching.start()
        if execution is run.call:
            run.watched = areas
        if action is not None:
            # Before the body, so that a call that kills the process is still on record.
            self._entry = recording.write(execution, self._describe_call(action))
            recording.publish_changes(execution, [self._entry])

    def close(self, error: BaseException | None) -> None:
        if self._execution is (run := recording.run_of(self._execution)).call:
            run.watched = ()
        with contained("recording a call's changes"):
            if self._watching:
                recording.publish_changes(self._execution, self._watching.finish())
            if self._entry:
                recording.annotate(self._execution, [self._entry], status=_status_after(error))

    def _describe_call(self, action: Action) -> dict[str, Any]:
        execution, risk = self._execution, self._execution.risk
        rollback = None
        if risk is ChangeRisk.IRREVERSIBLE:
            reversible = Reversible.NO
        elif self._own_areas:
            only_files = action in _ON_FILES and risk not in GRAVE_RISKS
            reversible = Reversible.YES if only_files else Reversible.PARTIAL
            rollback = f"wakeline rollback {recording.run_of(execution).id}"
        else:
            undoable = risk in (ChangeRisk.TRIVIAL, ChangeRisk.REVERSIBLE)
            reversible = Reversible.YES if undoable else Reversible.NO
        return {
            "action": action,
            "target": execution.name,
            "reversible": reversible,
            "rollback": rollback,
            "risk": risk,
            "description": "tool call",
            "status": "started",
            "is_call": True,
        }


def _status_after(error: BaseException | None) -> str:
    if error is None or isinstance(error, GeneratorExit):
        return "completed"
    return "failed" if isinstance(error, Exception) else "interrupted"
