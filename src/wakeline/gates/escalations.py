"""Escalations: a run asks for a person's attention, and goes on."""

import time
from contextlib import suppress

from wakeline.events import loops
from wakeline.gates.watcher import watcher
from wakeline.pipeline import publish
from wakeline.pipeline.scope import enclosing_run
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
            store = run.require_store()
            for each in run.lineage:
                each.store = store
            watcher.ensure()
        publish.escalation(run, "agent", reason)
        return
    try:
        store = run.require_store()
        with store.transaction() as tx:
            run.persist(store, tx)
            stored.add_escalation(tx, run.id, run.agent, "agent", reason, time.time_ns())
    except StoreError:
        # Subscribers must hear of it even now.
        publish.escalation(run, "agent", reason)
    else:
        publish.occurred(run.call, "escalation.raised", {"source": "agent", "reason": reason})
