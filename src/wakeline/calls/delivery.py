"""Hand the copy of a finished span to the store, the collector and the traces in memory."""

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span

from wakeline._runtime import otel_internals
from wakeline._runtime.settings import settings
from wakeline._runtime.state import runtime
from wakeline.calls import foreign
from wakeline.calls.light_spans import LightSpan
from wakeline.otlp.endpoint import Endpoint
from wakeline.otlp.plain_spans import EndedSpan, PlainSpan
from wakeline.otlp.span_queue import SpanQueue
from wakeline.pipeline import kept_traces, scope
from wakeline.pipeline.records import CallRecord


def take(copy: EndedSpan, span: Span, call: CallRecord) -> None:
    """For the span of a finished call, which alone knows what others have written on it."""
    if (to := runtime.find(SpanQueue)) is not None:
        export = type(copy) is PlainSpan or not _host_exports(span, to.endpoint)
        to.add(copy, export=export, digests=call.digests if to.stores else None)
    kept_traces.collect(copy, call)


def take_plain(span: ReadableSpan) -> None:
    """For someone else's span that stands for no call."""
    enclosing: CallRecord | None = getattr(span, scope.SPAN_TAG, None)
    keep = enclosing is not None and enclosing.run is not None and settings.host_spans != "none"
    if (to := runtime.find(SpanQueue)) is not None and (keep or settings.host_spans == "all"):
        copy = plain_copy(span, settings.content_on_spans)
        to.add(copy, keep=keep, export=not _host_exports(span, to.endpoint))
        if keep and enclosing:
            kept_traces.collect(copy, enclosing)


def plain_copy(span: ReadableSpan, keeps_content: bool) -> ReadableSpan:
    run = getattr(getattr(span, scope.SPAN_TAG, None), "run", None)
    from wakeline.pipeline import screening

    return screening.plain_copy(span, foreign.parent_of(span), run, keeps_content)


def _host_exports(span: object, endpoint: Endpoint | None) -> bool:
    """Whether the span's own provider sends it there. The host may add an exporter at any time."""
    if endpoint is None:
        return False
    if isinstance(span, LightSpan):
        processor: object = span.tracer.span_processor
    else:
        processor = otel_internals.processor_of(span)
    urls = otel_internals.otlp_endpoints(processor)
    return bool(urls) and any(map(endpoint.is_served_by, urls))
