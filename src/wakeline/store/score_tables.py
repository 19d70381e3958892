"""`evidence` and `outcomes`. Each run has its own rows, so machines never contend for a score."""

import json
import time
from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from wakeline.schema.rows import RunRow
from wakeline.scoring.baselines import Ending, PastRun
from wakeline.store.engine import Row, Tx, in_parts, marks, to_json

# How many runs the scores look back on. Those before would weigh under 1% of trust together.
RUNS_OF_AGENT = 250
RUNS_OF_CASE = 20

_IDENTITY = "run_id, ended_ns, agent, version, case_name, nested, ending"
_WRITTEN = f"{_IDENTITY}, steps, seconds, tokens, tools, marks"
_REPLACE = "ON CONFLICT (run_id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in _WRITTEN.split(", ")[1:]
)
_OUTCOME = "(SELECT passed FROM outcomes WHERE outcomes.run_id = evidence.run_id)"
_TELLING = f"(ending <> 'stopped' OR {_OUTCOME} IS NOT NULL)"
_UNJUDGED_FAILURE = f"ending IN ('failure', 'declared_failure') AND {_OUTCOME} IS NULL"
_NEWEST_FIRST = "ORDER BY ended_ns DESC, run_id DESC"


class Selection(NamedTuple):
    """The latest runs that meet a condition."""

    condition: str
    params: tuple[str, ...]
    limit: int
    confirmed: bool = False  # only those that failed or have an outcome


@lru_cache(maxsize=256)
def of_agent(agent: str) -> Selection:
    return Selection("agent = ?", (agent,), RUNS_OF_AGENT)


@lru_cache(maxsize=256)
def confirmed_of(agent: str, version: str | None) -> Selection:
    params = agent, version or ""
    return Selection("agent = ? AND version = ?", params, RUNS_OF_AGENT, confirmed=True)


def of_case(case: str) -> Selection:
    """Outermost runs alone: a nested agent does only a part of the case's job."""
    return Selection("case_name = ? AND nested = 0", (case,), RUNS_OF_CASE)


def of_agent_and_case(agent: str, case: str) -> Selection:
    return Selection("agent = ? AND case_name = ?", (agent, case), RUNS_OF_CASE)


def latest(tx: Tx, selection: Selection) -> list[PastRun]:
    """Oldest first, without the runs that a person stopped."""
    condition, params, limit, confirmed = selection
    columns = _WRITTEN if limit == RUNS_OF_CASE else _WRITTEN.replace("marks", "NULL")
    sql = f"""SELECT {columns}, {_OUTCOME} FROM evidence WHERE {condition}
        AND {_UNJUDGED_FAILURE if confirmed else _TELLING} {_NEWEST_FIRST} LIMIT ?"""
    runs = list(map(_decode, tx.query(sql, [*params, limit])))
    if confirmed:
        sql = f"""SELECT run_id, ended_ns, agent, version, passed FROM outcomes
            WHERE {condition} {_NEWEST_FIRST} LIMIT ?"""
        runs += map(_judged, tx.query(sql, [*params, limit]))
    return sorted(runs, key=lambda run: (run.ended_ns, run.id))[-limit:]


def put(tx: Tx, runs: Iterable[PastRun]) -> None:
    """A continued run replaces its earlier evidence. A recorded outcome stays."""
    rows = {run.id: _encode(run) for run in runs}
    tx.insert(f"evidence ({_WRITTEN})", [rows[run_id] for run_id in sorted(rows)], _REPLACE)


def set_outcome(tx: Tx, run: RunRow, passed: bool, note: str | None) -> PastRun:
    """A run that has not finished gets its row now, and fills it in when it does."""
    now = time.time_ns()
    identity = run.id, run.ended_ns or now, run.agent, run.version or ""
    unfinished = (*identity, run.case_name, run.root_id != run.id, Ending.STOPPED.value)
    tx.insert(f"evidence ({_IDENTITY})", [unfinished], "ON CONFLICT DO NOTHING")
    tx.insert(
        "outcomes (run_id, ended_ns, agent, version, passed, note, recorded_ns)",
        [(*identity, passed, note, now)],
        """ON CONFLICT (run_id) DO UPDATE SET ended_ns = excluded.ended_ns, agent = excluded.agent,
        version = excluded.version, passed = excluded.passed, note = excluded.note,
        recorded_ns = excluded.recorded_ns""",
    )
    [row] = tx.query(f"SELECT {_WRITTEN}, {_OUTCOME} FROM evidence WHERE run_id = ?", [run.id])
    return _decode(row)


def outcome_of(tx: Tx, run_id: str) -> tuple[bool, str | None] | None:
    """Whether the run passed, and the note that came with that."""
    found = tx.one("SELECT passed, note FROM outcomes WHERE run_id = ?", [run_id])
    return (bool(found[0]), found[1]) if found else None


def outcomes_of(tx: Tx, run_ids: Sequence[str], *, since_ns: int = 0) -> dict[str, bool]:
    sql = "SELECT run_id, passed FROM outcomes WHERE recorded_ns >= ? AND run_id IN ({})"
    found = (
        tx.query(sql.format(marks(len(some))), [since_ns, *some]) for some in in_parts(run_ids)
    )
    return {run_id: bool(passed) for rows in found for run_id, passed in rows}


def note_crashes(tx: Tx, owner: str) -> None:
    """Count a dead process's running runs as failures."""
    tx.execute(
        f"""INSERT INTO evidence ({_IDENTITY})
        SELECT id, written_ns, agent, COALESCE(version, ''), case_name,
            CASE WHEN root_id = id THEN 0 ELSE 1 END, 'failure'
        FROM runs WHERE owner = ? AND ended_ns IS NULL AND status = 'running'
        ON CONFLICT (run_id) DO UPDATE SET ending = excluded.ending""",
        [owner],
    )


def unread(tx: Tx) -> list[str]:
    """The removed runs that trust no longer reads."""
    read = " UNION ".join(
        f"""SELECT run_id FROM (
            SELECT run_id, ROW_NUMBER() OVER (PARTITION BY {group} {_NEWEST_FIRST}) AS age
            FROM {rows}
        ) ranked WHERE age <= {RUNS_OF_AGENT}"""
        for group, rows in (
            ("agent", f"evidence WHERE {_TELLING}"),
            ("agent, version", f"evidence WHERE {_UNJUDGED_FAILURE}"),
            ("agent, version", "outcomes"),
        )
    )
    sql = f"""SELECT run_id FROM evidence EXCEPT SELECT id FROM runs
        EXCEPT SELECT run_id FROM ({read}) kept"""
    return [run_id for (run_id,) in tx.query(sql)]


def forget(tx: Tx, run_ids: Sequence[str]) -> None:
    for table in "evidence", "outcomes":
        tx.execute(f"DELETE FROM {table} WHERE run_id IN ({marks(len(run_ids))})", run_ids)


def _encode(run: PastRun) -> Row:
    run_id, ended_ns, agent, version, case, nested, ending, _, *figures, tools, sums = run
    return (
        *(run_id, ended_ns, agent, version or "", case, nested, str(ending), *figures),
        to_json(tools) if tools else None,
        to_json(list(sums)) if sums else None,
    )


def _judged(row: Row) -> PastRun:
    """An outcome outranks the ending, and trust reads no more than that."""
    run_id, ended_ns, agent, version, passed = row
    return PastRun(
        run_id, ended_ns, agent, version or None, None, False, Ending.STOPPED, passed == 1
    )


def _decode(row: Row) -> PastRun:
    run_id, ended_ns, agent, version, case, nested, ending, *figures, tools, sums, outcome = row
    steps, seconds, tokens = figures
    return PastRun(
        *(run_id, ended_ns, agent, version or None, case, bool(nested), Ending(ending)),
        outcome=None if outcome is None else bool(outcome),
        steps=steps,
        seconds=seconds,
        tokens=tokens,
        tools=tuple(json.loads(tools)) if tools else (),
        marks=array("I", json.loads(sums) if sums else ()),
    )
