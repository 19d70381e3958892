"""How figures are written for people, and how users' text is made safe for a terminal."""

import re
from datetime import datetime

UNKNOWN = "unknown"

# Control characters, line separators, overrides of the writing direction, and lone surrogates
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object, *, lines: bool = False) -> str:
    """Spell out what a terminal would obey. `lines` lets line breaks and tabs through."""

    def spell(match: re.Match[str]) -> str:
        return match[0] if lines and match[0] in "\n\t" else ascii(match[0])[1:-1]

    return _UNSAFE.sub(spell, str(text))


def format_cost(cost: float | None, partial: bool = False) -> str:
    """`$1.25` or `$0.00031`. A total that leaves something out ends in `+`."""
    if cost is None:
        return UNKNOWN
    if cost == 0 or abs(cost) >= 1:
        digits = f"{cost:,.2f}"
    else:
        decimals = 2 - int(f"{cost:.2e}".partition("e")[2])  # three significant digits
        digits = f"{cost:.{decimals}f}".rstrip("0").ljust(4, "0")
    return f"${digits}{'+' if partial else ''}"


def format_tokens(count: float | None, partial: bool = False) -> str:
    return UNKNOWN if count is None else f"{count:,.0f}{'+' if partial else ''}"


def format_duration(seconds: float | None) -> str:
    """`0.4ms`, `120ms`, `1.25s`, `3m 05s`, `2h 10m` or `3d 4h`."""
    if seconds is None:
        return UNKNOWN
    if seconds < 0.00995:
        return f"{seconds * 1000:.1f}ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.2f}s" if seconds < 9.995 else f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def format_time(moment: datetime) -> str:
    """In the local time zone."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_id(full: str) -> str:
    """The start of a generated id. One that a programmer chose is kept whole."""
    return full[:8] if re.fullmatch("[0-9a-f]{16,}", full) else full
