"""The view of a run that its own code gets."""

import time
from typing import TYPE_CHECKING

from wakeline.pipeline import kept_traces, run_scores, scope
from wakeline.pipeline.records import LiveRun
from wakeline.schema.limits import amount
from wakeline.store.oversight_tables import checkpoint_record

if TYPE_CHECKING:
    from wakeline.reports.trace import Trace
    from wakeline.schema.oversight import Checkpoint


class Run:
    """What `with wakeline.agent(...) as run` and `current_run()` give."""

    __slots__ = ("_run",)

    def __init__(self, run: LiveRun) -> None:
        self._run = run

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def trace(self) -> "Trace":
        """All that the run has done so far."""
        if self._run.store is None:
            return kept_traces.trace_of(self._run)
        from wakeline.reports.reading import get_trace

        return get_trace(self.id)

    @property
    def latest_checkpoint(self) -> "Checkpoint | None":
        """The last `checkpoint()`, also from an earlier attempt at this run."""
        return checkpoint_record(self._run.checkpoint)

    def progress(self, fraction: float) -> None:
        """Say how much of the job is done, from 0 to 1, so that risk can judge the pace."""
        run = self._run
        amount("progress()", fraction, most=1)
        run_scores.progressed(run, fraction, time.time_ns())
        run.save()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, agent={self._run.agent!r})"


def current_run() -> Run | None:
    """The innermost run that encloses the caller."""
    execution = scope.current()
    return Run(execution.run) if execution and execution.run else None
