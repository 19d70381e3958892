"""Where higher floors, such as metrics, ask to be told. These fire whatever the sampler says."""

from collections.abc import Callable
from typing import Any

from wakeline.pipeline.records import CallRecord, LiveRun

# Each finished model, tool, guardrail, handoff or phase call.
executions: list[Callable[[CallRecord], None]] = []
# Each run, when a process stops working on it. `run.call` is that attempt's span.
runs: list[Callable[[LiveRun], None]] = []
# Retries, approvals, changes and the like, with their kind and data.
occurrences: list[Callable[[CallRecord | None, str, dict[str, Any]], None]] = []
# Each outermost run, when a wait for a person may have begun or ended in it.
standstills: list[Callable[[LiveRun], None]] = []
# Called when a gate needs the clients patched, as it may without `instrument()`.
patchers: list[Callable[[], None]] = []
# Called when a `SpanProcessor` has been made or shut down.
processors: list[Callable[[], None]] = []


def need_patches() -> None:
    for patch in patchers:
        patch()
