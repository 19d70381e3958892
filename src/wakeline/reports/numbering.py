"""A trace's steps, which every view numbers alike."""

from wakeline.schema.enums import RUN_KINDS
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.formats import plural
from wakeline.schema.runs import SpanRecord, TraceRecord


def is_step(span: SpanRecord, trace: TraceRecord) -> bool:
    """Every span is one, but for the attempts of the trace's own run."""
    return not (trace.run and span.kind in RUN_KINDS and span.run_id == trace.run_id)


def steps_of(trace: TraceRecord) -> dict[int, SpanRecord]:
    """By their numbers, from 1, in the order of the tree."""
    return dict(enumerate((span for span in trace.spans if is_step(span, trace)), 1))


def step(trace: TraceRecord, number: int) -> SpanRecord:
    steps = steps_of(trace)
    if number not in steps:
        has = plural(len(steps), "step")
        raise ConfigurationError(f"there is no step {number}: this trace has {has}, from 1")
    return steps[number]
