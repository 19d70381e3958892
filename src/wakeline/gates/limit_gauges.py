"""How full each limit is, for a person to see."""

import time
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from wakeline.gates.metering import WARN_AT
from wakeline.schema.fleet import Limit
from wakeline.schema.fleet_rules import QUANTITIES, LimitRule
from wakeline.schema.formats import format_cost
from wakeline.store import active, meters


class Gauge(NamedTuple):
    """One quantity that one key has used of a limit."""

    key: str | None
    text: str
    share: float
    estimated_calls: int
    resets_at: datetime

    @property
    def is_near(self) -> bool:
        return self.share >= WARN_AT


class UnknownLimit(NamedTuple):
    """What one key has used, today and this month in UTC, of a limit that is not defined here."""

    name: str
    each: str
    key: str | None
    today: str
    this_month: str


def spelled(quantity: str, amount: float) -> str:
    return format_cost(amount) if quantity == "cost" else f"{amount:,} {quantity.replace('_', ' ')}"


def allowance(limit: Limit) -> str:
    amounts = ((quantity, getattr(limit, quantity)) for quantity in QUANTITIES)
    return ", ".join(spelled(*each) for each in amounts if each[1] is not None)


def gauges(limit: Limit) -> list[Gauge]:
    """The fullest first."""
    found = []
    for usage in limit.usage:
        for quantity in QUANTITIES:
            if (allowed := getattr(limit, quantity)) is not None:
                used = getattr(usage, quantity)
                text = f"{spelled(quantity, used).split()[0]} of {spelled(quantity, allowed)}"
                share = round(used / allowed, 9) if allowed else 1.0
                found.append(Gauge(usage.key, text, share, usage.estimated_calls, usage.resets_at))
    return sorted(found, key=lambda gauge: -gauge.share)


def unknown_limits(known: Collection[Limit], most: int) -> list[UnknownLimit]:
    """A policy file's limits are not in the store, but their usage is."""
    names, now = {limit.name.casefold() for limit in known}, time.time()
    windows = [LimitRule("", per).window(now) for per in ("day", "month")]
    with active.require().reading() as tx:
        named = [row for row in meters.named_since(tx, windows[1][0]) if row[1] not in names]
        return [
            UnknownLimit(name, each, key, *(_used(meters.used(tx, meter, *w)) for w in windows))
            for meter, name, each, key in named[:most]
        ]


def _used(usage: meters.Usage) -> str:
    amounts = usage._asdict() | {"cost": usage.cost / meters.UNITS_PER_DOLLAR}
    return ", ".join(spelled(name, amounts[name]) for name in QUANTITIES if amounts[name]) or "-"
