"""The `evidence` table. Each run writes only its own row, so machines never contend for a score."""

import json
import time
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from wakeline.schema.rows import RunRow
from wakeline.scoring.past import Ending, PastRun
from wakeline.store.engine import Row, Tx

# How many runs the scores look back on. Those before would weigh under 1% of trust together.
RUNS_OF_AGENT = 250
RUNS_OF_CASE = 20

_IDENTITY = "run_id, ended_ns, agent, version, case_name, nested, ending"
_WRITTEN = f"{_IDENTITY}, steps, seconds, tokens, tools, marks"
_REPLACE = "ON CONFLICT (run_id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in _WRITTEN.split(", ")[1:]
)
_CONFIRMED = "(outcome IS NOT NULL OR ending IN ('failure', 'declared_failure'))"
_TELLING = "(outcome IS NOT NULL OR ending <> 'stopped')"


class Selection(NamedTuple):
    """The latest runs that meet a condition."""

    condition: str
    params: tuple[str, ...]
    limit: int


def of_agent(agent: str) -> Selection:
    return Selection("agent = ?", (agent,), RUNS_OF_AGENT)


def confirmed_of(agent: str, version: str | None) -> Selection:
    condition = f"agent = ? AND version = ? AND {_CONFIRMED}"
    return Selection(condition, (agent, version or ""), RUNS_OF_AGENT)


def of_case(case: str) -> Selection:
    """Outermost runs alone: a nested agent does only a part of the case's job."""
    return Selection("case_name = ? AND nested = 0", (case,), RUNS_OF_CASE)


def of_agent_and_case(agent: str, case: str) -> Selection:
    return Selection("agent = ? AND case_name = ?", (agent, case), RUNS_OF_CASE)


def latest(tx: Tx, selection: Selection) -> list[PastRun]:
    """Oldest first, without the runs that a person stopped."""
    condition, params, limit = selection
    columns = _WRITTEN if limit == RUNS_OF_CASE else _WRITTEN.replace("marks", "NULL")
    sql = f"""SELECT {columns}, outcome FROM evidence WHERE {condition} AND {_TELLING}
        ORDER BY ended_ns DESC, run_id DESC LIMIT ?"""
    return [_decode(row) for row in reversed(tx.query(sql, [*params, limit]))]


def put(tx: Tx, runs: Iterable[PastRun]) -> None:
    """A continued run replaces its earlier evidence. A recorded outcome stays."""
    rows = {run.id: _encode(run) for run in runs}
    tx.insert(f"evidence ({_WRITTEN})", [rows[run_id] for run_id in sorted(rows)], _REPLACE)


def set_outcome(tx: Tx, run: RunRow, passed: bool, note: str | None) -> PastRun:
    """A run that has not finished gets its row now, and fills it in when it does."""
    identity = (run.id, run.ended_ns or time.time_ns(), run.agent, run.version or "", run.case_name)
    [row] = tx.query(
        f"""INSERT INTO evidence ({_IDENTITY}, outcome, note) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (run_id) DO UPDATE SET outcome = excluded.outcome, note = excluded.note
        RETURNING {_WRITTEN}, outcome""",
        [*identity, run.root_id != run.id, Ending.STOPPED.value, passed, note],
    )
    return _decode(row)


def outcome_of(tx: Tx, run_id: str) -> tuple[bool, str | None] | None:
    """Whether the run passed, and the note that came with that."""
    sql = "SELECT outcome, note FROM evidence WHERE run_id = ? AND outcome IS NOT NULL"
    found = tx.one(sql, [run_id])
    return (bool(found[0]), found[1]) if found else None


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


def prune(tx: Tx) -> None:
    """Of removed runs, keep only what trust still reads, and no note."""
    gone = "NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = evidence.run_id)"
    for_trust = " UNION ".join(
        f"""SELECT run_id FROM (
            SELECT run_id, ROW_NUMBER() OVER (
                PARTITION BY {group} ORDER BY ended_ns DESC, run_id DESC
            ) AS age FROM evidence WHERE {condition}
        ) ranked WHERE age <= {RUNS_OF_AGENT}"""
        for group, condition in (("agent", _TELLING), ("agent, version", _CONFIRMED))
    )
    unread = (
        f"SELECT run_id FROM evidence WHERE {gone} EXCEPT SELECT run_id FROM ({for_trust}) kept"
    )
    tx.execute(f"DELETE FROM evidence WHERE run_id IN ({unread})")
    tx.execute(f"UPDATE evidence SET note = NULL WHERE note IS NOT NULL AND {gone}")


def _encode(run: PastRun) -> Row:
    return (
        *(run.id, run.ended_ns, run.agent, run.version or "", run.case, run.nested),
        *(run.ending.value, run.steps, run.seconds, run.tokens),
        json.dumps(run.tools) if run.tools else None,
        json.dumps(list(run.marks)) if run.marks else None,
    )


def _decode(row: Row) -> PastRun:
    run_id, ended_ns, agent, version, case, nested, ending, *figures, tools, marks, outcome = row
    steps, seconds, tokens = figures
    return PastRun(
        *(run_id, ended_ns, agent, version or None, case, bool(nested), Ending(ending)),
        outcome=None if outcome is None else bool(outcome),
        steps=steps,
        seconds=seconds,
        tokens=tokens,
        tools=tuple(json.loads(tools)) if tools else (),
        marks=array("I", json.loads(marks) if marks else ()),
    )
