"""The `drops` table: what the store's processes have lost, for `wakeline doctor`."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from wakeline.store.engine import Tx


class Dropped(NamedTuple):
    what: str
    cause: str
    number: int
    last_ns: int


def add(tx: Tx, counts: Mapping[tuple[str, str], int]) -> None:
    rows = [(*key, number, time.time_ns()) for key, number in sorted(counts.items())]
    tx.insert(
        "drops (what, cause, number, last_ns)",
        rows,
        "ON CONFLICT (what, cause) DO UPDATE "
        "SET number = drops.number + excluded.number, last_ns = excluded.last_ns",
    )


def recorded(tx: Tx) -> list[Dropped]:
    """Newest first."""
    found = tx.query("SELECT what, cause, number, last_ns FROM drops ORDER BY last_ns DESC")
    return [Dropped._make(row) for row in found]
