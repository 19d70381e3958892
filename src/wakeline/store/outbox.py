"""The `outbox` table: OTLP requests that no collector has taken yet.

A row belongs to the process that is sending it, is free for any process with the same endpoint,
or is set aside for a person.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.store.engine import Tx, in_parts, marks

FREE, SET_ASIDE = "", "-"
MAX_BYTES = 2**30
MAX_PER_CLAIM = 256


@dataclass(slots=True, eq=False, repr=False)
class Batch:
    payload: bytes
    spans: int
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    created_ns: int = field(default_factory=time.time_ns)
    added: float = 0.0  # on the monotonic clock
    stored: bool = False
    settled: bool = False  # delivered or given up, so not worth storing


class Waiting(NamedTuple):
    endpoint: str
    label: str
    spans: int


def put(tx: Tx, endpoint: str, label: str, batch: Batch) -> None:
    owner, payload = tx.engine.announce(tx), batch.payload
    row = batch.id, endpoint, label, owner, batch.created_ns, batch.spans, len(payload), payload
    into = "outbox (id, endpoint, label, owner, created_ns, spans, bytes, payload)"
    tx.insert(into, [row], "ON CONFLICT DO NOTHING")


def remove(tx: Tx, ids: Sequence[str]) -> None:
    for some in in_parts(ids):
        tx.execute(f"DELETE FROM outbox WHERE id IN ({marks(len(some))})", some)


def hand_to(tx: Tx, owner: str, ids: Sequence[str]) -> None:
    tx.execute(f"UPDATE outbox SET owner = ? WHERE id IN ({marks(len(ids))})", [owner, *ids])


def unattended(tx: Tx, endpoint: str) -> list[str]:
    """The owners whose rows may be claimed: dead processes, and `FREE`."""
    found = tx.query("SELECT DISTINCT owner FROM outbox WHERE endpoint = ?", [endpoint])
    owners = {owner for (owner,) in found} - {SET_ASIDE}
    return sorted(owners - tx.engine.living(tx, owners - {FREE}))


def claim(tx: Tx, endpoint: str, max_bytes: int) -> list[Batch]:
    """Take over the next unattended rows: at least one, if there are any."""
    tx.lock("outbox")
    ids: list[str] = []
    sql = (
        "SELECT id, bytes FROM outbox WHERE endpoint = ? AND owner = ? ORDER BY created_ns LIMIT ?"
    )
    for owner in unattended(tx, endpoint):
        for batch_id, size in tx.query(sql, [endpoint, owner, MAX_PER_CLAIM - len(ids)]):
            if max_bytes > 0:
                ids.append(batch_id)
                max_bytes -= size
        if max_bytes <= 0:
            break
    if not ids:
        return []
    hand_to(tx, tx.engine.announce(tx), ids)
    sql = f"SELECT payload, spans, id, created_ns FROM outbox WHERE id IN ({marks(len(ids))})"
    return [Batch(*row, stored=True) for row in tx.query(f"{sql} ORDER BY created_ns", ids)]  # type: ignore[misc]


def free(tx: Tx, endpoint: str, before_ns: int) -> None:
    """Free what was set aside, and what a live process has failed to send since `before_ns`."""
    sql = "UPDATE outbox SET owner = ? WHERE endpoint = ? AND (owner = ? OR created_ns < ?)"
    tx.execute(sql, [FREE, endpoint, SET_ASIDE, before_ns])


def waiting(tx: Tx) -> list[Waiting]:
    sql = "SELECT endpoint, MIN(label), SUM(spans) FROM outbox GROUP BY endpoint ORDER BY 2"
    return [Waiting._make(row) for row in tx.query(sql)]


def excess(tx: Tx) -> int:
    """Bytes past the limit."""
    [(size,)] = tx.query("SELECT COALESCE(SUM(bytes), 0) FROM outbox")
    return max(int(size) - MAX_BYTES, 0)


def trim(tx: Tx) -> int:
    """Drop the oldest rows past the limit, and return how many spans they held."""
    tx.lock("outbox")
    over, lost = excess(tx), 0
    oldest = "SELECT id, bytes, spans FROM outbox ORDER BY created_ns LIMIT 5000"
    while over > 0 and (rows := tx.query(oldest)):
        ids = []
        for batch_id, size, spans in rows:
            if over > 0:
                ids.append(batch_id)
                over, lost = over - size, lost + spans
        remove(tx, ids)
    return lost
