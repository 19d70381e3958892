"""Contain wakeline's own errors, and count what it had to drop."""

import logging
import traceback
from collections import Counter, deque
from types import TracebackType

from wakeline._runtime.interrupts import is_interrupt

logger = logging.getLogger("wakeline")

MAX_DISTINCT_WARNINGS = 1000

# The latest contained errors. The tests fail on any.
contained_errors: deque[tuple[str, BaseException]] = deque(maxlen=20)
# How many spans, events, log entries and so on were lost, by what they were.
drops: Counter[str] = Counter()
# The same, until a metric has counted them.
unmeasured_drops: Counter[str] = Counter()
# The same by cause as well, until the store has taken note.
unrecorded_drops: Counter[tuple[str, str]] = Counter()
_warned: set[object] = set()


def warn_once(key: object, message: str, *args: object) -> None:
    if key not in _warned and len(_warned) < MAX_DISTINCT_WARNINGS:
        _warned.add(key)
        logger.warning(message, *args, stacklevel=2)


def report(doing: str, error: BaseException) -> None:
    """Log an error of our own, once. Its message is left out, since it may quote content.

    What a signal handler raised is the program's, and is raised again.
    """
    if is_interrupt(error):
        raise error
    contained_errors.append((doing, error))
    key = (doing, type(error))
    if key not in _warned:
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        message = "wakeline hit %s while %s; your program was not affected.\n%s"
        warn_once(key, message, type(error).__name__, doing, frames)


class contained:
    """`with contained("ending a span"):` keeps an error in the block from reaching the host."""

    __slots__ = ("doing",)

    def __init__(self, doing: str) -> None:
        self.doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        if isinstance(error, Exception):
            report(self.doing, error)
            return True
        return False


def count_drop(what: str, cause: str, count: int = 1) -> None:
    """Record a loss. `what` is a plural noun from a fixed set, as it becomes a metric label."""
    drops[what] += count
    unmeasured_drops[what] += count
    if len(unrecorded_drops) < MAX_DISTINCT_WARNINGS:
        unrecorded_drops[what, cause[:500]] += count
    warn_once((what, cause), "wakeline is dropping %s: %s", what, cause)


def forget() -> None:
    """Start afresh, so that each warning can be given again."""
    _warned.clear()
    drops.clear()
    unmeasured_drops.clear()
    unrecorded_drops.clear()
    contained_errors.clear()
