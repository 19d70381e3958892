"""Which execution is open here, and which labels apply, across tasks, threads and generators."""

import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from opentelemetry import context, trace

from wakeline.pipeline.records import NO_LABELS, CallRecord, Labels, LiveRun
from wakeline.schema.enums import Kind
from wakeline.schema.errors import WakelineError
from wakeline.schema.labels import merged

# The attribute by which a recording span points at the execution that it belongs to.
SPAN_TAG = "_wakeline_execution"


class Snapshot(NamedTuple):
    execution: CallRecord | None
    labels: Labels | None
    otel: context.Context


# Our own variables, not OpenTelemetry's context: a host that swaps that must not shed a budget.
open_execution: ContextVar[CallRecord | None] = ContextVar("wakeline.execution", default=None)
open_labels: ContextVar[Labels | None] = ContextVar("wakeline.labels", default=None)
# What a bare thread took from the code that started it. Such a thread may be a worker that
# lives on, so the loan passes to a run's parent when it ends, and ends with the outermost.
borrowed: ContextVar[Snapshot | None] = ContextVar("wakeline.borrowed", default=None)
lenders: list[Callable[[], Snapshot | None]] = []  # one, once greenlets are in use


class _Default:
    labels: Labels = NO_LABELS


# For code in no call and no `context`, on any thread. The pytest marker sets it during a test.
default = _Default()
# Blocks that are open in generators, by frame. A server may take each step in a fresh context.
_in_generators: dict[FrameType, list[Snapshot]] = {}
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Detached(CallRecord):
    """The open execution inside `context(detached=True)`. It hides all that began before it."""


def tie_to_generator(frame: FrameType | None) -> Callable[[], None] | None:
    """If the block just entered from `frame` is in a generator, keep it current there.

    Returns what undoes that.
    """
    frame = block_frame(frame)
    if frame is None or not frame.f_code.co_flags & _GENERATOR:
        return None
    execution = open_execution.get() or current()
    here = Snapshot(execution, labels(execution), context.get_current())
    blocks = _in_generators.setdefault(frame, [])
    blocks.append(here)

    def untie() -> None:
        blocks[:] = [each for each in blocks if each is not here]
        if not blocks:
            _in_generators.pop(frame, None)

    return untie


def block_frame(frame: FrameType | None) -> FrameType | None:
    """A block in a context manager is really in whoever uses that."""
    while frame and (_is_contextlib(frame) or _is_contextlib(frame.f_back)):
        frame = frame.f_back
    return frame


def _is_contextlib(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__") == "contextlib"


def generator_block() -> Snapshot | None:
    """The innermost open block of a generator that is running here, if the context has lost it."""
    frame: FrameType | None = sys._getframe() if _in_generators else None
    while frame is not None:
        if blocks := _in_generators.get(frame):
            block, ours = blocks[-1], open_execution.get()
            if ours is None:
                return block
            # What began after the block was opened inside it, or was detached from it.
            is_newer = block.execution and block.execution.started_ns > ours.started_ns
            return block if is_newer else None
        frame = frame.f_back
    return None


def _loan() -> Snapshot | None:
    loan = borrowed.get() or (lenders[0]() if lenders else None)
    if loan is None or (lender := loan.execution) is None:
        return None
    if not (lender.run.call if lender.run else lender).ended_ns:
        return loan
    for run in lender.run.lineage if lender.run else ():
        if not run.call.ended_ns:
            return loan._replace(execution=run.call, labels=run.labels)
    return None


def current(span: trace.Span | None = None) -> CallRecord | None:
    """The innermost open execution, or run. `span` is the current span, if already at hand."""
    ours = open_execution.get()
    if _in_generators and (block := generator_block()):
        ours = block.execution
    tagged: CallRecord | None = getattr(span or trace.get_current_span(), SPAN_TAG, None)
    if tagged is not None and (ours is None or tagged.started_ns > ours.started_ns):
        return tagged
    if ours is None and (loan := _loan()):
        return loan.execution
    return None if type(ours) is Detached else ours


def labels(parent: CallRecord | None) -> Labels:
    found = open_labels.get()
    if found is None and _in_generators and (block := generator_block()):
        found = block.labels
    if found is None and (lenders or borrowed.get()) and (loan := _loan()):
        found = loan.labels
    if parent is None or found is None:
        return found or (parent.labels if parent else default.labels)
    known = parent.labels
    if known is found:
        return found
    # A run may know more than `context` said: from an earlier attempt, or from its framework.
    return found._replace(
        conversation_id=found.conversation_id or known.conversation_id,
        user_id=found.user_id or known.user_id,
        case=found.case or known.case,
        version=found.version or known.version,
        custom=merged(known.custom, found.custom),
    )


def labels_here() -> Labels | None:
    found = labels(current())
    return None if found is NO_LABELS else found


@contextmanager
def filled_in(earlier: Labels | None) -> Iterator[None]:
    """Inside, what the present labels leave out comes from `earlier`."""
    if earlier is None:
        yield
        return
    outer, here = open_labels.get(), labels(current())
    both = Labels._make(now or then for now, then in zip(here, earlier, strict=True))
    open_labels.set(both._replace(custom=merged(earlier.custom, here.custom), taps=here.taps))
    try:
        yield
    finally:
        open_labels.set(outer)


def detached() -> Snapshot:
    """No call, no span and no labels."""
    nothing = Detached(Kind.PHASE, "detached")
    nothing.started_ns = time.time_ns()
    return Snapshot(nothing, NO_LABELS, trace.set_span_in_context(trace.INVALID_SPAN))


def snapshot() -> Snapshot:
    return Snapshot(open_execution.get(), open_labels.get(), context.get_current())


def swap(wanted: Snapshot) -> Snapshot:
    """Make `wanted` current and return what was.

    It uses no tokens, since a generator may be resumed or closed in another task's context.
    """
    before = snapshot()
    open_execution.set(wanted.execution)
    open_labels.set(wanted.labels)
    context.attach(wanted.otel)
    return before


def enclosing_run(caller: str) -> LiveRun:
    execution = current()
    if execution is None or execution.run is None:
        raise WakelineError(f"{caller} needs a run: call it inside an agent or a workflow")
    return execution.run
