"""The queries behind statistics. The database adds up, so that only totals reach Python."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.schema.enums import FINISHED
from wakeline.schema.rows import RunRow
from wakeline.store import remote_runs, run_table, spans
from wakeline.store.engine import Tx, marks
from wakeline.store.spreads import Summary, summarise

_OUTCOMES = "LEFT JOIN outcomes ON outcomes.run_id = runs.id"
_PASSED = "COALESCE(passed, CASE status WHEN 'completed' THEN 1 WHEN 'failed' THEN 0 END)"
_FINISHED = ", ".join(f"'{status}'" for status in sorted(FINISHED))
_PHASES = "runs JOIN spans ON spans.run_id = runs.id WHERE agent = ? AND spans.kind = 'phase'"
# Whether a run is inside another of its own agent. Most need only a look at their parent. For the
# rest, `climb` goes up from the grandparent, and names the run itself when it meets its agent.
_IS_RECURSION = """(
    SELECT CASE WHEN parent.agent = runs.agent THEN TRUE
    WHEN parent.parent_id <> runs.id THEN EXISTS (
        WITH RECURSIVE climb (reached) AS (
            SELECT parent.parent_id UNION SELECT (
                SELECT CASE up.agent WHEN runs.agent THEN runs.id
                    ELSE NULLIF(up.parent_id, runs.id) END
                FROM runs up WHERE up.id = reached
            ) FROM climb WHERE reached <> runs.id
        ) SELECT 1 FROM climb WHERE reached = runs.id
    ) END FROM runs parent WHERE parent.id = runs.parent_id
)"""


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
    cases: Counter[tuple[int, int]] = field(default_factory=Counter)  # by (passed, judged)


class Spending(NamedTuple):
    known_cost: float = 0.0
    is_partial: bool = False
    costs: Summary | None = None  # of finished runs whose whole cost is known
    seconds: Summary | None = None  # of finished runs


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
    sql = f"""WITH cases AS (
        SELECT {tx.unindexed}runs.agent AS agent, case_name IS NOT NULL AS is_case,
            COUNT(CASE kind WHEN 'workflow' THEN 1 END) AS workflows, COUNT(*) AS total,
            COUNT(CASE status WHEN 'completed' THEN 1 END) AS completed,
            COUNT(NULLIF({_PASSED}, 0)) AS passed, COUNT({_PASSED}) AS judged
        FROM runs {_OUTCOMES} WHERE {wanted} GROUP BY {tx.unindexed}runs.agent, case_name
    ) SELECT agent, SUM(workflows) = SUM(total), CAST(SUM(total) AS BIGINT),
        CAST(SUM(completed) AS BIGINT), is_case, passed, judged, COUNT(*)
        FROM cases GROUP BY agent, is_case, passed, judged"""
    _without_workers(tx)
    found: dict[str, Tally] = {}
    for name, is_workflow, total, completed, *alike in tx.query(sql, params):
        is_case, passed, judged, cases = alike
        tally = found.get(name) or found.setdefault(name, Tally(name))
        tally.is_workflow &= bool(is_workflow)
        tally.runs += total
        tally.completed += completed
        tally.passed += passed * cases
        tally.judged += judged * cases
        if is_case:
            tally.cases[passed, judged] += cases
    return list(found.values())


def _without_workers(tx: Tx) -> None:
    """For the rest of the transaction. Each parallel worker would build and sort every group."""
    if tx.has_percentiles:  # PostgreSQL
        tx.execute("SET LOCAL max_parallel_workers_per_gather = 0")


def spending(tx: Tx, agents: Sequence[str]) -> dict[str, Spending]:
    """Money and time, by agent. A recursion adds no cost, as the outer run's includes it."""
    runs = remote_runs.with_whole_costs(tx, "id, parent_id, agent, status, seconds")
    source = f"""SELECT {tx.unindexed}runs.agent AS agent, is_partial,
        CASE WHEN status IN ({_FINISHED}) THEN seconds END AS seconds,
        CASE WHEN status IN ({_FINISHED}) AND is_partial = 0 THEN cost END AS whole_cost,
        CASE WHEN parent_id IS NULL OR COALESCE(cost, 0) = 0 THEN cost
            WHEN {_IS_RECURSION} THEN 0 ELSE cost END AS added_cost
        FROM ({runs}) runs WHERE {_among(tx, agents)}"""
    of, sums = ["whole_cost", "seconds"], ["added_cost", "is_partial"]
    groups = summarise(tx, source, agents, by=["agent"], of=of, sums=sums)
    return {
        agent: Spending(cost or 0.0, partial_runs > 0, *map(summaries.get, of))
        for (agent,), (summaries, (cost, partial_runs)) in groups.items()
    }


def score_spreads(tx: Tx, agents: Sequence[str]) -> dict[str, dict[str, Summary]]:
    """By agent, then by the score's name."""
    source = f"""SELECT agent, folded, name, value AS score
        FROM scores JOIN runs ON runs.id = run_id WHERE {_among(tx, agents)}"""
    groups = summarise(tx, source, agents, by=["agent", "folded", "name"], of=["score"])
    found: dict[str, dict[str, Summary]] = defaultdict(dict)
    for (agent, _, name), group in groups.items():
        found[agent][name] = group.summaries["score"]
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
    groups = summarise(tx, source, [workflow], by=["name"], of=["seconds"])
    sql = f"""SELECT name, COUNT(CASE spans.status WHEN 'failed' THEN 1 END) FROM {_PHASES}
        GROUP BY name ORDER BY MIN(spans.started_ns)"""
    return [
        (name, failed, groups[(name,)].summaries["seconds"])
        for name, failed in tx.query(sql, [workflow])
    ]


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
