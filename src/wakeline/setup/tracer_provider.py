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

from wakeline._runtime import otel_internals, randomness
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
        def get(current: trace.TracerProvider) -> trace.Tracer:
            provider = current.provider if isinstance(current, StandIn) else current
            return provider.get_tracer(*args, **kwargs)

        return otel_internals.FollowingTracer(get)

    def add_span_processor(self, processor: SpanProcessor) -> None:
        settings.light_tracer = None  # a processor expects the SDK's spans, from their start
        self.provider.add_span_processor(processor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.provider, name)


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
    if tuned or not isinstance(tracer, Tracer):
        return None
    return tracer if otel_internals.shows_its_settings(tracer) else None


def join(provider: Any) -> None:
    if provider not in _joined and hasattr(provider, "add_span_processor"):
        _joined.add(provider)
        randomness.private_tracer(provider.get_tracer(SCOPE, __version__))  # the SDK keeps it
        provider.add_span_processor(SpanHook())


def stand_in(
    provider: TracerProvider, patches: Patches, on_host: Callable[[trace.TracerProvider], None]
) -> trace.Tracer:
    """Be the global provider until `on_host` is told of the host's. Returns wakeline's tracer."""
    if otel_variables.text("OTEL_CONFIG_FILE"):
        warn_once("OTEL_CONFIG_FILE", "wakeline does not read OTEL_CONFIG_FILE.")
    ours = StandIn(provider)
    if (setter := otel_internals.tracer_provider_setter()) is None:
        _answer_in_its_place(ours, patches, on_host)
        return ours.get_tracer(SCOPE, __version__)

    def set_by_host(wrapped: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        before = otel_internals.global_tracer_provider()
        wrapped(*args, **kwargs)
        if (host := otel_internals.global_tracer_provider()) is not before and host is not None:
            on_host(host)

    def step_aside() -> None:
        if isinstance(otel_internals.global_tracer_provider(), StandIn):
            otel_internals.lend(None)

    otel_internals.lend(ours)
    patches.wrap(trace, setter, set_by_host)
    patches.on_undo(step_aside)
    return provider.get_tracer(SCOPE, __version__)


def _answer_in_its_place(
    ours: StandIn, patches: Patches, on_host: Callable[[trace.TracerProvider], None]
) -> None:
    """The public way. The host's provider is noticed when somebody next asks for one."""
    hosts: list[trace.TracerProvider] = []

    def get(wrapped: Callable[[], trace.TracerProvider], *_: object) -> trace.TracerProvider:
        if isinstance(provider := wrapped(), trace.ProxyTracerProvider):
            return ours
        if not hosts:
            hosts.append(provider)
            on_host(provider)
        return provider

    patches.wrap(trace, "get_tracer_provider", get)


def resource_for(service_name: str | None, default_name: str) -> Resource:
    named = {"service.name": service_name} if service_name else {}
    resource = Resource.create(named)
    if str(resource.attributes.get("service.name", "")).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": default_name}))
    return resource


def max_attribute_length(provider: object) -> int | None:
    return otel_internals.max_attribute_length(
        provider, lambda: SpanLimits(**otel_variables.span_limits()).max_span_attribute_length
    )
