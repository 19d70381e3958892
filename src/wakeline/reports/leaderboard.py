"""All agents at a glance, and one agent's versions."""

from datetime import datetime
from typing import NamedTuple

from wakeline.reports.statistics import ranked, read_agents, snapshot
from wakeline.schema.levels import HIGH_RISK
from wakeline.schema.record import moment
from wakeline.schema.stats import AgentStats, Ranking
from wakeline.scoring.estimators import wilson
from wakeline.store import stats_queries

MAX_AGENTS = 50
MAX_VERSIONS = 100


class Leaderboard(NamedTuple):
    """The totals are of all agents, of which `agents` are the first."""

    agents: list[AgentStats]
    agent_count: int
    workflows: set[str]
    runs: int
    success_rate: float | None
    cost: float | None
    cost_is_partial: bool
    risky_runs: int


class Version(NamedTuple):
    name: str
    runs: int
    passed_runs: int
    failed_runs: int
    success_rate: float
    success_interval: tuple[float, float]
    first_run_at: datetime


def leaderboard() -> Leaderboard:
    with snapshot() as tx:
        tallies = ranked(tx, stats_queries.tallies(tx), Ranking.SUCCESS_RATE)
        agents = read_agents(tx, tallies[:MAX_AGENTS])
        overview = stats_queries.overview(tx, HIGH_RISK)
    judged = sum(tally.judged for tally in tallies)
    return Leaderboard(
        agents=agents,
        agent_count=len(tallies),
        workflows={tally.agent for tally in tallies if tally.is_workflow},
        runs=sum(tally.runs for tally in tallies),
        success_rate=sum(tally.passed for tally in tallies) / judged if judged else None,
        cost=overview.cost or (None if overview.unpriced_calls else 0.0),
        cost_is_partial=overview.unpriced_calls > 0,
        risky_runs=overview.risky_runs,
    )


def versions_of(agent: str) -> list[Version]:
    """The newest first, by their first runs."""
    with snapshot() as tx:
        found = stats_queries.versions(tx, agent)[:MAX_VERSIONS]
    return [
        Version(
            *(name, runs, passed, judged - passed, passed / judged if judged else 0.0),
            success_interval=wilson(passed, judged),
            first_run_at=moment(first_ns),
        )
        for name, runs, passed, judged, first_ns in found
    ]
