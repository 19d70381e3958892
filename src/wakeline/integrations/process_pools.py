"""A process pool's worker serves whoever submits, and never the run that happened to fork it.

A task joins the submitter's run if the worker was forked with a copy of it, and so obeys its gates.
Otherwise the runs that the task opens are children of the submitter's.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from opentelemetry import context, trace

from wakeline._runtime import forks
from wakeline.pipeline import scope
from wakeline.pipeline.records import NO_LABELS, CallRecord, Labels

# The standard library's, and the copies of it that Celery and pathos use.
_LIBRARIES = ("multiprocessing", "billiard", "multiprocess")
_POOLS = {
    "concurrent.futures.process",
    *(f"{library}.{module}" for library in _LIBRARIES for module in ("pool", "managers")),
}

_Key = tuple[int, int]

# In a worker: its copies of the calls that were open where it was forked.
_inherited: dict[_Key, CallRecord] = {}


class _Submitter(NamedTuple):
    calls: list[_Key]  # innermost first
    labels: Labels
    span: trace.SpanContext


def carrying(here: scope.Snapshot, work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, in a form that can be pickled, tied to the code that submits it."""
    execution = here.execution
    run = execution.run if execution else None
    labels = (here.labels or NO_LABELS)._replace(next_run_id=None, taps=())
    submitter = _Submitter(
        [_key(each) for each in execution.outwards()] if execution else [],
        labels._replace(parent_run_id=run.id) if run else labels,
        trace.get_current_span(here.otel).get_span_context(),
    )
    return partial(_work_for, submitter, work)


def _work_for(submitter: _Submitter, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    execution = next((_inherited[key] for key in submitter.calls if key in _inherited), None)
    otel = trace.set_span_in_context(trace.NonRecordingSpan(submitter.span))
    before = scope.swap(scope.Snapshot(execution, submitter.labels, otel))
    try:
        return work(*args, **kwargs)
    finally:
        scope.swap(before)


def _key(execution: CallRecord) -> _Key:
    return id(execution), execution.started_ns  # a fork keeps addresses


def _is_a_pools_fork(frame: FrameType | None) -> bool:
    """Read from the stack, since a pool may fork before anything is patched."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module in _POOLS:
            return True
        if module not in (__name__, forks.__name__) and module.partition(".")[0] not in _LIBRARIES:
            return False
        frame = frame.f_back
    return False


def _leave_the_run() -> None:
    if not _is_a_pools_fork(inspect.currentframe()):
        return
    if execution := scope.current():
        _inherited.update((_key(each), each) for each in execution.outwards())
    scope.borrowed.set(None)
    scope.swap(scope.Snapshot(None, None, context.Context()))


forks.register(in_child=_leave_the_run)
