"""Escalations: a run asks for a person's attention, and goes on."""

import time
from contextlib import suppress

from wakeline.events import loops
from wakeline.gates.watcher import watcher
from wakeline.pipeline import publish
from wakeline.pipeline.records import LiveRun
from wakeline.pipeline.within import enclosing_run, store_of
from wakeline.schema.errors import StoreError
from wakeline.store import oversight as stored

MAX_REASON_LENGTH = 2000


def escalate(reason: str) -> None:
    """Flag the current run for a person's attention. The run goes on.

    On an event loop it is queued for the store. Elsewhere it is stored before this returns.
    """
    run, reason = enclosing_run("escalate()"), str(reason)[:MAX_REASON_LENGTH]
    if loops.running():
        with suppress(StoreError):
            store = store_of(run)
            for each in run.lineage:
                each.store = store
            watcher.ensure()
        note(run, "agent", reason)
        return
    try:
        store = store_of(run)
        with store.transaction() as tx:
            run.persist(store, tx)
            stored.add_escalation(tx, run.id, run.agent, "agent", reason, time.time_ns())
    except StoreError:
        # Subscribers must hear of it even now.
        note(run, "agent", reason)
    else:
        publish.occurred(run.call, "escalation.raised", {"source": "agent", "reason": reason})


def note(run: LiveRun, source: str, reason: str) -> None:
    """Raise one without making the agent wait for the store."""
    if run.store is not None:
        now = time.time_ns()
        run.save()
        run.store.later(
            lambda tx: stored.add_escalation(tx, run.id, run.agent, source, reason, now)
        )
    publish.occurred(run.call, "escalation.raised", {"source": source, "reason": reason})
