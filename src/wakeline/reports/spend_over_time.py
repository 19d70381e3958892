"""Costs by one key and by day or month, with the sums both ways."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from math import fsum
from typing import Any, NamedTuple

from wakeline.reports.costs import costs
from wakeline.schema.accounts import CostRow, CostTable
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.times import parse_moment, time_zone

MAX_DAYS = 100  # a longer time is shown by month
FIRST_YEAR, LAST_YEAR = 2000, 2100
MAX_SERIES = 5  # the other keys are drawn as one


class Sum(NamedTuple):
    cost: float | None
    is_partial: bool
    calls: int
    tokens: int | None
    tokens_are_partial: bool

    @classmethod
    def of(cls, rows: Sequence[CostRow]) -> "Sum":
        known = [row.cost for row in rows if row.cost is not None]
        counts = [row.usage.total for row in rows if row.usage.total is not None]
        is_partial = any(row.cost_is_partial for row in rows)
        lacks_usage = any(row.usage.is_partial for row in rows)
        return cls(
            cost=fsum(known) if any(known) or not is_partial else None,
            is_partial=is_partial,
            calls=sum(row.calls for row in rows),
            tokens=sum(counts) if any(counts) or not lacks_usage else None,
            tokens_are_partial=lacks_usage,
        )


class Period(NamedTuple):
    """A day or a month, or the part of it that was asked for."""

    name: str
    since: datetime
    until: datetime
    total: Sum
    parts: list[Sum]  # of each of the dearest keys, then of the others together


class Spend(NamedTuple):
    table: CostTable  # by the unit, then by the key
    unit: str
    by: str
    since: datetime
    until: datetime | None
    total: Sum
    keys: list[tuple[str | None, Sum]]  # the dearest first
    periods: list[Period]


def spend_over_time(
    by: str, *, days: int, since: str | None, until: str | None, timezone: str, **filters: Any
) -> Spend:
    """With no `since`, it covers this many days of the calendar. `filters` are those of `costs`."""
    zone = time_zone(timezone)
    try:
        end = parse_moment(until or "now", "until", zone).astimezone(zone)
        last_day = (end - timedelta(microseconds=1)).date()
        start = parse_moment(since or last_day - timedelta(days - 1), "since", zone).astimezone(
            zone
        )
    except OverflowError:
        raise ConfigurationError("that period is out of range") from None
    if start >= end:
        raise ConfigurationError("the period must end after it begins")
    if start.year < FIRST_YEAR or end.year > LAST_YEAR:
        raise ConfigurationError(f"the period must lie between {FIRST_YEAR} and {LAST_YEAR}")
    unit = "day" if end - start <= timedelta(MAX_DAYS) else "month"
    table = costs(
        by=[unit, by], since=start, until=end if until else None, timezone=timezone, **filters
    )
    if (by := table.by[-1]) in ("day", "month"):
        raise ConfigurationError(f"by takes a key such as model, agent or a label, not {by!r}")

    by_key, by_period = defaultdict(list), defaultdict(list)
    for row in table:
        by_key[row.key[by]].append(row)
        by_period[row.key[unit]].append(row)
    keys = [(key, Sum.of(rows)) for key, rows in by_key.items()]
    keys.sort(key=lambda pair: (-(pair[1].cost or 0), pair[0] or ""))
    places = {key: min(place, MAX_SERIES) for place, (key, _) in enumerate(keys)}
    periods = []
    for name, begins, ends in _periods(unit, start.date(), last_day, zone):
        parts: list[list[CostRow]] = [[] for _ in keys[: MAX_SERIES + 1]]
        for row in by_period[name]:
            parts[places[row.key[by]]].append(row)
        sums = Sum.of(by_period[name]), [*map(Sum.of, parts)]
        periods.append(Period(name, max(begins, start), min(ends, end) if until else ends, *sums))
    return Spend(table, unit, by, start, end if until else None, Sum.of(table), keys, periods)


def _periods(
    unit: str, first: date, last: date, zone: tzinfo
) -> Iterator[tuple[str, datetime, datetime]]:
    day = first if unit == "day" else first.replace(day=1)
    while day <= last:
        after = day + timedelta(1) if unit == "day" else (day + timedelta(31)).replace(day=1)
        name = day.isoformat() if unit == "day" else day.isoformat()[:7]
        yield name, datetime.combine(day, time(), zone), datetime.combine(after, time(), zone)
        day = after
