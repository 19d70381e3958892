"""Spans that become the SDK's own only if somebody touches them.

Building the SDK's span, and checking each attribute, is about half of what a call costs. That is
wasted while the provider is wakeline's, with the SDK's defaults and no other processor. A test
holds both kinds of span to the same result.
"""

import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import SpanContext, SpanKind, TraceFlags

from wakeline._runtime.otel_internals import limits_of, scope_of


class LightSpan(trace.Span):
    """Its attributes are wakeline's own, and need no checking. Any other use goes to the SDK."""

    _wakeline_note = None  # which only other people's spans have
    _full: sdk.Span | None = None
    _ended_ns: int | None = None

    def __init__(
        self,
        tracer: sdk.Tracer,
        name: str,
        parent: SpanContext,
        kind: SpanKind,
        attributes: dict[str, Any],
        started_ns: int,
    ) -> None:
        self.tracer, self._started_ns = tracer, started_ns
        self._changing = threading.RLock()
        above = parent if parent.is_valid else None
        self._identity = _child_of(above, tracer)
        self._fields: dict[str, Any] = {
            "name": name,
            "context": self._identity,
            "parent": above,
            "kind": kind,
            "attributes": attributes,
            "resource": tracer.resource,
            "instrumentation_scope": scope_of(tracer),
        }

    def get_span_context(self) -> SpanContext:
        return self._identity

    def is_recording(self) -> bool:
        return self._ended_ns is None if self._full is None else self._full.is_recording()

    def end_if_untouched(
        self, attributes: dict[str, Any], ended_ns: int
    ) -> sdk.ReadableSpan | None:
        """End it with these further attributes, unless it has become the SDK's span."""
        with self._changing:
            if self._full is not None:
                return None
            self._ended_ns = ended_ns
            self._fields["attributes"].update(attributes)
        ended = sdk.ReadableSpan(**self._fields, start_time=self._started_ns, end_time=ended_ns)
        self.tracer.span_processor.on_end(ended)  # the host may have added one since the start
        return ended

    def in_full(self) -> sdk.Span:
        with self._changing:
            if self._full is None:
                is_open = self._ended_ns is None
                self._full = _FullSpan(
                    **self._fields,
                    limits=limits_of(self.tracer),
                    span_processor=self.tracer.span_processor if is_open else sdk.SpanProcessor(),
                )
                self._full.start(self._started_ns)
                if not is_open:
                    self._full.end(self._ended_ns)
            return self._full

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_wakeline")):
            raise AttributeError(name)
        return getattr(self.in_full(), name)

    @staticmethod
    def _forwarded(method: str) -> Callable[..., None]:
        def forward(self: "LightSpan", *args: Any, **kwargs: Any) -> None:
            getattr(self.in_full(), method)(*args, **kwargs)

        return forward

    add_event = _forwarded("add_event")
    add_link = _forwarded("add_link")
    end = _forwarded("end")
    record_exception = _forwarded("record_exception")
    set_attribute = _forwarded("set_attribute")
    set_attributes = _forwarded("set_attributes")
    set_status = _forwarded("set_status")
    update_name = _forwarded("update_name")


class _FullSpan(sdk.Span):
    """The SDK lets only a subclass be built by hand."""


_ROOT_FLAGS = TraceFlags(TraceFlags.SAMPLED | TraceFlags.RANDOM_TRACE_ID)


def _child_of(parent: SpanContext | None, tracer: sdk.Tracer) -> SpanContext:
    """As the default sampler has it: a new trace is sampled, and a child follows its parent."""
    ids = tracer.id_generator
    if parent is None:
        return SpanContext(ids.generate_trace_id(), ids.generate_span_id(), False, _ROOT_FLAGS)
    if (flags := parent.trace_flags) is not _ROOT_FLAGS:
        flags = TraceFlags(flags & _ROOT_FLAGS)
    return SpanContext(parent.trace_id, ids.generate_span_id(), False, flags, parent.trace_state)
