"""Records one call: an entry for a declared action, and one for each watched file that changed."""

from typing import Any

from wakeline._runtime.faults import contained
from wakeline.ledger import recording
from wakeline.ledger.areas import Area, Watched, resolve_areas
from wakeline.ledger.watching import Watching, store_files
from wakeline.pipeline.records import CallRecord
from wakeline.schema.changes import Change
from wakeline.schema.enums import GRAVE_RISKS, Action, ChangeRisk, Reversible

_ON_FILES = (Action.WRITE, Action.EDIT, Action.DELETE)


class Recording:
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
        run = recording.run_of(execution)
        store = run.require_store()
        self._own_areas = own = () if watch is None else resolve_areas(watch, store_files(store))
        if own:
            recording.append(run, store, [])  # refuses if the store is down
        if areas := tuple(dict.fromkeys(own + inherited)):
            self._watching = Watching(execution, areas, store, limited=own)
        if execution is run.call:
            run.watched = areas
        if action is not None:
            try:
                # Before the body, so that a call that kills the process is still on record.
                self._entry = recording.write(execution, self._describe_call(action))
                recording.publish_changes(execution, [self._entry])
            except BaseException as error:
                self.close(error)
                raise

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
