"""Commits: the history of finished work."""

import time
from typing import TYPE_CHECKING

from wakeline.pipeline import publish
from wakeline.pipeline.records import LiveRun
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ConfigurationError, InvalidTransition
from wakeline.store import active
from wakeline.store import oversight as stored
from wakeline.store import runs as stored_runs

if TYPE_CHECKING:
    from wakeline.schema.oversight import Commit

MAX_SUMMARY_LENGTH = 100_000


def commit(run_id: str, summary: str) -> "Commit":
    """Complete a workflow that waits in `pending_commit`."""
    if not isinstance(summary, str) or not 0 < len(summary.strip()) <= MAX_SUMMARY_LENGTH:
        raise ConfigurationError(f"a commit's summary is 1 to {MAX_SUMMARY_LENGTH:,} characters")
    with active.require().transaction(create=False) as tx:
        row = stored_runs.claim(tx, run_id)
        if row.status != RunStatus.PENDING_COMMIT:
            raise InvalidTransition(f"run {row.id} is {row.status}, not waiting for a commit")
        row = row._replace(
            status=RunStatus.COMPLETED.value,
            ended_ns=row.ended_ns or time.time_ns(),
        )
        stored_runs.overrule(tx, row)
        stored.add_commit(tx, row.id, row.agent, summary, automatic=False)
        (done,) = stored.commits(tx, [row.id])
    for kind in ("commit.attempted", "commit.done"):
        publish.occurred(None, kind, {"run_id": row.id, "agent": row.agent})
    publish.stored_run_changed(row)
    return done


def list_commits(*, agent: str | None = None) -> "list[Commit]":
    """Commits, newest first."""
    with active.require().reading() as tx:
        return stored.commits(tx, agent=agent)


def commit_automatically(run: LiveRun) -> None:
    publish.occurred(run.call, "commit.attempted", {})
    if run.store is not None:
        totals = run.totals
        summary = f"completed; model calls: {totals.model_calls}, tool calls: {totals.tool_calls}"
        run.store.later(lambda tx: stored.add_commit(tx, run.id, run.agent, summary, True))
    publish.occurred(run.call, "commit.auto", {})
    publish.occurred(run.call, "commit.done", {})
