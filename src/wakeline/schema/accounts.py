"""The records of what was spent, and of why runs failed."""

from collections.abc import Iterable
from datetime import datetime

from wakeline.schema.record import Drawn, Record
from wakeline.schema.runs import Usage


class CostRow(Record):
    """What the model calls with one key cost, in US dollars.

    `key` has a value for each name that the table is by, or None where a call has none.
    """

    key: dict[str, str | None]
    cost: float | None
    cost_is_partial: bool
    usage: Usage
    calls: int


class CostTable(list[CostRow], Drawn):
    """The rows of `costs`. They add up to `total`, whose key is empty."""

    def __init__(
        self, rows: Iterable[CostRow], by: tuple[str, ...], total: CostRow, timezone: str
    ) -> None:
        super().__init__(rows)
        self.by, self.total, self.timezone = by, total, timezone


class Failure(Record):
    """The runs that failed for one cause. `run_ids` are the newest 1,000, newest first."""

    cause: str
    count: int
    run_ids: list[str]
    latest_at: datetime
