"""Every private name of OpenTelemetry's that wakeline uses.

Any release may rename one. So each is looked for before it is used, and where one is missing
wakeline says so once and takes a slower, public way.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from opentelemetry import context, metrics, trace
from opentelemetry.sdk import trace as sdk

from wakeline._runtime.faults import warn_once

_METRICS_API = "opentelemetry.metrics._internal"
_EXEMPLARS = "opentelemetry.sdk.metrics._internal.exemplar.exemplar_reservoir"


def _missing(name: str, instead: str) -> None:
    message = "This release of OpenTelemetry has no %s, so wakeline %s. Upgrade wakeline."
    warn_once(("private name", name), message, name, instead)


def _has(owner: object, *names: str, instead: str) -> bool:
    for name in names:
        if not hasattr(owner, name):
            _missing(name, instead)
            return False
    return True


def suppress_instrumentation() -> None:
    """For a thread of ours. Tracing its queries and requests would make spans without end."""
    name = "_SUPPRESS_INSTRUMENTATION_KEY"
    found = _has(context, name, instead="uses the plain key that instrumentations also read")
    key = getattr(context, name) if found else "suppress_instrumentation"
    context.attach(context.set_value(key, True))


# The global tracer provider

_TRACER_SLOT = ("_TRACER_PROVIDER", "_set_tracer_provider")
_HAS_TRACER_SLOT = all(hasattr(trace, name) for name in _TRACER_SLOT)


def global_tracer_provider() -> trace.TracerProvider | None:
    if _HAS_TRACER_SLOT:
        return trace._TRACER_PROVIDER
    provider = trace.get_tracer_provider()
    return None if type(provider) is trace.ProxyTracerProvider else provider


def tracer_provider_setter() -> str | None:
    """The function in `trace` that every way of setting it calls. None rules out `lend`."""
    found = _has(trace, *_TRACER_SLOT, instead="traces only with tracers made after instrument()")
    return _TRACER_SLOT[1] if found else None


def lend(provider: trace.TracerProvider | None) -> None:
    """Make it the global one, without using up the program's one turn to set that."""
    trace._TRACER_PROVIDER = provider


class FollowingTracer(trace.ProxyTracer):
    """Uses whichever provider is global at the time, where the API's proxy keeps the first."""

    def __init__(self, get: Callable[[trace.TracerProvider], trace.Tracer]) -> None:
        self._get = get
        self._known: tuple[object, trace.Tracer] = (None, trace.NoOpTracer())

    @property
    def _tracer(self) -> trace.Tracer:
        if (current := global_tracer_provider()) is not self._known[0]:
            self._known = (current, self._get(current) if current else trace.NoOpTracer())
        return self._known[1]

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracer.start_span(*args, **kwargs)

    if not hasattr(trace.ProxyTracer, "_tracer"):

        def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
            _missing("_tracer", "binds a decorated function to the provider of that moment")
            return self._tracer.start_as_current_span(*args, **kwargs)


# The global meter provider


def meter_provider_setter() -> tuple[object, str] | None:
    """The module and the function that every way of setting it calls."""
    api, name = sys.modules.get(_METRICS_API), "_set_meter_provider"
    return (api, name) if _has(api, name, instead="records metrics even if none is read") else None


def global_meter_provider() -> metrics.MeterProvider | None:
    api: Any = sys.modules.get(_METRICS_API)
    if _has(api, "_METER_PROVIDER", instead="asks the API for the meter provider"):
        return api._METER_PROVIDER  # type: ignore[no-any-return]
    provider = metrics.get_meter_provider()
    return None if "Proxy" in type(provider).__name__ else provider


def exemplar_module() -> str:
    """The module in which the metrics SDK draws random numbers."""
    if "opentelemetry.sdk.metrics" in sys.modules and _EXEMPLARS not in sys.modules:
        _missing("exemplar_reservoir", "lets exemplars draw from the program's random numbers")
    return _EXEMPLARS


@cache
def logs_module(name: str) -> Any:
    """OpenTelemetry 1.46 took the underscore, `{}` in `name`, out of these modules' names."""
    return import_module(name.format("" if find_spec("opentelemetry.logs") else "_"))


# Spans and their processors

scope_of = attrgetter("_instrumentation_scope")
limits_of = attrgetter("_span_limits")
_NO_LIMITS = "makes every span through the SDK, and takes length limits from the environment"


def shows_its_settings(tracer: sdk.Tracer) -> bool:
    """Whether `scope_of` and `limits_of` work for it."""
    scoped = _has(tracer, "_instrumentation_scope", instead="makes every span through the SDK")
    return scoped and _has(tracer, "_span_limits", instead=_NO_LIMITS)


def max_attribute_length(provider: object, otherwise: Callable[[], int | None]) -> int | None:
    is_sdks = isinstance(provider, sdk.TracerProvider)
    if is_sdks and not _has(provider, "_span_limits", instead=_NO_LIMITS):
        return otherwise()
    return getattr(getattr(provider, "_span_limits", None), "max_span_attribute_length", None)


class EndingProcessor(sdk.SpanProcessor):
    """Hands `ending` the span itself as it ends. `on_end` gets only a copy."""

    def __init__(self, ending: Callable[[sdk.Span], None]) -> None:
        self._ending = ending
        self._open: WeakValueDictionary[tuple[int, int], sdk.Span] | None = None
        if not _has(sdk.SpanProcessor, "_on_ending", instead="keeps a list of the open spans"):
            self._open = WeakValueDictionary()

    def on_start(self, span: sdk.Span, parent_context: context.Context | None = None) -> None:
        if self._open is not None:
            self._open[span.context.trace_id, span.context.span_id] = span

    def _on_ending(self, span: sdk.Span) -> None:
        self._ending(span)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        if self._open is not None:
            key = span.context.trace_id, span.context.span_id
            if (itself := self._open.pop(key, None)) is not None:
                self._ending(itself)


_MAY_REPEAT = "may send a span that the application's own exporter sends too"
_MULTI = (sdk.SynchronousMultiSpanProcessor, sdk.ConcurrentMultiSpanProcessor)


def processor_of(span: object) -> object:
    processor = getattr(span, "_span_processor", None)
    if processor is None and isinstance(span, sdk.Span):
        _missing("_span_processor", _MAY_REPEAT)
    return processor


def has_one_processor(processors: object) -> bool:
    return len(getattr(processors, "_span_processors", ())) == 1


def otlp_endpoints(processor: object) -> list[str]:
    """Where the official OTLP exporters behind a provider's processor send their spans."""
    if (members := getattr(processor, "_span_processors", None)) is None:
        if isinstance(processor, _MULTI):
            _missing("_span_processors", _MAY_REPEAT)
        return []
    found = []
    for member in members:
        exporter = getattr(member, "span_exporter", None)
        if exporter and type(exporter).__module__.startswith("opentelemetry.exporter.otlp"):
            known = _has(exporter, "_endpoint", instead=_MAY_REPEAT)
            found.append(exporter._endpoint if known else "")
    return found


# The official span exporters, which take spans and hide the collector's answer

_DECODES = "decodes its spans again for the official exporter"


_HTTP_EXPORTERS = "opentelemetry.exporter.otlp.proto.http"
HTTP_CLIENT = "opentelemetry.exporter.otlp.common.http"


class HttpClient(NamedTuple):
    """Both ways to send take ready bytes."""

    post: Callable[[bytes], Any]  # once. It returns the response
    export: Callable[[bytes], Any]  # with the official retries. Its result has `success`
    shutdown: Callable[[], None]


def http_client(
    signal: str, transport: object, session: object, headers: Mapping[str, str], **options: Any
) -> HttpClient | None:
    """What the official exporter builds for itself, without its import of protobuf.

    With no `transport`, it has the official one. `options` are `endpoint`, `timeout` and
    `compression`.
    """
    own, timeout = f"OTEL_EXPORTER_OTLP_{signal.upper()}", options["timeout"]
    credentials = f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{signal.upper()}_CREDENTIAL_PROVIDER"
    files = (f"{own}_{name}" for name in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"))
    try:
        if transport is None:
            settings = import_module(f"{_HTTP_EXPORTERS}._common")
            session = session or settings._load_session_from_envvar(credentials)
            transport = settings._build_transport(None, None, None, *files, session=session)
        http, usual = import_module(HTTP_CLIENT), import_module(_HTTP_EXPORTERS)._OTLP_HTTP_HEADERS
        options["compression"] = http.Compression.from_str(options["compression"])
        headers = {**{name.lower(): value for name, value in usual.items()}, **headers}
        client = http._OTLPHTTPClient(transport=transport, kind=signal, headers=headers, **options)
        submit, compress, export = client._submit, client._compress, client.export
    except (ImportError, AttributeError, TypeError) as error:
        name = getattr(error, "name", None) or "HTTP client of the known form"
        _missing(name, "sends through the official exporters, which is slower")
        return None
    return HttpClient(lambda request: submit(compress(request), timeout), export, client.shutdown)


class GrpcChannel(NamedTuple):
    call: Callable[[str, bytes], bytes]  # a method, once
    reconnect: Callable[[], None]
    retryable: frozenset[Any]


def grpc_channel(exporter: Any) -> GrpcChannel | None:
    names = "_channel _headers _timeout _initialize_channel_and_stub _retryable_error_codes"
    if not _has(exporter, *names.split(), instead=_DECODES):
        return None
    call, reconnect = partial(_call, exporter), partial(_reconnect, exporter)
    return GrpcChannel(call, reconnect, exporter._retryable_error_codes)


def _call(exporter: Any, method: str, request: bytes) -> Any:
    call = exporter._channel.unary_unary(method)
    return call(request, metadata=exporter._headers, timeout=exporter._timeout)


def _reconnect(exporter: Any) -> None:
    exporter._channel.close()
    exporter._initialize_channel_and_stub()
