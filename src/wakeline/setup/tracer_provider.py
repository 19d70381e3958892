"""Join the host's tracer provider, or stand in for it until it has one.

The global provider can be set only once. So wakeline never uses up that turn: a host that sets
its own later gets no warning, keeps its spans, and is joined then.
"""

import os
import re
import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, Tracer, TracerProvider, sampling
from opentelemetry.util.types import Attributes

from wakeline._runtime import randomness
from wakeline._runtime.faults import warn_once
from wakeline._runtime.settings import settings
from wakeline.calls.span_hook import SpanHook
from wakeline.integrations.patching import Patches
from wakeline.otlp import otel_variables
from wakeline.schema.attributes import SCOPE
from wakeline.schema.version import __version__

_TUNES_SPANS = re.compile(r"OTEL_(TRACES_SAMPLER|\w+_LIMIT|PYTHON_SDK_\w+)")

_joined: "weakref.WeakSet[Any]" = weakref.WeakSet()


class StandIn(trace.ProxyTracerProvider):
    """A proxy, so that code which asks "is a provider set yet?" still hears no."""

    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _FollowingTracer(lambda provider: provider.get_tracer(*args, **kwargs))

    def add_span_processor(self, processor: SpanProcessor) -> None:
        settings.light_tracer = None  # a processor expects the SDK's spans, from their start
        self.provider.add_span_processor(processor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.provider, name)


class _FollowingTracer(trace.ProxyTracer):
    """Uses whichever provider is global at the time, where the API's proxy keeps the first."""

    def __init__(self, get: Callable[[trace.TracerProvider], trace.Tracer]) -> None:
        self._get = get
        self._known: tuple[object, trace.Tracer] = (None, trace.NoOpTracer())

    @property
    def _tracer(self) -> trace.Tracer:
        current = trace._TRACER_PROVIDER
        if current is not self._known[0]:
            provider = current.provider if isinstance(current, StandIn) else current
            self._known = (current, self._get(provider or trace.NoOpTracerProvider()))
        return self._known[1]


class _AlwaysRecord(sampling.AlwaysRecordSampler):
    """Before SDK 1.46, a span that is recorded but not sampled loses its first attributes."""

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: trace.SpanKind | None = None,
        attributes: Attributes = None,
        *args: Any,
        **kwargs: Any,
    ) -> sampling.SamplingResult:
        result = super().should_sample(
            parent_context, trace_id, name, kind, attributes, *args, **kwargs
        )
        if result.decision is sampling.Decision.RECORD_AND_SAMPLE:
            return result
        return sampling.SamplingResult(result.decision, attributes, result.trace_state)


def host_provider() -> trace.TracerProvider | None:
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider


def build(resource: Resource, *, sampled: bool = True) -> TracerProvider:
    """The sampler decides what is exported. The store gets every span."""
    provider = TracerProvider(
        sampler=None if sampled else sampling.ALWAYS_OFF,
        resource=resource,
        shutdown_on_exit=False,
        id_generator=randomness.Ids(),
        span_limits=SpanLimits(**otel_variables.span_limits()),
    )
    if provider.sampler is not sampling.ALWAYS_ON:
        provider.sampler = _AlwaysRecord(provider.sampler)
    join(provider)
    return provider


def light_tracer(tracer: trace.Tracer) -> Tracer | None:
    """`tracer`, of a provider that `build` made, if no variable has changed how it makes spans."""
    tuned = any(_TUNES_SPANS.fullmatch(name) for name in os.environ)
    return tracer if isinstance(tracer, Tracer) and not tuned else None


def join(provider: Any) -> None:
    if provider not in _joined and hasattr(provider, "add_span_processor"):
        _joined.add(provider)
        randomness.private_tracer(provider.get_tracer(SCOPE, __version__))  # the SDK keeps it
        provider.add_span_processor(SpanHook())


def stand_in(
    provider: TracerProvider, patches: Patches, on_host: Callable[[trace.TracerProvider], None]
) -> None:
    def set_by_host(wrapped: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        before = trace._TRACER_PROVIDER
        wrapped(*args, **kwargs)
        if (host := trace._TRACER_PROVIDER) is not before and host is not None:
            on_host(host)

    def step_aside() -> None:
        if isinstance(trace._TRACER_PROVIDER, StandIn):
            trace._TRACER_PROVIDER = None

    if otel_variables.text("OTEL_CONFIG_FILE"):
        warn_once("OTEL_CONFIG_FILE", "wakeline does not read OTEL_CONFIG_FILE.")
    trace._TRACER_PROVIDER = StandIn(provider)
    patches.wrap(trace, "_set_tracer_provider", set_by_host)
    patches.on_undo(step_aside)


def resource_for(service_name: str | None, default_name: str) -> Resource:
    named = {"service.name": service_name} if service_name else {}
    resource = Resource.create(named)
    if str(resource.attributes.get("service.name", "")).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": default_name}))
    return resource


def max_attribute_length(provider: object) -> int | None:
    limits = getattr(provider, "_span_limits", None)
    return getattr(limits, "max_span_attribute_length", None)
