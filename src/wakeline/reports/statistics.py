"""Statistics of agents and workflows, derived from the stored runs when they are asked for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from math import fsum
from typing import Any

from wakeline.reports import notebook as _notebook  # noqa: F401 - draws the results
from wakeline.reports.from_rows import trust_record
from wakeline.schema.enums import FINISHED, ExecutionStatus, RunStatus
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.record import moment
from wakeline.schema.stats import AgentStats, PhaseStats, Ranking, Spread, TrustPoint, WorkflowStats
from wakeline.scoring.estimators import pass_k, percentile, wilson
from wakeline.scoring.trust import believe, trajectory
from wakeline.store import Tx, active, named_scores, score_tables, stats_queries
from wakeline.store.stats_queries import RunFigures, Tally


def agent_stats(agent: str) -> AgentStats:
    """How an agent has done. A name with no runs gets zeros."""
    with snapshot() as tx:
        return read_agent(tx, checked_name("agent", agent))


def workflow_stats(workflow: str) -> WorkflowStats:
    """How a workflow and each of its phases have done. A name with no runs gets zeros."""
    by_name = defaultdict(list)
    with snapshot() as tx:
        runs = stats_queries.figures(tx, checked_name("workflow", workflow))
        summary = _summary(tx, workflow, runs)
        for name, status, seconds in stats_queries.phases(tx, workflow):
            by_name[name].append((status, seconds))
    phases = {
        name: PhaseStats(
            runs=len(times),
            failures=sum(status == ExecutionStatus.FAILED for status, _ in times),
            durations=_spread(seconds for _, seconds in times),
        )
        for name, times in by_name.items()
    }
    return WorkflowStats(workflow=workflow, phases=phases, **summary)


def top_agents(by: Ranking | str = "completed_runs", limit: int = 10) -> list[AgentStats]:
    """The best agents first. A success rate ranks by the low end of its interval."""
    try:
        ranking = Ranking(by)
    except ValueError:
        raise ConfigurationError(f"cannot rank by {by!r}: use {', '.join(Ranking)}") from None
    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise ConfigurationError(f"limit must be a whole number, 1 or more, not {limit!r}")
    with snapshot() as tx:
        agents = [tally for tally in stats_queries.tallies(tx) if not tally.is_workflow]
        return [read_agent(tx, tally.agent) for tally in ranked(tx, agents, ranking)[:limit]]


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

    return sorted(tallies, key=lambda t: (-merit(t), t.judged - t.passed, t.agent))


def read_agent(tx: Tx, agent: str) -> AgentStats:
    runs = stats_queries.figures(tx, agent)
    recent = score_tables.latest(tx, score_tables.of_agent(agent))
    version = recent[-1].version if recent else None
    confirmed = believe(score_tables.latest(tx, score_tables.confirmed_of(agent, version)))
    by_case = defaultdict(list)
    for run in runs:
        if run.case is not None and run.passed is not None:
            by_case[run.case].append(run.passed)
    return AgentStats(
        agent=agent,
        failures_by_tool=stats_queries.tool_failures(tx, agent),
        trust=trust_record(believe(recent), confirmed),
        trust_trajectory=tuple(
            TrustPoint(run_id=run.id, at=moment(run.ended_ns), score=b.score, expected=b.expected)
            for run, b in zip(recent, trajectory(recent), strict=True)
        ),
        pass_k=pass_k((sum(results), len(results)) for results in by_case.values()),
        **_summary(tx, agent, runs),
    )


def _summary(tx: Tx, agent: str, runs: Sequence[RunFigures]) -> dict[str, Any]:
    """The fields of `RunStats`."""
    if not runs:
        return {}
    recursions, scores = stats_queries.recursions(tx, agent), defaultdict(list)
    for row in named_scores.of_agent(tx, agent):
        scores[row.name].append(row.value)
    results = [run.passed for run in runs if run.passed is not None]
    passed = sum(results)
    finished = [run for run in runs if run.status in FINISHED]
    known = [run.cost for run in runs if run.cost is not None and run.id not in recursions]
    whole = [run.cost for run in finished if run.cost is not None and not run.unpriced_calls]
    is_partial = any(run.unpriced_calls for run in runs)
    cost = fsum(known) if any(known) or not is_partial else None
    return {
        "runs": len(runs),
        "completed_runs": sum(run.status == RunStatus.COMPLETED for run in runs),
        "passed_runs": passed,
        "failed_runs": len(results) - passed,
        "success_rate": passed / len(results) if results else 0.0,
        "success_interval": wilson(passed, len(results)),
        "cost": cost,
        "cost_is_partial": is_partial,
        "cost_per_success": cost / passed if passed and cost is not None else None,
        "costs": _spread(whole) if whole else None,
        "durations": _spread(run.seconds for run in finished),
        "scores": {name: _spread(values) for name, values in scores.items()},
    }


def _spread(values: Iterable[float]) -> Spread:
    if not (ordered := sorted(values)):
        return Spread()
    percentiles = {f"p{rank}": percentile(ordered, rank / 100) for rank in (50, 90, 95, 99)}
    count = len(ordered)
    return Spread(count=count, mean=fsum(ordered) / count, max=ordered[-1], **percentiles)
