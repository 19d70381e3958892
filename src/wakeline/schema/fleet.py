"""The records of limits and kill switches."""

from datetime import datetime

from wakeline.schema.record import Record


class LimitUsage(Record):
    """What one key has used in the present window. `key` is None for calls that have none.

    Calls in flight are in the counts, and not yet in `cost` and `tokens`. What the limit does not
    watch is None. `estimated_calls` are counted by an estimate, for want of usage or of a price.
    """

    key: str | None
    cost: float | None
    tokens: int | None
    model_calls: int | None
    tool_calls: int | None
    estimated_calls: int
    spent: bool
    resets_at: datetime


class Limit(Record):
    """A limit across runs and processes. `source` is `store` or `policy`."""

    name: str
    per: str
    cost: float | None
    tokens: int | None
    model_calls: int | None
    tool_calls: int | None
    each: str | None
    where: dict[str, str]
    timezone: str
    on_outage: str
    source: str
    usage: list[LimitUsage]


class Switch(Record):
    """One of `agent`, `tool` and `model` is disabled, or was until `enabled_at`."""

    agent: str | None = None
    tool: str | None = None
    model: str | None = None
    where: dict[str, str]
    reason: str | None
    by: str | None
    disabled_at: datetime
    enabled_by: str | None = None
    enabled_at: datetime | None = None
