"""The ledger's public functions that may have to open a run."""

import contextvars
import os
from typing import TYPE_CHECKING

from wakeline.api.decorators import agent
from wakeline.api.labelling import context
from wakeline.pipeline import scope
from wakeline.schema.enums import Action, ChangeRisk, Reversible
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.labels import MAX_VALUE_LENGTH
from wakeline.store import active

if TYPE_CHECKING:
    from wakeline.ledger.rollback_plan import RollbackPlan
    from wakeline.ledger.run_changes import History
    from wakeline.pipeline.records import CallRecord
    from wakeline.schema.changes import Change, Rollback


def record_change(
    action: Action | str,
    target: str | os.PathLike[str],
    *,
    before: object = None,
    after: object = None,
    reversible: Reversible | str | bool = "no",
    rollback: str | None = None,
    risk: ChangeRisk | str | None = None,
    notified: bool = False,
    description: str | None = None,
    status: int | str | None = None,
    cost: float | None = None,
) -> "Change":
    """Put a change in the ledger. It is on disk when this returns, or `StoreError` is raised.

    Outside any run, the change gets a run of its own.

    Args:
        action: write, edit, delete, exec, config or api.
        target: What changed: a path, a URL or a name.
        before: Its state until now, as JSON data. Secrets are masked.
        after: Its new state.
        reversible: yes, partial or no.
        rollback: Tells a person how to undo it, and is never executed.
        risk: trivial, reversible, critical or irreversible.
        notified: Whether someone has been told of it.
        description: What was done, in words.
        status: Of an API call, such as 201.
        cost: Of an API call, in US dollars. It is not added to the run's.
    """
    from wakeline.ledger import recording, reported_changes
    from wakeline.ledger.watching import Watching

    fields = reported_changes.check(
        action,
        target,
        before=before,
        after=after,
        reversible=reversible,
        rollback=rollback,
        risk=risk,
        notified=notified,
        description=description,
        status=status,
        cost=cost,
    )

    def record(execution: "CallRecord") -> "Change":
        change = recording.write(execution, fields)
        Watching.follow_report(execution, change)
        return recording.publish_changes(execution, [change])[0]

    if (here := scope.current()) is not None and here.run is not None:
        return record(here)
    with agent("wakeline.record_change"):
        return record(_opened())


def rollback(run_id: str, *, dry_run: bool = False, force: bool = False) -> "Rollback":
    """Undo what a run and its children did to watched files.

    Whatever was not watched is listed under `manual`. The rollback is a run too, so it can be
    rolled back in turn.

    Args:
        run_id: An id, the start of one, or `"last"`.
        dry_run: Only say what would be done.
        force: Also restore a file that has changed since. Otherwise it is left, as a conflict.
    """
    from wakeline.ledger import rollbacks
    from wakeline.ledger.run_changes import read_history

    if not isinstance(run_id, str):
        raise ConfigurationError(f"rollback() takes a run's id, not {run_id!r}")
    history = read_history(run_id, skip_rollbacks=True)
    plan = rollbacks.plan_rollback(history, force=force)
    return rollbacks.outcome(plan) if dry_run else apply_rollback(plan, history)


def apply_rollback(plan: "RollbackPlan", history: "History", by: str | None = None) -> "Rollback":
    """Its run is labelled with the run that it `undoes`, and with the person who asked."""
    from wakeline.ledger import rollbacks
    from wakeline.ledger.watching import calls_around
    from wakeline.schema.changes import ROLLBACK_AGENT

    if not plan.steps:
        return rollbacks.outcome(plan)
    inside, store = calls_around(scope.current()), active.at_hand()
    labels = {"undoes": history.run_id, "by": by and by[:MAX_VALUE_LENGTH]}

    def as_a_run() -> "Rollback":
        with active.using(store), context(labels=labels), agent(ROLLBACK_AGENT) as run:
            rollbacks.apply_plan(plan, history, _opened(), inside)
        return rollbacks.outcome(plan, run.id)

    # Apart from the caller's run, whose spent budget or abort may be the very reason to roll back.
    return contextvars.Context().run(as_a_run)


def _opened() -> "CallRecord":
    execution = scope.current()
    assert execution is not None
    return execution
