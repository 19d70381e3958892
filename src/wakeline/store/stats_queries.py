"""The queries behind statistics. The database adds up, so that only totals reach Python."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.schema.enums import FINISHED
from wakeline.schema.rows import RunRow
from wakeline.store import remote_runs, run_table, spans
from wakeline.store.engine import Row, Tx, marks
from wakeline.store.spreads import Summary, summarise

_OUTCOMES = "LEFT JOIN outcomes ON outcomes.run_id = runs.id"
_PASSED = "COALESCE(passed, CASE status WHEN 'completed' THEN 1 WHEN 'failed' THEN 0 END)"
_FINISHED = ", ".join(f"'{status}'" for status in sorted(FINISHED))
_PHASES = "runs JOIN spans ON spans.run_id = runs.id WHERE agent = ? AND spans.kind = 'phase'"


class RunFigures(NamedTuple):
    id: str
    case: str | None
    version: str | None
    status: str
    passed: int | None  # by its outcome, else by its status; None if neither says
    cost: float | None
    unpriced_calls: int
    tokens: int | None  # None unless every call's usage is known
    calls: int
    seconds: float
    has_outcome: bool


@dataclass
class Tally:
    agent: str
    is_workflow: bool = True
    runs: int = 0
    completed: int = 0
    passed: int = 0
    judged: int = 0
    known_cost: float = 0.0
    is_partial: bool = False
    cases: Counter[tuple[int, int]] = field(default_factory=Counter)  # by (passed, judged)


class Overview(NamedTuple):
    cost: float | None
    unpriced_calls: int
    risky_runs: int


def figures(tx: Tx, agent: str, since_ns: int = 0) -> list[RunFigures]:
    sql = f"""SELECT id, runs.case_name, runs.version, status, {_PASSED}, cost, unpriced_calls,
        CASE WHEN unmetered_calls = 0 THEN input_tokens + output_tokens END,
        model_calls + tool_calls, runs.seconds, passed IS NOT NULL FROM runs {_OUTCOMES}
        WHERE runs.agent = ? AND started_ns >= ? ORDER BY started_ns"""
    whole = {row.id: row for row in remote_runs.parents_of_agent(tx, agent)}
    found = map(RunFigures._make, tx.query(sql, [agent, since_ns]))
    return [_with_totals(run, whole[run.id]) if run.id in whole else run for run in found]


def _with_totals(run: RunFigures, row: RunRow) -> RunFigures:
    return run._replace(
        cost=row.cost,
        unpriced_calls=row.unpriced_calls,
        tokens=None if row.unmetered_calls else (row.input_tokens or 0) + (row.output_tokens or 0),
        calls=row.model_calls + row.tool_calls,
    )


def tallies(tx: Tx, agent: str | None = None) -> list[Tally]:
    """Of one agent or workflow, or of each, in one pass over the runs."""
    wanted, params = ("1 = 1", []) if agent is None else ("runs.agent = ?", [agent])
    runs = remote_runs.with_whole_costs(tx, "id, agent, kind, case_name, status")
    # A run inside another of its own agent adds no cost, as the outer one's includes it.
    # `climb` goes up from each run, and names the run itself when it meets such an ancestor.
    step = "CASE up.agent WHEN {0}.agent THEN {0}.id ELSE NULLIF(up.parent_id, {0}.id) END".format
    sql = f"""WITH RECURSIVE climb (id, agent, reached) AS (
        SELECT runs.id, runs.agent, {step("runs")} FROM runs JOIN runs up ON up.id = runs.parent_id
        WHERE runs.parent_id IS NOT NULL AND {wanted}
        UNION SELECT id, agent, (SELECT {step("climb")} FROM runs up WHERE up.id = reached)
        FROM climb WHERE reached <> id
    ), cases AS (
        SELECT {tx.unindexed}runs.agent AS agent, case_name IS NOT NULL AS is_case,
            COUNT(CASE kind WHEN 'workflow' THEN 1 END) AS workflows, COUNT(*) AS total,
            COUNT(CASE status WHEN 'completed' THEN 1 END) AS completed,
            SUM({_PASSED}) AS passed, COUNT({_PASSED}) AS judged, MAX(is_partial) AS is_partial,
            SUM(CASE WHEN recursions.id IS NULL THEN cost END) AS cost
        FROM ({runs}) runs {_OUTCOMES}
        LEFT JOIN (SELECT DISTINCT id FROM climb WHERE reached = id) recursions
            ON recursions.id = runs.id
        WHERE {wanted} GROUP BY {tx.unindexed}runs.agent, case_name
    ) SELECT agent, SUM(workflows), SUM(total), SUM(completed), SUM(cost), MAX(is_partial),
        is_case, passed, judged, COUNT(*) FROM cases GROUP BY agent, is_case, passed, judged"""
    found: dict[str, Tally] = {}
    for name, workflows, total, completed, cost, is_partial, *alike in tx.query(sql, params * 2):
        is_case, passed, judged, cases = (count or 0 for count in alike)
        tally = found.get(name) or found.setdefault(name, Tally(name))
        tally.is_workflow &= workflows == total
        tally.runs += int(total)
        tally.completed += int(completed)
        tally.passed += int(passed) * cases
        tally.judged += judged * cases
        tally.known_cost += cost or 0
        tally.is_partial |= bool(is_partial)
        if is_case:
            tally.cases[int(passed), judged] += cases
    return list(found.values())


def run_spreads(tx: Tx, agents: Sequence[str]) -> dict[Row, Summary]:
    """Of finished runs, by agent and then "seconds" or "whole_cost"."""
    source = f"""SELECT {tx.unindexed}runs.agent AS agent, seconds,
        CASE is_partial WHEN 0 THEN cost END AS whole_cost
        FROM ({remote_runs.with_whole_costs(tx, "agent, status, seconds")}) runs
        WHERE {_among(tx, agents)} AND {tx.unindexed}status IN ({_FINISHED})"""
    return summarise(tx, source, agents, by=["agent"], of=["seconds", "whole_cost"])


def score_spreads(tx: Tx, agents: Sequence[str]) -> dict[str, dict[str, Summary]]:
    """By agent, then by the score's name."""
    source = f"""SELECT agent, folded, name, value AS score
        FROM scores JOIN runs ON runs.id = run_id WHERE {_among(tx, agents)}"""
    summaries = summarise(tx, source, agents, by=["agent", "folded", "name"], of=["score"])
    found: dict[str, dict[str, Summary]] = defaultdict(dict)
    for (agent, _, name, _), summary in sorted(summaries.items()):
        found[agent][name] = summary
    return found


def _among(tx: Tx, agents: Sequence[str]) -> str:
    return f"{tx.unindexed if len(agents) > 1 else ''}runs.agent IN ({marks(len(agents))})"


def versions(tx: Tx, agent: str) -> list[tuple[str, int, int, int, int]]:
    """Each with its runs, those that passed, those judged and its first start. The newest first."""
    sql = f"""SELECT runs.version, COUNT(*), SUM({_PASSED}), COUNT({_PASSED}), MIN(started_ns)
        FROM runs {_OUTCOMES} WHERE runs.agent = ? AND runs.version IS NOT NULL
        GROUP BY runs.version ORDER BY MIN(started_ns) DESC"""
    return [
        (version, runs, int(passed or 0), judged, first_ns)
        for version, runs, passed, judged, first_ns in tx.query(sql, [agent])
    ]


def is_workflow(tx: Tx, name: str) -> bool:
    sql = "SELECT kind FROM runs WHERE agent = ? ORDER BY started_ns DESC LIMIT 1"
    return tx.one(sql, [name]) == ("workflow",)


def tool_failures(tx: Tx, agents: Sequence[str]) -> dict[str, dict[str, int]]:
    """By agent, then by tool, with the most failures first."""
    sql = f"""SELECT agent, name, COUNT(*) FROM spans JOIN runs ON runs.id = spans.run_id
        WHERE {_among(tx, agents)} AND spans.kind = 'tool' AND spans.status = 'failed'
        GROUP BY agent, name ORDER BY COUNT(*) DESC, name"""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for agent, tool, count in tx.query(sql, agents):
        found[agent][tool] = count
    return found


def phases(tx: Tx, workflow: str) -> list[tuple[str, int, Summary]]:
    """Each phase's name, failures and seconds, in the order in which they first ran."""
    source = f"""SELECT name, CAST(spans.ended_ns - spans.started_ns AS DOUBLE PRECISION) / 1e9
        AS seconds FROM {_PHASES}"""
    seconds = summarise(tx, source, [workflow], by=["name"], of=["seconds"])
    sql = f"""SELECT name, COUNT(CASE spans.status WHEN 'failed' THEN 1 END) FROM {_PHASES}
        GROUP BY name ORDER BY MIN(spans.started_ns)"""
    return [(name, failed, seconds[name, "seconds"]) for name, failed in tx.query(sql, [workflow])]


def overview(tx: Tx, high_risk: float) -> Overview:
    """Costs are those of each process's outermost runs, so that none counts twice."""
    sql = """SELECT SUM(CASE WHEN root_id = id THEN cost END),
        SUM(CASE WHEN root_id = id THEN unpriced_calls END), COUNT(CASE WHEN risk >= ? THEN 1 END)
        FROM runs"""
    [(cost, unpriced_calls, risky_runs)] = tx.query(sql, [high_risk])
    return Overview(cost, int(unpriced_calls or 0), risky_runs)


def riskiest(tx: Tx, limit: int) -> list[RunRow]:
    return run_table.where(
        tx, "risk IS NOT NULL ORDER BY risk DESC, started_ns DESC LIMIT ?", [limit]
    )


def first_spans(tx: Tx, run_ids: list[str], limit: int) -> list[spans.SpanRow]:
    """Runs and executions, in the order in which they started."""
    condition = f"run_id IN ({marks(len(run_ids))}) AND kind IS NOT NULL"
    return spans.where(tx, f"{condition} ORDER BY started_ns, seq DESC LIMIT ?", [*run_ids, limit])
