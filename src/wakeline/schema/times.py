"""Durations and dates, as people type them."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import product
from numbers import Real
from time import strptime

from wakeline._runtime.interrupts import suppress
from wakeline.schema.durations import typed_seconds
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import seconds

Moment = str | float | timedelta | date

_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}")
_DAYS = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCK = re.compile(r"(?:^|,? (?:at )?)(\d\d?(?:(?::\d\d){1,2}|(?::\d\d){0,2} ?[ap]m))$")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p", "%I:%M:%S%p")
_YEAR = 365 * 86400


def parse_duration(value: str | float | timedelta, name: str = "the duration") -> timedelta:
    """Read `90s`, `1h30m`, `7d` or `2 weeks`. A number is seconds; text needs its unit."""
    try:
        return timedelta(seconds=seconds(name, value))
    except OverflowError:
        raise ConfigurationError(
            f"{name} is too long: {value!r}. Give a shorter one, such as 365d"
        ) from None


def parse_moment(value: Moment, name: str = "the date", zone: tzinfo | None = None) -> datetime:
    """Read a date, a time, `today`, `yesterday`, a Unix time, or a duration as that long ago.

    The result is aware. A date or time with no zone is in `zone`, by default the local one.
    """
    try:
        if isinstance(value, str):
            value = _moment(value, name, zone)
        if isinstance(value, datetime):
            # As a plain datetime, since pandas' subclass refuses to assume the local zone.
            return datetime.combine(value.date(), value.time(), value.tzinfo or zone).astimezone(
                UTC
            )
        if isinstance(value, date):
            return datetime.combine(value, time(), zone).astimezone(UTC)
        if not isinstance(value, timedelta) and _is_unix_time(value):
            return datetime.fromtimestamp(float(value), UTC)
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


def _moment(typed: str, name: str, zone: tzinfo | None) -> date | float:
    text = " ".join(typed.lower().split())
    if re.fullmatch(r"\d+(\.\d+)?", text) and _is_unix_time(float(text)):
        return float(text)
    length = "0" if text == "now" else re.sub(r"(?i)\sago\s*$", "", typed)
    if (ago := typed_seconds(length)) is not None:
        return datetime.now(UTC) - timedelta(seconds=ago)
    padded = _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", text)
    with suppress(ValueError):
        return datetime.fromisoformat(padded.upper().replace(" UTC", "Z"))
    clock: time | None = time()
    if found := _CLOCK.search(padded):
        padded, clock = padded[: found.start()] or "today", _clock(found[1])
    if clock is not None and (day := _day(padded, name, zone)):
        return datetime.combine(day, clock)
    raise ConfigurationError(
        f"{name} must be a date such as 2026-12-01 or a duration such as 7d, not {typed!r}"
    )


def _is_unix_time(value: object) -> bool:
    """From 2001 to a year ahead. As a duration, such a number would be over 30 years."""
    return isinstance(value, Real) and 1e9 <= float(value) <= datetime.now(UTC).timestamp() + _YEAR


def _clock(text: str) -> time | None:
    for spelling in _CLOCKS:
        with suppress(ValueError):
            return time(*strptime(text.replace(" ", ""), spelling)[3:6])
    return None


def _day(text: str, name: str, zone: tzinfo | None) -> date | None:
    today = _today(zone)
    if text in ("today", "yesterday"):
        return today - timedelta(days=text == "yesterday")
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|,", "", text)
    for spelling, year in product(_DAYS, ("", f" {today.year}")):
        try:
            day = date(*strptime(words + year, spelling)[:3])
        except ValueError:
            continue
        if year and day > today:
            raise ConfigurationError(f"{name} may be this year's or last year's: add the year")
        return day
    if parts := re.fullmatch(r"(\d\d?)[./-](\d\d?)[./-](\d{4})", text):
        low, high = sorted(map(int, parts.groups()[:2]))
        if high > 12 or high == low:  # it has only one reading
            with suppress(ValueError):
                return date(int(parts[3]), low, high)
    if _YEAR_LAST.match(text):
        raise ConfigurationError(f"{name} is ambiguous: write {text!r} year first, as 2026-12-01")
    return None


def _today(zone: tzinfo | None) -> date:
    return datetime.now(UTC).astimezone(zone).date()
