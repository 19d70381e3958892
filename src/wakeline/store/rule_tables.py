"""SQL for the limits and the kill switches themselves. Only an operator changes them."""

import json
import time

from wakeline.schema import labels
from wakeline.schema.fleet_rules import LimitRule, SwitchRule
from wakeline.store.engine import Row, Tx

_SWITCH = "id, kind, name, labels, reason, disabled_by, disabled_ns"


def limits(tx: Tx) -> list[LimitRule]:
    rows = tx.query("SELECT name, options FROM limits ORDER BY name")
    return [LimitRule(name, **json.loads(options)) for name, options in rows]


def put_limit(tx: Tx, rule: LimitRule) -> None:
    options = rule._asdict()
    row = options.pop("name"), json.dumps(options)
    then = "ON CONFLICT (name) DO UPDATE SET options = excluded.options"
    tx.insert("limits (name, options)", [row], then)


def remove_limit(tx: Tx, name: str) -> None:
    tx.execute("DELETE FROM limits WHERE name = ?", [name])


def switches(tx: Tx) -> list[SwitchRule]:
    """Those in force, oldest first."""
    sql = f"SELECT {_SWITCH} FROM switches WHERE enabled_ns IS NULL ORDER BY disabled_ns"
    return [_switch(row) for row in tx.query(sql)]


def lifted_switches(tx: Tx) -> list[tuple[SwitchRule, str | None, int]]:
    """Each with who lifted it, and when."""
    sql = f"SELECT {_SWITCH}, enabled_by, enabled_ns FROM switches WHERE enabled_ns IS NOT NULL"
    return [(_switch(row[:-2]), row[-2], row[-1]) for row in tx.query(sql)]


def add_switch(tx: Tx, switch: SwitchRule) -> None:
    tx.insert(f"switches ({_SWITCH})", [(*switch[:3], labels.encode(switch.where), *switch[4:])])


def lift_switch(tx: Tx, switch_id: str, by: str | None) -> int:
    """Returns the time that it noted."""
    now = time.time_ns()
    sql = "UPDATE switches SET enabled_by = ?, enabled_ns = ? WHERE id = ?"
    tx.execute(sql, [by, now, switch_id])
    return now


def _switch(row: Row) -> SwitchRule:
    return SwitchRule._make((*row[:3], labels.decode(row[3]), *row[4:]))
