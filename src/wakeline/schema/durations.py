"""Durations as people type them."""

import logging
import re
from functools import lru_cache

_UNITS = {
    spelling: length
    for length, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w wk week weeks",
        30 * 86400: "mo month months",
        365 * 86400: "y yr year years",
    }.items()
    for spelling in spellings.split()
}
_TERM = r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)[\s,]*"


def typed_seconds(typed: str) -> float | None:
    """Read `90s`, `1h30m`, `7d` or `2 weeks`. None for any other text, a bare number included."""
    text = typed.strip().lower()
    if text == "0":
        return 0
    terms = re.findall(_TERM, text)
    if not terms or re.sub(_TERM, "", text) or any(unit not in _UNITS for _, unit in terms):
        return None
    # Elsewhere a capital M is a month. Beside hours or seconds, as in 1H30M, it is clear.
    if re.search(r"\d\s*M(?![A-Za-z])", typed) and not {"h", "s"} & {unit for _, unit in terms}:
        _say_once_that_m_is_minutes(typed.strip())
    return sum(float(count) * _UNITS[unit] for count, unit in terms)


@lru_cache
def _say_once_that_m_is_minutes(typed: str) -> None:
    message = "wakeline reads the M in %r as minutes. Write mo for months, or m for minutes."
    logging.getLogger("wakeline").warning(message, typed)
