"""One HTML page about a store. It holds no script, and asks the network for nothing."""

from datetime import UTC, datetime
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from wakeline.reports import charts, wording
from wakeline.reports.records import run_record
from wakeline.reports.statistics import ranked, read_agent, snapshot
from wakeline.schema import attributes as names
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.formats import UNKNOWN, format_cost, format_duration, printable
from wakeline.schema.levels import HIGH_RISK
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import RunRecord
from wakeline.schema.stats import Ranking
from wakeline.store import Tx, runs, scores, stats
from wakeline.store.spans import SpanRow

MAX_AGENTS = 50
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
        tallies = ranked(tx, stats.tallies(tx), Ranking.SUCCESS_RATE)
        agents = [read_agent(tx, tally.agent) for tally in tallies[:MAX_AGENTS]]
        overview = stats.overview(tx, HIGH_RISK)
        timelines = [_timeline(tx, row) for row in stats.riskiest(tx, riskiest)]
    judged = sum(tally.judged for tally in tallies)
    cost = overview.cost or (None if overview.unpriced_calls else 0.0)
    totals = {
        "Runs": f"{sum(tally.runs for tally in tallies):,}",
        "Success": f"{sum(tally.passed for tally in tallies) / judged:.0%}" if judged else UNKNOWN,
        "Cost": format_cost(cost, overview.unpriced_calls > 0),
        "High-risk runs": f"{overview.risky_runs:,}",
    }
    pages = Environment(
        loader=PackageLoader("wakeline.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(
        now=datetime.now(UTC),
        totals=totals,
        agents=agents,
        agent_count=len(tallies),
        workflows={tally.agent for tally in tallies if tally.is_workflow},
        riskiest=timelines,
        Axis=charts.Axis,
        unit=charts.Axis((0.0, 1.0)),
        line=charts.line,
        wording=wording,
        money=format_cost,
        duration=format_duration,
        when=lambda moment: f"{moment:%Y-%m-%d %H:%M}",
    )


def _visible(value: object) -> object:
    """Spell out control characters in users' text. Our own markup passes as it is."""
    return printable(value) if type(value) is str else value


def _timeline(tx: Tx, row: RunRow) -> Timeline:
    family = [row, *runs.descendants(tx, row.id)[:MAX_BARS]]
    found = stats.first_spans(tx, [member.id for member in family], MAX_BARS + 1)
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
    outcome = scores.outcome_of(tx, row.id)
    return Timeline(run_record(row), outcome[0] if outcome else None, bars, len(found) > MAX_BARS)


def _trouble(span: SpanRow) -> str | None:
    if span.attributes.get(names.GUARDRAIL_TRIGGERED):
        return "triggered"
    return None if span.status == ExecutionStatus.COMPLETED else span.status
