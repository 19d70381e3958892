"""One HTML page about a store. It holds no script, and asks the network for nothing."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil, floor, log10
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from wakeline.reports import stats_text
from wakeline.reports.from_rows import run_record
from wakeline.reports.statistics import ranked, read_agent, snapshot
from wakeline.schema import attributes as names
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.formats import UNKNOWN, format_cost, format_duration, printable
from wakeline.schema.levels import HIGH_RISK
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import RunRecord
from wakeline.schema.stats import Ranking
from wakeline.store import Tx, remote_runs, run_table, score_tables, stats_queries
from wakeline.store.spans import SpanRow

MAX_AGENTS = 50
MAX_BARS = 200


class Axis(NamedTuple):
    """A scale from zero to a round number."""

    ticks: tuple[float, ...]

    @classmethod
    def up_to(cls, largest: float) -> "Axis":
        if largest <= 0:
            return cls((0.0, 1.0))
        power = 10.0 ** floor(log10(largest / 4))
        step = next(each * power for each in (1, 2, 5, 10) if each * power * 4 >= largest)
        return cls(tuple(step * index for index in range(ceil(largest / step) + 1)))

    def at(self, value: float) -> float:
        return round(100 * value / self.ticks[-1], 2)


def line(shares: Sequence[float]) -> str:
    """The points of an SVG polyline through evenly spaced values from 0 to 1."""
    if len(shares) == 1:
        shares = [shares[0]] * 2
    return " ".join(
        f"{100 * index / (len(shares) - 1):.2f},{100 * (1 - share):.1f}"
        for index, share in enumerate(shares)
    )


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
        tallies = ranked(tx, stats_queries.tallies(tx), Ranking.SUCCESS_RATE)
        agents = [read_agent(tx, tally.agent) for tally in tallies[:MAX_AGENTS]]
        overview = stats_queries.overview(tx, HIGH_RISK)
        timelines = [_timeline(tx, row) for row in stats_queries.riskiest(tx, riskiest)]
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
        Axis=Axis,
        unit=Axis((0.0, 1.0)),
        line=line,
        wording=stats_text,
        money=format_cost,
        duration=format_duration,
        when=lambda moment: f"{moment:%Y-%m-%d %H:%M}",
    )


def _visible(value: object) -> object:
    """Spell out control characters in users' text. Our own markup passes as it is."""
    return printable(value) if type(value) is str else value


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
