"""The queries behind statistics. Each is linear in the runs that it covers."""

from typing import NamedTuple

from wakeline.schema.rows import RunRow
from wakeline.store import remote_runs, run_table, spans
from wakeline.store.engine import Tx, marks

_JUDGED = "runs LEFT JOIN outcomes ON outcomes.run_id = runs.id"
_PASSED = "COALESCE(passed, CASE status WHEN 'completed' THEN 1 WHEN 'failed' THEN 0 END)"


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


class Tally(NamedTuple):
    agent: str
    is_workflow: bool
    runs: int
    completed: int
    passed: int
    judged: int


class Overview(NamedTuple):
    cost: float | None
    unpriced_calls: int
    risky_runs: int


def figures(tx: Tx, agent: str, since_ns: int = 0) -> list[RunFigures]:
    sql = f"""SELECT id, runs.case_name, runs.version, status, {_PASSED}, cost, unpriced_calls,
        CASE WHEN unmetered_calls = 0 THEN input_tokens + output_tokens END,
        model_calls + tool_calls, runs.seconds, passed IS NOT NULL FROM {_JUDGED}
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


def recursions(tx: Tx, agent: str) -> set[str]:
    """The agent's runs inside another of its own, whose totals already include theirs."""
    sql = """WITH RECURSIVE ancestry (id, ancestor) AS (
        SELECT id, parent_id FROM runs WHERE agent = ? AND parent_id IS NOT NULL
        UNION SELECT ancestry.id, parent_id FROM ancestry JOIN runs ON runs.id = ancestor
        WHERE parent_id <> ancestry.id
    ) SELECT id FROM ancestry WHERE (SELECT agent FROM runs WHERE runs.id = ancestor) = ?"""
    return {run_id for (run_id,) in tx.query(sql, [agent, agent])}


def tallies(tx: Tx) -> list[Tally]:
    sql = f"""SELECT runs.agent, MIN(kind), COUNT(*),
        SUM(CASE status WHEN 'completed' THEN 1 ELSE 0 END), SUM({_PASSED}), COUNT({_PASSED})
        FROM {_JUDGED} GROUP BY runs.agent"""
    return [
        Tally(agent, kind == "workflow", *(int(count or 0) for count in counts))
        for agent, kind, *counts in tx.query(sql)
    ]


def versions(tx: Tx, agent: str) -> list[tuple[str, int, int, int, int]]:
    """Each with its runs, those that passed, those judged and its first start. The newest first."""
    sql = f"""SELECT runs.version, COUNT(*), SUM({_PASSED}), COUNT({_PASSED}), MIN(started_ns)
        FROM {_JUDGED} WHERE runs.agent = ? AND runs.version IS NOT NULL
        GROUP BY runs.version ORDER BY MIN(started_ns) DESC"""
    return [
        (version, runs, int(passed or 0), judged, first_ns)
        for version, runs, passed, judged, first_ns in tx.query(sql, [agent])
    ]


def is_workflow(tx: Tx, name: str) -> bool:
    sql = "SELECT kind FROM runs WHERE agent = ? ORDER BY started_ns DESC LIMIT 1"
    return tx.one(sql, [name]) == ("workflow",)


def tool_failures(tx: Tx, agent: str) -> dict[str, int]:
    """The most failures first."""
    sql = """SELECT name, COUNT(*) FROM runs JOIN spans ON spans.run_id = runs.id
        WHERE agent = ? AND spans.kind = 'tool' AND spans.status = 'failed'
        GROUP BY name ORDER BY COUNT(*) DESC, name"""
    return dict(tx.query(sql, [agent]))


def phases(tx: Tx, workflow: str) -> list[tuple[str, str, float]]:
    """Each phase's name, status and seconds, in the order in which they ran."""
    sql = """SELECT name, spans.status, spans.ended_ns - spans.started_ns
        FROM runs JOIN spans ON spans.run_id = runs.id
        WHERE agent = ? AND spans.kind = 'phase' ORDER BY spans.started_ns"""
    return [(name, status, ns / 1e9) for name, status, ns in tx.query(sql, [workflow])]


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
