"""Keep a trace's spans in memory, for `on_finish` and for `Run.trace` when there is no store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opentelemetry.sdk.trace import ReadableSpan

from wakeline.diagnostics.faults import contained, count_drop
from wakeline.events import bus
from wakeline.runs import audience
from wakeline.runs.execution import Execution
from wakeline.schema.rows import RunRow

MAX_SPANS = 10_000

# Each is given every span, as `wakeline.testing` needs.
watchers: list[Callable[[ReadableSpan], None]] = []


@dataclass
class _Kept:
    spans: list[ReadableSpan] = field(default_factory=list)
    runs: list[RunRow] = field(default_factory=list)


# By the outermost execution, so that a trace goes when nothing can ask for it any more.
_kept: WeakKeyDictionary[Execution, _Kept] = WeakKeyDictionary()


def collect(span: ReadableSpan, execution: Execution) -> None:
    """Take in a finished span, with its own execution or else the one that encloses it."""
    for watch in watchers:
        watch(span)
