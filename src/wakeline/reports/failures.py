"""Group failed runs by what made them fail."""

from collections.abc import Iterator, Mapping
from typing import Any

from wakeline.reports.search import checked_filter
from wakeline.reports.statistics import snapshot
from wakeline.schema import attributes as names
from wakeline.schema.accounts import Failure
from wakeline.schema.record import moment
from wakeline.schema.rows import RunRow
from wakeline.schema.times import Moment
from wakeline.store import Tx, run_search, run_table, score_tables, spans
from wakeline.store.run_search import Filter

MAX_RUN_IDS = 1000
PAGE = 500


def failures(
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    agent: str | None = None,
    user_id: object = None,
    conversation_id: object = None,
    case: object = None,
    version: object = None,
    labels: Mapping[str, object] | None = None,
) -> list[Failure]:
    """Why runs failed, the commonest cause first.

    A cause is an exception with the call that raised it, a spent budget or limit, a crash or a
    failed outcome. A run that took its parent down with it counts once, as the parent, unless
    `agent` names it. `since`, `until`, `labels` and the other filters are those of `list_runs`.
    """
    wanted = checked_filter(**locals())
    found: dict[str, dict[str, Any]] = {}
    with snapshot() as tx:
        for run, cause in _causes(tx, wanted):
            group = found.setdefault(cause, {"cause": cause, "count": 0, "runs": []})
            group["count"] += 1
            if len(group["runs"]) < 2 * MAX_RUN_IDS:
                group["runs"].append((run.started_ns, run.id))
    rows = [_failure(**group) for group in found.values()]
    return sorted(rows, key=lambda row: (-row.count, row.cause))


def _failure(cause: str, count: int, runs: list[tuple[int, str]]) -> Failure:
    newest = sorted(runs, reverse=True)[:MAX_RUN_IDS]
    run_ids = [run_id for _, run_id in newest]
    return Failure(cause=cause, count=count, run_ids=run_ids, latest_at=moment(newest[0][0]))


def _causes(tx: Tx, wanted: Filter) -> Iterator[tuple[RunRow, str]]:
    for run, passed in _all(tx, wanted._replace(status="failed")):
        # An outcome outranks the status.
        if run.status == "failed" and not passed:
            parent = (
                run_table.get(tx, run.parent_id) if run.parent_id and not wanted.agent else None
            )
            if not (parent and (parent.status, parent.reason) == (run.status, run.reason)):
                yield run, _cause(tx, run)
    for run, _ in _all(tx, wanted._replace(outcome="fail")):
        if run.status != "failed":
            yield run, "failed outcome"


def _all(tx: Tx, wanted: Filter) -> Iterator[tuple[RunRow, bool | None]]:
    last = None
    while rows := run_search.page(tx, wanted, PAGE, last):
        outcomes = score_tables.outcomes_of(tx, [row.id for row in rows])
        yield from ((row, outcomes.get(row.id)) for row in rows)
        last = rows[-1]


def _cause(tx: Tx, run: RunRow) -> str:
    if run.reason == run_table.CRASHED:
        return "crashed: its process died"
    family = [run.id, *(each.id for each in run_table.descendants(tx, run.id))]
    failed = spans.failed_in_runs(tx, family)
    if run.reason in ("budget_exceeded", "limit_exceeded"):
        spent = [_spent(event) for span in failed for event in span.events]
        return next(filter(None, reversed(spent)), run.reason.replace("_exceeded", " spent"))
    origin = origin_of(run, failed)
    kind, name = (origin.kind, origin.name) if origin and origin.kind else (run.kind, run.agent)
    what = "approval denied" if run.reason == "approval_denied" else run.reason or "an error"
    return f"{what} in {kind} {name}"


def origin_of(run: RunRow, failed: list[spans.SpanRow]) -> spans.SpanRow | None:
    """Of the failed spans of a run and its descendants, the one that its exception began in."""
    # The exception left each span on its way out, so it began in the innermost of them.
    alike = [span for span in failed if span.attributes.get(names.ERROR_TYPE) == run.reason]
    by_id, latest_child = {}, {}
    for span in sorted(alike, key=lambda span: span.ended_ns):
        by_id[span.span_id] = latest_child[span.parent_id] = span
    origin = by_id.get(run.span_id or "")
    while origin and (inner := latest_child.pop(origin.span_id, None)):
        origin = inner
    return origin


def _spent(event: spans.SpanEvent) -> str | None:
    if event.name != f"{names.EVENT_PREFIX}budget.exceeded":
        return None
    get = event.attributes.get
    if name := get(f"{names.EVENT_PREFIX}name"):
        return f"limit spent: {name}"
    return f"budget spent: {get(f'{names.EVENT_PREFIX}limit')}"
