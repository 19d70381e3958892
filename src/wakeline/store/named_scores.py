"""The `scores` table: numbers that a judge, a test or a user has given to runs."""

import time
from typing import NamedTuple

from wakeline.schema.score_names import folded
from wakeline.store.engine import Tx

_REPLACE = """ON CONFLICT (run_id, folded) DO UPDATE SET value = excluded.value,
    note = excluded.note, higher_is_better = excluded.higher_is_better,
    recorded_ns = excluded.recorded_ns"""


class ScoreRow(NamedTuple):
    run_id: str
    name: str
    value: float
    note: str | None
    higher_is_better: int


_COLUMNS = ", ".join(ScoreRow._fields)


def put(tx: Tx, row: ScoreRow) -> None:
    values = (*row, folded(row.name), time.time_ns())
    tx.insert(f"scores ({_COLUMNS}, folded, recorded_ns)", [values], _REPLACE)


def latest_named(tx: Tx, name: str) -> ScoreRow | None:
    """However its name was spelled."""
    sql = f"SELECT {_COLUMNS} FROM scores WHERE folded = ? ORDER BY recorded_ns DESC LIMIT 1"
    found = tx.one(sql, [folded(name)])
    return ScoreRow._make(found) if found else None


def of_run(tx: Tx, run_id: str) -> list[ScoreRow]:
    sql = f"SELECT {_COLUMNS} FROM scores WHERE run_id = ? ORDER BY folded"
    return list(map(ScoreRow._make, tx.query(sql, [run_id])))


def of_agent(tx: Tx, agent: str) -> list[ScoreRow]:
    sql = f"""SELECT {_COLUMNS} FROM runs JOIN scores ON run_id = runs.id
        WHERE agent = ? ORDER BY folded"""
    return list(map(ScoreRow._make, tx.query(sql, [agent])))
