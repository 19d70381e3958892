"""SQL for usage that processes share. A meter is one limit's usage by one key, named by a digest.

Usage is dated, and never reset. Each amount goes into its quarter of an hour, on which the windows
of all time zones start, and into its UTC day. So any window is the sum of at most 127 rows.

A call's estimate is added when it is admitted, and corrected when it ends. A hold only marks that
part as in flight. So the reserve of a process that dies is spend, with nothing to repair.
"""

import json
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from wakeline.store.engine import Tx

QUARTER, DAY = 900, 86_400
UNITS_PER_DOLLAR = 10**9  # whole numbers, so that a correction leaves no residue
KEEP_SECONDS = 62 * DAY


class Usage(NamedTuple):
    cost: int = 0  # in `UNITS_PER_DOLLAR`
    tokens: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    estimated_calls: int = 0
    # Of a single call, to estimate the next
    largest_cost: int = 0
    largest_tokens: int = 0


_SUMS, _LARGEST = Usage._fields[:5], Usage._fields[5:]
_TOTALS = ", ".join([*(f"SUM({n})" for n in _SUMS), *(f"MAX({n})" for n in _LARGEST)])
_INTO = f"meters (meter, seconds, start, {', '.join(Usage._fields)})"
_ADD = "ON CONFLICT (meter, seconds, start) DO UPDATE SET " + ", ".join(
    [
        *(f"{n} = meters.{n} + excluded.{n}" for n in _SUMS),
        *(
            f"{n} = CASE WHEN excluded.{n} > meters.{n} THEN excluded.{n} ELSE meters.{n} END"
            for n in _LARGEST
        ),
    ]
)
_ROWS = "SELECT * FROM meters WHERE meter = ? AND seconds = ? AND start >= ? AND start < ?"


def meter_of(name: str, each: str | None, key: str | None) -> str:
    return blake2b(json.dumps([name.casefold(), each, key]).encode(), digest_size=16).hexdigest()


def lock(tx: Tx, meters: Iterable[str]) -> None:
    for meter in sorted(set(meters)):  # in one order, so that two processes cannot deadlock
        tx.lock(f"meter:{meter}")


def used(tx: Tx, meter: str, start: int, end: int) -> Usage:
    """In a window that has not ended, with the estimates of calls in flight."""
    midnight = min(start + -start % DAY, end)
    sql = f"SELECT {_TOTALS} FROM ({_ROWS} UNION ALL {_ROWS}) AS dated"
    [row] = tx.query(sql, [meter, QUARTER, start, midnight, meter, DAY, midnight, end])
    return Usage._make(int(value or 0) for value in row)


def spent(tx: Tx, meter: str, start: int, total: Usage) -> Usage:
    """`total` without what living processes have in flight."""
    sql = """SELECT owner, SUM(cost), SUM(tokens), COUNT(*) FROM meter_holds
        WHERE meter = ? AND held_at >= ? GROUP BY owner"""
    holds = tx.query(sql, [meter, start])
    living = tx.engine.living(tx, [owner for owner, *_ in holds]) if holds else set()
    for owner, cost, tokens, calls in holds:
        if owner in living:
            total = total._replace(cost=total.cost - int(cost), tokens=total.tokens - int(tokens))
        else:
            total = total._replace(estimated_calls=total.estimated_calls + calls)
    return total


def add(tx: Tx, meter: str, at: int, usage: Usage) -> None:
    rows = [(meter, seconds, at - at % seconds, *usage) for seconds in (QUARTER, DAY)]
    tx.insert(_INTO, rows, _ADD)


def hold(tx: Tx, meter: str, hold_id: str, at: int, usage: Usage) -> None:
    row = meter, hold_id, at, usage.cost, usage.tokens, tx.engine.announce(tx)
    tx.insert("meter_holds (meter, id, held_at, cost, tokens, owner)", [row])


def settle(tx: Tx, meter: str, hold_id: str, at: int, usage: Usage) -> None:
    """Put `usage` in place of a hold. Doing it again changes nothing."""
    held = "FROM meter_holds WHERE meter = ? AND id = ?"
    if found := tx.one(f"SELECT cost, tokens {held}", [meter, hold_id]):
        cost, tokens = usage.cost - found[0], usage.tokens - found[1]
        add(tx, meter, at, usage._replace(cost=cost, tokens=tokens))
        tx.execute(f"DELETE {held}", [meter, hold_id])


def name(tx: Tx, meter: str, limit: str, each: str, key: str | None) -> None:
    """The only place where a key can be read. Usage does not depend on it."""
    row = meter, limit.casefold(), each, key
    tx.insert("meter_keys (meter, limit_name, label, value)", [row], "ON CONFLICT DO NOTHING")


def keys(tx: Tx, limit: str, each: str, start: int) -> list[str | None]:
    """Those with usage on the day of `start` or later."""
    sql = """SELECT value FROM meter_keys WHERE limit_name = ? AND label = ? AND EXISTS
        (SELECT 1 FROM meters WHERE meter = meter_keys.meter AND seconds = ? AND start >= ?)"""
    return [key for (key,) in tx.query(sql, [limit.casefold(), each, DAY, start - start % DAY])]


def named_since(tx: Tx, start: int) -> list[tuple[str, str, str, str | None]]:
    """Each meter with usage on the day of `start` or later, and its limit, `each` and key."""
    sql = """SELECT meter, limit_name, label, value FROM meter_keys WHERE EXISTS
        (SELECT 1 FROM meters WHERE meter = meter_keys.meter AND seconds = ? AND start >= ?)
        ORDER BY limit_name, label, value"""
    return tx.query(sql, [DAY, start - start % DAY])


def is_news(tx: Tx, meter: str, start: int, end: int, notice: str) -> bool:
    """True for the first process that asks in this window."""
    into = "meter_notices (meter, start, until, notice)"
    return tx.insert(into, [(meter, start, end, notice)], "ON CONFLICT DO NOTHING") == 1


def expired(now: int) -> list[tuple[str, str]]:
    """Each table, with the condition for its rows that no window reaches any more."""
    before = now - KEEP_SECONDS
    recent = f"SELECT 1 FROM meters WHERE meter = meter_keys.meter AND start >= {before:d}"
    return [
        ("meter_keys", f"NOT EXISTS ({recent})"),
        ("meters", f"start < {before:d}"),
        ("meter_holds", f"held_at < {before:d}"),
        ("meter_notices", f"until < {before:d}"),
    ]
