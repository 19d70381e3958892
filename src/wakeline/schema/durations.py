"""Durations as people type them."""

import re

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
    return sum(float(count) * _UNITS[unit] for count, unit in terms)
