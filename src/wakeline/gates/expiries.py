"""Announce that a request has expired when it happens, in one process."""

import time

from wakeline._runtime.settings import settings
from wakeline._runtime.state import runtime
from wakeline.events import bus
from wakeline.gates.polling import Poller
from wakeline.pipeline.records import live
from wakeline.schema.enums import ApprovalStatus
from wakeline.store import Store, approvals, deliveries
from wakeline.store import run_table as stored_runs

PER_STEP = 100
# A process that has only its log and metrics to tell lets those with subscribers go first.
HEAD_START_SECONDS = 3.0


class _Expiries(Poller):
    def __init__(self) -> None:
        super().__init__("expiries")
        self.until_ns = 0  # when the last request that this process made expires

    def is_wanted(self) -> bool:
        return _has_subscribers() or time.time_ns() < self.until_ns + 2e9 * HEAD_START_SECONDS

    def poll(self, store: Store) -> bool:
        since = 0 if _has_subscribers() else HEAD_START_SECONDS
        with store.reading(fresh=False) as tx:
            found = deliveries.due(tx, deliveries.EXPIRIES, PER_STEP, since=since)
        for each in found:
            with store.transaction() as tx:
                stored_runs.lock(tx, str(each.run_id))  # a decision may be on its way in
                if not deliveries.remove(tx, each.id):
                    continue
                row = approvals.get(tx, str(each.approval_id))
            if row and row.status is ApprovalStatus.EXPIRED:
                from wakeline.gates import approval_decisions

                run = live.get(row.caller_id)
                approval_decisions.announce(run.call if run else None, row, on_span=False)
        return len(found) == PER_STEP


def _has_subscribers() -> bool:
    return "escalation.raised" in bus.subscribers or "approval.decided" in bus.subscribers


def watch(until_ns: int = 0) -> None:
    """Look for expiries while there is someone to tell. `until_ns` is that of a new request."""
    if _has_subscribers() or (until_ns and settings.instrumented):
        poller = runtime.get(_Expiries)
        poller.until_ns = max(poller.until_ns, until_ns)
        poller.worker.nudge()
