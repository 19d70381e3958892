"""A run's changes and the plan of their rollback, for a person who is to confirm it."""

from collections.abc import Sequence
from typing import NamedTuple

from wakeline.ledger import change_text, diffs
from wakeline.ledger.journal import Journal
from wakeline.ledger.rollback_plan import RollbackPlan
from wakeline.ledger.rollbacks import plan_rollback
from wakeline.ledger.run_changes import History, read_history
from wakeline.reports.from_rows import run_record
from wakeline.reports.search import list_runs
from wakeline.schema.changes import ROLLBACK_AGENT, Change
from wakeline.schema.errors import InvalidTransition
from wakeline.schema.runs import RunRecord
from wakeline.store import active, run_table, score_tables

MAX_LINES = 600  # of one change


class Shown(NamedTuple):
    change: Change
    name: str
    note: str
    lines: list[diffs.Line]  # the first
    added: int
    removed: int
    is_cut: bool


def run_with_history(ref: str, *, settle: bool = False) -> tuple[RunRecord, History]:
    """Only a run of this store, though the machine's journal knows those of others too."""
    with active.require().reading() as tx:
        row = run_table.resolve(tx, ref)
        passed = score_tables.outcomes_of(tx, [row.id]).get(row.id)
    return run_record(row, passed), read_history(row.id, settle=settle)


def with_diffs(changes: Sequence[Change]) -> list[Shown]:
    shown, backups = [], Journal().backups
    for change in changes:
        lines = list(diffs.numbered(change, backups))
        added, removed = (sum(line.kind == kind for line in lines) for kind in ("added", "removed"))
        told = change_text.name_of(change), change_text.describe(change)
        shown.append(
            Shown(change, *told, lines[:MAX_LINES], added, removed, len(lines) > MAX_LINES)
        )
    return shown


def rollbacks_of(run_id: str) -> list[tuple[RunRecord, bool]]:
    """The newest first, each with whether it has been undone in its turn."""
    found = list_runs(agent=ROLLBACK_AGENT, labels={"undoes": run_id}, limit=10)
    return [(each, not all(undone for _, undone in rollbacks_of(each.id))) for each in found]


def plan_as_previewed(history: History, fingerprint: str, *, force: bool) -> RollbackPlan:
    """Raises `InvalidTransition` if the plan is no longer the one that the person saw."""
    plan = plan_rollback(history, force=force)
    if plan.fingerprint() != fingerprint:
        raise InvalidTransition(
            "the files have changed since the preview, so nothing was restored. "
            "Look at the new plan"
        )
    return plan
