"""Values that say which request is being served, and when. Each attempt at a run has new ones."""

import re
import time
from datetime import UTC, datetime
from uuid import UUID

from wakeline._runtime.interrupts import suppress

RECENT_SECONDS = 600

_ID_NAME = r"(?i)(^|[-_])(((req|request|trace|span|correlation)[-_]?|r)id|traceparent|nonce)$"
_GENERATED = r"(?i)[0-9a-f]{8}|(?=[a-z]*\d)(?=\d*[a-z])[0-9a-z]{16}"
_TIMER_NAME = r"(?i)start|beg[aiu]n|deadline|now|time|^t0$"


def is_mark(name: str, value: object) -> bool:
    """Whether it is a request's generated id, or a reading of the clock from just now."""
    if type(value) is int or type(value) is float:
        return _is_epoch(value) or _is_timer(name, value)
    if type(value) is datetime:
        return _is_now(value)
    if type(value) is str and len(value) <= 128:
        with suppress(ValueError):
            return _is_now(datetime.fromisoformat(value))
        return bool(re.search(_ID_NAME, name) and re.search(_GENERATED, value))
    return type(value) is UUID and re.search(_ID_NAME, name) is not None


def _is_epoch(number: float) -> bool:
    now = time.time()
    return any(_is_near(number, now, per_second) for per_second in (1, 1e3, 1e6, 1e9))


def _is_timer(name: str, number: float) -> bool:
    """A monotonic clock's readings can be as small as amounts of money, so the name must agree."""
    is_near = _is_near(number, time.monotonic(), 1 if type(number) is float else 1e9)
    is_fine = round(number, 4) != number if type(number) is float else number > 1e9
    return is_near and is_fine and re.search(_TIMER_NAME, name) is not None


def _is_near(number: float, now: float, per_second: float) -> bool:
    return (now - RECENT_SECONDS) * per_second < number < (now + RECENT_SECONDS) * per_second


def _is_now(moment: datetime) -> bool:
    """One without a zone may be local, or in UTC."""
    with suppress(ValueError, OverflowError, OSError):  # a year that the platform cannot convert
        either = moment, moment.replace(tzinfo=moment.tzinfo or UTC)
        return any(_is_near(each.timestamp(), time.time(), 1) for each in either)
    return False
