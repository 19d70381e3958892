"""Durations and dates, as people type them."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from time import strptime

from wakeline._runtime.interrupts import suppress
from wakeline.schema.durations import typed_seconds
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import seconds

Moment = str | float | timedelta | date

_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_duration(value: str | float | timedelta, name: str = "the duration") -> timedelta:
    """Read `90s`, `1h30m`, `7d` or `2 weeks`. A number is seconds; text needs its unit."""
    try:
        return timedelta(seconds=seconds(name, value))
    except OverflowError:
        raise ConfigurationError(
            f"{name} is too long: {value!r}. Give a shorter one, such as 365d"
        ) from None


def parse_moment(value: Moment, name: str = "the date", zone: tzinfo | None = None) -> datetime:
    """Read a date, a time, `today`, `yesterday`, or a duration as that long ago.

    The result is aware. A date or time with no zone is in `zone`, by default the local one.
    """
    try:
        if isinstance(value, str):
            value = _moment(value, name, zone)
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or zone).astimezone(UTC)
        if isinstance(value, date):
            return datetime.combine(value, time(), zone).astimezone(UTC)
        return datetime.now(UTC) - parse_duration(value, name)
    except ConfigurationError:
        raise
    except (OverflowError, ValueError):
        raise ConfigurationError(
            f"{name} is out of range: {value}. Give a date such as 2026-12-01"
        ) from None


def nanoseconds(value: Moment | None, name: str, zone: tzinfo | None = None) -> int | None:
    """The same as the store counts time, within what a database can be asked about."""
    if value is None:
        return None
    return min(max(round(parse_moment(value, name, zone).timestamp() * 1e6) * 1000, 0), 2**63 - 1)


def time_zone(name: object) -> tzinfo:
    """By its name in the time zone database, in any letter case."""
    if (typed := str(name).strip().replace(" ", "_")).upper() == "UTC":
        return UTC
    from zoneinfo import ZoneInfo, available_timezones

    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(typed)
    for known in available_timezones():
        if known.lower() == typed.lower():
            return ZoneInfo(known)
    raise ConfigurationError(f"timezone must be a name such as Europe/Berlin or UTC, not {name!r}")


def _moment(typed: str, name: str, zone: tzinfo | None) -> date | timedelta:
    text = " ".join(typed.lower().split())
    if text in ("today", "yesterday"):
        return datetime.now(UTC).astimezone(zone).date() - timedelta(days=text == "yesterday")
    if (ago := typed_seconds("0" if text == "now" else text.removesuffix(" ago"))) is not None:
        return timedelta(seconds=ago)
    padded = _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", text)
    with suppress(ValueError):
        return datetime.fromisoformat(padded.upper().replace(" UTC", "Z"))
    for spelling in _NAMED_MONTHS:
        with suppress(ValueError):
            return date(*strptime(text.replace(",", ""), spelling)[:3])
    if parts := re.fullmatch(r"(\d\d?)[./-](\d\d?)[./-](\d{4})", text):
        month, day = sorted(map(int, parts.groups()[:2]))
        if day > 12 or day == month:  # it has only one reading
            with suppress(ValueError):
                return date(int(parts[3]), month, day)
    if _YEAR_LAST.match(text):
        raise ConfigurationError(f"{name} is ambiguous: write {typed!r} year first, as 2026-12-01")
    raise ConfigurationError(
        f"{name} must be a date such as 2026-12-01 or a duration such as 7d, not {typed!r}"
    )
