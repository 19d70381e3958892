"""SQL for what has to be told to someone once, by whichever process gets to it first.

A process takes a delivery by leasing it: it moves the due time ahead, so that the delivery comes
due again by itself if that process dies.
"""

import os
import time
from collections.abc import Collection
from typing import NamedTuple

from wakeline.store import run_table
from wakeline.store.engine import Tx, marks

EXPIRIES = "expiry"
CONTINUATIONS = "continuation"
_DISABLED = "was stopped by a kill switch"


class Delivery(NamedTuple):
    id: str
    queue: str  # one of the two above, or a webhook's
    run_id: str | None
    approval_id: str | None  # a decision on this request makes it due
    body: str | None
    due_ns: int | None  # None: no process is to take it
    attempts: int = 0
    lease: str | None = None
    failure: str | None = None  # of the last attempt


_COLUMNS = ", ".join(Delivery._fields)
_INTO = f"deliveries ({_COLUMNS})"


def add(tx: Tx, *deliveries: Delivery) -> None:
    tx.insert(_INTO, deliveries, "ON CONFLICT (id) DO NOTHING")


def expect_expiry(tx: Tx, run_id: str, approval_id: str, expires_ns: int) -> None:
    add(tx, Delivery(f"{EXPIRIES}:{approval_id}", EXPIRIES, run_id, approval_id, None, expires_ns))


def take_expiry(tx: Tx, approval_id: str) -> bool:
    """True for the one caller that is to announce it."""
    return remove(tx, f"{EXPIRIES}:{approval_id}")


def expect_continuation(
    tx: Tx, run_id: str, attempt: int, due_ns: int, *, afresh: bool = True
) -> None:
    """A run has one, which is good for one `attempt`. Unless `afresh`, earlier tries count."""
    row = Delivery(f"{CONTINUATIONS}:{run_id}", CONTINUATIONS, run_id, None, str(attempt), due_ns)
    replace = "body = excluded.body, due_ns = excluded.due_ns, lease = NULL, failure = NULL"
    replace += ", attempts = 0" if afresh else ""
    tx.insert(_INTO, [row], f"ON CONFLICT (id) DO UPDATE SET {replace}")


def keep_continuation(tx: Tx, run_id: str, attempt: int) -> None:
    """If the run has one, make it good for this `attempt`."""
    sql = "UPDATE deliveries SET body = ? WHERE id = ?"
    tx.execute(sql, (str(attempt), f"{CONTINUATIONS}:{run_id}"))


def await_enabling(tx: Tx, held: Delivery, due_ns: int | None) -> None:
    """Give it back untried, until `due_ns` or until a kill switch is lifted."""
    tx.execute(
        "UPDATE deliveries SET due_ns = ?, failure = ?, lease = NULL, attempts = attempts - 1"
        " WHERE id = ? AND lease = ?",
        (due_ns, _DISABLED, held.id, held.lease),
    )


def enabled(tx: Tx, due_ns: int) -> None:
    sql = "UPDATE deliveries SET due_ns = ? WHERE queue = ? AND due_ns IS NULL AND failure = ?"
    tx.execute(sql, (due_ns, CONTINUATIONS, _DISABLED))


def drop_continuation(tx: Tx, run_id: str) -> None:
    remove(tx, f"{CONTINUATIONS}:{run_id}")


def decided(tx: Tx, run_id: str, approval_id: str) -> None:
    """What has waited for this request's outcome is due now."""
    take_expiry(tx, approval_id)
    now = time.time_ns()
    tx.execute(
        "UPDATE deliveries SET due_ns = ? WHERE run_id = ? AND (approval_id = ? OR queue = ?)"
        " AND lease IS NULL AND due_ns > ?",
        (now, run_id, approval_id, CONTINUATIONS, now),
    )


def due(
    tx: Tx, queue: str, limit: int, *, since: float = 0, agents: Collection[str] = ()
) -> list[Delivery]:
    """Those that have been due for `since` seconds, oldest first, of runs of any of `agents`."""
    condition = "queue = ? AND due_ns <= ?"
    if agents:
        if not due(tx, queue, 1, since=since):  # so that an idle poll looks up no names
            return []
        agents = [*agents, *run_table.agents_called(tx, agents)]
        condition += f" AND (SELECT agent FROM runs WHERE id = run_id) IN ({marks(len(agents))})"
    sql = f"SELECT {_COLUMNS} FROM deliveries WHERE {condition} ORDER BY due_ns, id LIMIT {limit:d}"
    return [Delivery(*row) for row in tx.query(sql, (queue, after(-since), *agents))]


def lease(tx: Tx, found: Delivery, seconds: float) -> Delivery | None:
    """Count an attempt, and keep others off. None if it has changed since it was found."""
    held = found._replace(attempts=found.attempts + 1, lease=os.urandom(8).hex(), failure=None)
    changed = tx.execute(
        "UPDATE deliveries SET attempts = ?, lease = ?, due_ns = ?, failure = NULL"
        " WHERE id = ? AND due_ns = ? AND attempts = ?",
        (held.attempts, held.lease, after(seconds), found.id, found.due_ns, found.attempts),
    )
    return held if changed else None


def renew(tx: Tx, held: Delivery, seconds: float) -> None:
    sql = "UPDATE deliveries SET due_ns = ? WHERE id = ? AND lease = ?"
    tx.execute(sql, (after(seconds), held.id, held.lease))


def release(tx: Tx, held: Delivery, due_ns: int | None, failure: str | None = None) -> None:
    """End the attempt. It does nothing if the lease has been lost."""
    sql = "UPDATE deliveries SET due_ns = ?, failure = ?, lease = NULL WHERE id = ? AND lease = ?"
    tx.execute(sql, (due_ns, failure, held.id, held.lease))


def put_off(tx: Tx, held: Delivery, due_ns: int) -> None:
    """Give it back untried."""
    tx.execute(
        "UPDATE deliveries SET due_ns = ?, lease = NULL, attempts = attempts - 1"
        " WHERE id = ? AND lease = ?",
        (due_ns, held.id, held.lease),
    )


def remove(tx: Tx, delivery_id: str) -> bool:
    return tx.execute("DELETE FROM deliveries WHERE id = ?", (delivery_id,)) > 0


def after(seconds: float) -> int:
    return time.time_ns() + int(seconds * 1e9)
