"""What a page shows of one run. Unlike `inspect`, it reads only one page of the steps."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from wakeline.reports import captions
from wakeline.reports.failures import origin_of
from wakeline.reports.from_rows import run_record, span_record
from wakeline.reports.trace_pages import LAST, Wanted, read_page
from wakeline.reports.waterfall import Waterfall
from wakeline.schema.enums import FINISHED, RunStatus
from wakeline.schema.oversight import ApprovalRequest, Escalation
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import RunRecord, SpanRecord
from wakeline.store import (
    active,
    approvals,
    named_scores,
    oversight_tables,
    remote_runs,
    run_table,
    score_tables,
    span_pages,
    spans,
)
from wakeline.store.span_pages import Selection


class BudgetUse(NamedTuple):
    limit: str
    used: str
    allowed: str
    share: float
    is_estimate: bool


class RunOverview(NamedTuple):
    run: RunRecord
    waterfall: Waterfall
    is_followed: bool
    """Whether the page is to be the last, however many more come."""
    signal: str | None
    """`pause` or `abort`, if someone has asked for that."""
    is_paused: bool
    """Whether a pause holds it, or a run inside it."""
    pending: list[ApprovalRequest]
    escalations: list[Escalation]
    budget: list[BudgetUse]
    nested_budgets: list[tuple[str, list[BudgetUse]]]
    """The fullest few, among the runs on this page."""
    outcome_note: str | None
    scores: list[named_scores.ScoreRow]
    descendants: int
    origin: SpanRecord | None
    """Where the exception that failed it began."""

    @property
    def error_message(self) -> str:
        if self.run.reason in ("budget_exceeded", "limit_exceeded"):
            spent = [each.reason for each in self.escalations if each.source in ("budget", "limit")]
            return spent[-1] if spent else ""
        return captions.error_message(self.origin) if self.origin else ""

    @property
    def can_pause(self) -> bool:
        return not self.signal and self.run.status not in (*FINISHED, RunStatus.PENDING_COMMIT)

    @property
    def can_resume(self) -> bool:
        return self.is_paused and self.run.status not in _OVER

    @property
    def can_abort(self) -> bool:
        return self.signal != "abort" and self.run.status not in _OVER


_OVER = (RunStatus.COMPLETED, RunStatus.ABORTED)


def read_run(ref: str, wanted: Wanted) -> RunOverview:
    """A run that is going shows its latest steps, unless others are wanted."""
    with active.require().reading() as tx:
        own = run_table.resolve(tx, ref)
        [whole] = remote_runs.included(tx, [own])
        family = span_pages.family(tx, own.id)
        if own.status == RunStatus.RUNNING and not (wanted.page or wanted.step):
            wanted = wanted._replace(page=LAST)
        page = read_page(tx, Selection.of_family(own.id, family), wanted, family)
        asked = approvals.asked_by(tx, list(family))
        signals = oversight_tables.signals(tx, family)
        passed, note = score_tables.outcome_of(tx, own.id) or (None, None)
        run = run_record(whole, passed)
        has_failed = own.status == RunStatus.FAILED
        origin = origin_of(own, spans.failed_in_runs(tx, list(family))) if has_failed else None
        return RunOverview(
            run=run,
            waterfall=Waterfall(page, asked, spans_only=bool(wanted.only)),
            is_followed=wanted.page == LAST,
            signal=signals.get(own.id, (None,))[0],
            is_paused=any(action == "pause" for action, _ in signals.values()),
            pending=[row.record() for row in asked if row.is_pending],
            escalations=oversight_tables.escalations(tx, list(family)),
            budget=list(_budget_use(run, whole if run.budget and run.budget.shared else own)),
            nested_budgets=_fullest([row for row in page.runs if row.id != own.id]),
            outcome_note=note,
            scores=named_scores.of_run(tx, own.id),
            descendants=len(family) - 1,
            origin=span_record(origin, 0) if origin else None,
        )


def read_trace(trace_id: str, wanted: Wanted) -> Waterfall:
    with active.require().reading() as tx:
        page = read_page(tx, Selection.of_trace(trace_id), wanted)
    return Waterfall(page, spans_only=bool(wanted.only))


def _fullest(rows: list[RunRow]) -> list[tuple[str, list[BudgetUse]]]:
    found = [(row.agent, uses) for row in rows if (uses := [*_budget_use(run_record(row), row)])]
    return sorted(found, key=lambda each: -max(use.share for use in each[1]))[:3]


def _budget_use(run: RunRecord, row: RunRow) -> Iterator[BudgetUse]:
    """As the gate counts it: with its estimates for calls of unknown size."""
    assumed = dict(zip(("cost", "tokens"), json.loads(row.state).get("assumed", ()), strict=False))
    spent = {
        "cost": row.cost or 0,
        "tokens": (row.input_tokens or 0) + (row.output_tokens or 0),
        "seconds": run.seconds,
        "model_calls": row.model_calls,
        "tool_calls": row.tool_calls,
        "risk": run.risk.score,
    }
    unknown = {"cost": row.unpriced_calls, "tokens": row.unmetered_calls}
    for limit, known in spent.items():
        if (allowed := getattr(run.budget, limit, None)) is not None:
            used = known + assumed.get(limit, 0)
            figures = (captions.budget_figure(limit, each) for each in (used, allowed))
            share = used / allowed if allowed else 1
            yield BudgetUse(limit, next(figures), next(figures), share, bool(unknown.get(limit)))
