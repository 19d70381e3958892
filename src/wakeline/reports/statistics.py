"""Statistics of agents and workflows, derived from the stored runs when they are asked for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from wakeline.reports import notebook as _notebook  # noqa: F401 - draws the results
from wakeline.reports.from_rows import trust_record
from wakeline.schema.changes import ROLLBACK_AGENT
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.record import moment
from wakeline.schema.stats import AgentStats, PhaseStats, Ranking, Spread, WorkflowStats
from wakeline.scoring.estimators import pass_k, wilson
from wakeline.scoring.trust import Belief, believe, trajectory
from wakeline.store import Tx, active, score_tables, stats_queries
from wakeline.store.engine import in_parts
from wakeline.store.spreads import Summary
from wakeline.store.stats_queries import Spending, Tally


def agent_stats(agent: str) -> AgentStats:
    """How an agent has done: its success, cost, durations, scores and trust.

    A name with no runs gets zeros.
    """
    with snapshot() as tx:
        [stats] = read_agents(tx, [_tally(tx, checked_name("agent", agent))])
    return stats


def workflow_stats(workflow: str) -> WorkflowStats:
    """How a workflow and each of its phases have done. A name with no runs gets zeros."""
    with snapshot() as tx:
        [fields] = _run_stats(tx, [_tally(tx, checked_name("workflow", workflow))])
        phases = {
            name: PhaseStats(runs=seconds.size, failures=failures, durations=_spread(seconds))
            for name, failures, seconds in stats_queries.phases(tx, workflow)
        }
    return WorkflowStats(workflow=workflow, phases=phases, **fields)


def top_agents(by: Ranking | str = "completed_runs", limit: int = 10) -> list[AgentStats]:
    """The statistics of the best agents, the best first. Workflows are left out.

    Args:
        by: "completed_runs", "success_rate" or "trust_score". A success rate ranks by the low
            end of its interval, so one lucky run does not outrank 99 of 100.
        limit: The most agents to return.
    """
    try:
        ranking = Ranking(by)
    except ValueError:
        raise ConfigurationError(f"cannot rank by {by!r}: use {', '.join(Ranking)}") from None
    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise ConfigurationError(f"limit must be a whole number, 1 or more, not {limit!r}")
    with snapshot() as tx:
        agents = [tally for tally in stats_queries.tallies(tx) if not tally.is_workflow]
        return read_agents(tx, ranked(tx, agents, ranking)[:limit])


def snapshot() -> AbstractContextManager[Tx]:
    """A read in which the runs of dead processes already count as failures."""
    store = active.require()
    store.record_crashes()
    return store.reading()


def checked_name(what: str, name: object) -> str:
    if not isinstance(name, str):
        raise ConfigurationError(f"{what} must be a name, not {type(name).__name__}")
    return name


def ranked(tx: Tx, tallies: Iterable[Tally], by: Ranking) -> list[Tally]:
    def merit(tally: Tally) -> float:
        if by is Ranking.TRUST_SCORE:
            return believe(score_tables.latest(tx, score_tables.of_agent(tally.agent))).score
        if by is Ranking.SUCCESS_RATE:
            return wilson(tally.passed, tally.judged)[0]
        return tally.completed

    agents = (tally for tally in tallies if tally.agent != ROLLBACK_AGENT)
    return sorted(agents, key=lambda t: (-merit(t), t.judged - t.passed, t.agent))


def read_agents(tx: Tx, tallies: Sequence[Tally]) -> list[AgentStats]:
    found = []
    for some in in_parts(tallies):
        failures = stats_queries.tool_failures(tx, [tally.agent for tally in some])
        found += [
            AgentStats(
                agent=tally.agent,
                failures_by_tool=failures.get(tally.agent, {}),
                pass_k=pass_k(tally.cases),
                **_trust(tx, tally.agent),
                **fields,
            )
            for tally, fields in zip(some, _run_stats(tx, some), strict=True)
        ]
    return found


def _tally(tx: Tx, agent: str) -> Tally:
    return next(iter(stats_queries.tallies(tx, agent)), Tally(agent))


def _trust(tx: Tx, agent: str) -> dict[str, Any]:
    recent = score_tables.latest(tx, score_tables.of_agent(agent))
    version = recent[-1].version if recent else None
    confirmed = believe(score_tables.latest(tx, score_tables.confirmed_of(agent, version)))
    beliefs = [Belief(), *trajectory(recent)]
    points = [
        {"run_id": run.id, "at": moment(run.ended_ns), "score": b.score, "expected": b.expected}
        for run, b in zip(recent, beliefs[1:], strict=True)
    ]
    return {"trust": trust_record(beliefs[-1], confirmed), "trust_trajectory": points}


def _run_stats(tx: Tx, tallies: Sequence[Tally]) -> Iterator[dict[str, Any]]:
    """The fields of `RunStats`, for each tally."""
    agents = [tally.agent for tally in tallies]
    spending, scores = stats_queries.spending(tx, agents), stats_queries.score_spreads(tx, agents)
    for tally in tallies:
        if not tally.runs:
            yield {}
            continue
        known_cost, is_partial, costs, seconds = spending.get(tally.agent, Spending())
        cost = known_cost or (None if is_partial else 0.0)
        yield {
            "runs": tally.runs,
            "completed_runs": tally.completed,
            "passed_runs": tally.passed,
            "failed_runs": tally.judged - tally.passed,
            "success_rate": tally.passed / tally.judged if tally.judged else 0.0,
            "success_interval": wilson(tally.passed, tally.judged),
            "cost": cost,
            "cost_is_partial": is_partial,
            "cost_per_success": cost / tally.passed if tally.passed and cost is not None else None,
            "costs": _spread(costs) if costs else None,
            "durations": _spread(seconds),
            "scores": {name: _spread(each) for name, each in scores.get(tally.agent, {}).items()},
        }


def _spread(summary: Summary | None) -> Spread:
    if summary is None:
        return Spread()
    p50, p90, p95, p99, most = summary.percentiles
    return Spread(
        count=summary.size, mean=summary.mean, p50=p50, p90=p90, p95=p95, p99=p99, max=most
    )
