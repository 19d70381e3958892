"""Spans that become the SDK's own only if somebody touches them.

Building the SDK's span, and checking each attribute, is about half of what a call costs. That is
wasted while the provider is wakeline's, with the SDK's defaults and no other processor. A test
holds both kinds of span to the same result.
"""

from _thread import RLock
from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import DEFAULT_TRACE_STATE, INVALID_SPAN, SpanContext, SpanKind, TraceFlags

from wakeline._runtime.otel_internals import has_one_processor, limits_of, scope_of
from wakeline._runtime.settings import settings
from wakeline.otlp.plain_spans import EndedSpan, PlainSpan, readable
from wakeline.pipeline.records import CallRecord

# Its key in OpenTelemetry's context
(CURRENT_SPAN,) = trace.set_span_in_context(INVALID_SPAN, context.Context())
_ROOT_FLAGS = TraceFlags(TraceFlags.SAMPLED | TraceFlags.RANDOM_TRACE_ID)


def current_span() -> trace.Span:
    """`trace.get_current_span()`, without its slow check of the type where that is ours."""
    if settings.light_tracer:
        span: Any = context.get_current().get(CURRENT_SPAN, INVALID_SPAN)
        if type(span) is LightSpan or span is INVALID_SPAN:
            return span
    return trace.get_current_span()


class LightSpan(trace.Span):
    """Its attributes are wakeline's own, and need no checking. Any other use goes to the SDK."""

    _wakeline_note = None  # which only other people's spans have

    def __init__(
        self,
        tracer: sdk.Tracer,
        call: CallRecord,
        name: str,
        parent: SpanContext,
        kind: SpanKind,
        attributes: dict[str, Any],
    ) -> None:
        """As the default sampler has it: a new trace is sampled, and a child follows its parent."""
        ids, (trace_id, _, _, flags, state, has_parent) = tracer.id_generator, parent[:6]
        if not has_parent:
            trace_id, flags, state = ids.generate_trace_id(), _ROOT_FLAGS, DEFAULT_TRACE_STATE
        elif flags is not _ROOT_FLAGS:
            flags = TraceFlags(flags & _ROOT_FLAGS)
        self.context = own = SpanContext(trace_id, ids.generate_span_id(), False, flags, state)
        above, resource, scope = parent if has_parent else None, tracer.resource, scope_of(tracer)
        self._plain = PlainSpan(
            name, own, above, kind, attributes, resource, scope, call.started_ns
        )
        self.tracer = tracer
        self._wakeline_execution: CallRecord | None = call  # `scope.SPAN_TAG`
        self._full: sdk.Span | None = None
        self._changing = RLock()

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return self._plain.end_time is None if self._full is None else self._full.is_recording()

    def end_if_untouched(self, attributes: dict[str, Any], ended_ns: int) -> EndedSpan | None:
        """End it with these further attributes, unless it has become the SDK's span.

        What comes back is still plain only if no processor of the host's has seen it.
        """
        plain, processors = self._plain, self.tracer.span_processor
        with self._changing:
            if self._full is not None:
                return None
            plain.end_time = ended_ns
            plain.attributes |= attributes
        if has_one_processor(processors):
            return plain
        processors.on_end(ended := readable(plain))  # the host has added one since the start
        return ended

    def in_full(self) -> sdk.Span:
        with self._changing:
            if self._full is None:
                plain = self._plain
                is_open = plain.end_time is None
                full = _FullSpan(
                    **plain.fields(),
                    limits=limits_of(self.tracer),
                    span_processor=self.tracer.span_processor if is_open else sdk.SpanProcessor(),
                )
                full.start(plain.start_time)
                if not is_open:
                    full.end(plain.end_time)
                self._full = full  # last, or an interrupt would leave one that never started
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
