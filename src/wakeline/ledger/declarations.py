"""What the decorators call: the ledger's part in one tool call, agent or workflow."""

from typing import TYPE_CHECKING

from wakeline.pipeline import publish
from wakeline.pipeline.records import CallRecord
from wakeline.schema.enums import GRAVE_RISKS, Action, ChangeRisk

if TYPE_CHECKING:
    from wakeline.ledger.watched_paths import Area, Watched
    from wakeline.ledger.watching import Recording


class Plan:
    """What was declared. A tool that only states its risk loads no more of the ledger than this."""

    def __init__(
        self,
        *,
        watch: "Watched | None" = None,
        action: Action | None = None,
        risk: ChangeRisk | None = None,
    ) -> None:
        self.watch, self.action, self.risk = watch, action, risk
        if watch is not None:
            from wakeline.ledger.watched_paths import resolve_areas

            resolve_areas(watch)

    def open(self, execution: CallRecord, inherited: "tuple[Area, ...]") -> "Recording | None":
        """Runs just before the body, and gives a recording that has yet to be started.

        `inherited` is what the run around it watches. The call watches that too, so that its own
        changes are tied to it.
        """
        if self.risk in GRAVE_RISKS:
            data = {"tool": execution.name, "risk": self.risk, "action": self.action}
            if publish.occurred(execution, "change.imminent", data):
                execution.notified = True
        if self.watch is None and self.action is None and not inherited:
            return None
        from wakeline.ledger.watching import Recording

        return Recording(execution, self.watch, self.action, inherited)
