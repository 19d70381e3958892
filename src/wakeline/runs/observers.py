"""Where higher floors, such as metrics, ask to be told. These fire whatever the sampler says."""

from collections.abc import Callable
from typing import Any

from wakeline.runs.execution import Execution
from wakeline.runs.run import LiveRun

# Each finished model, tool, guardrail, handoff or phase call.
executions: list[Callable[[Execution], None]] = []
# Each run, when a process stops working on it. `run.call` is that attempt's span.
runs: list[Callable[[LiveRun], None]] = []
# Retries, approvals, changes and the like, with their kind and data.
occurrences: list[Callable[[Execution | None, str, dict[str, Any]], None]] = []
# Called when a gate needs the clients patched, as it may without `instrument()`.
patchers: list[Callable[[], None]] = []


def need_patches() -> None:
    for patch in patchers:
        patch()
