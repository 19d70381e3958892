"""One HTML page about a store. It holds no script, and asks the network for nothing."""

from datetime import UTC, datetime
from typing import NamedTuple

from wakeline.reports import templating
from wakeline.reports.failures import failures
from wakeline.reports.from_rows import run_record
from wakeline.reports.leaderboard import leaderboard
from wakeline.reports.statistics import snapshot
from wakeline.schema import attributes as names
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import RunRecord
from wakeline.store import Tx, remote_runs, run_table, score_tables, stats_queries
from wakeline.store.spans import SpanRow

MAX_BARS = 200


class Bar(NamedTuple):
    kind: str
    name: str
    start: float
    end: float
    trouble: str | None


class Timeline(NamedTuple):
    run: RunRecord
    outcome: bool | None
    bars: list[Bar]
    is_cut: bool


def render_report(riskiest: int) -> str:
    """The leaderboard and its charts, then this many of the riskiest runs."""
    with snapshot() as tx:
        timelines = [_timeline(tx, row) for row in stats_queries.riskiest(tx, riskiest)]
    page = templating.environment().get_template("report.html")
    return page.render(
        now=datetime.now(UTC),
        board=leaderboard(),
        failures=failures(),
        riskiest=timelines,
        style_sheets=[sheet.read_text("utf-8") for sheet in templating.STYLE_SHEETS],
    )


def _timeline(tx: Tx, row: RunRow) -> Timeline:
    family = [row, *run_table.descendants(tx, row.id)[:MAX_BARS]]
    found = stats_queries.first_spans(tx, [member.id for member in family], MAX_BARS + 1)
    origin = found[0].started_ns if found else 0
    bars = [
        Bar(
            kind=span.kind or "",
            name=span.name,
            start=(span.started_ns - origin) / 1e9,
            end=(span.ended_ns - origin) / 1e9,
            trouble=_trouble(span),
        )
        for span in found[:MAX_BARS]
    ]
    outcome = score_tables.outcome_of(tx, row.id)
    [row] = remote_runs.included(tx, [row])
    return Timeline(run_record(row), outcome[0] if outcome else None, bars, len(found) > MAX_BARS)


def _trouble(span: SpanRow) -> str | None:
    if span.attributes.get(names.GUARDRAIL_TRIGGERED):
        return "triggered"
    return None if span.status == ExecutionStatus.COMPLETED else span.status
