"""`instrument()`'s options: from its arguments, else the environment, else their defaults."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from wakeline._runtime.faults import warn_once
from wakeline.calls.span_hook import HostSpans
from wakeline.events.subscribe import check_subscriber
from wakeline.integrations import registry
from wakeline.otlp import endpoint as endpoints
from wakeline.schema.errors import ConfigurationError

STANDARD_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_YES, _NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
# Whether content goes on spans, and whether in log events.
_CONTENT_MODES = {
    "no_content": (False, False),
    "span_only": (True, False),
    "event_only": (False, True),
    "span_and_event": (True, True),
    **dict.fromkeys(_YES, (True, False)),
    **dict.fromkeys(_NO, (False, False)),
}


@dataclass(frozen=True)
class Options:
    service_name: str | None
    endpoint: endpoints.Endpoint | None
    store: Any
    tracer_provider: Any
    meter_provider: Any
    content_on_spans: bool
    content_in_events: bool
    redact: Callable[[str], str] | None
    metrics: bool
    integrations: Any
    prices: Mapping[str, Mapping[str, float]] | None
    observer: Callable[[Any], object] | None
    approver: Any
    log: Any
    diagnostics: Any
    stream_usage: bool
    host_spans: HostSpans | None


def resolve(given: Mapping[str, Any]) -> Options:
    """Raises `ConfigurationError`, naming the argument or the variable, for one that is wrong."""

    def option(name: str) -> tuple[str, Any]:
        if name in given:
            return name, given[name]
        variable = f"WAKELINE_{name.upper()}"
        return variable, os.environ.get(variable, "").strip() or None

    for name in ("redact", "approver"):
        if name in given and not callable(given[name]):
            raise ConfigurationError(f"{name} must be a function, not {given[name]!r}")
    for name, method in (("tracer_provider", "get_tracer"), ("meter_provider", "get_meter")):
        if name in given and not hasattr(given[name], method):
            raise ConfigurationError(
                f"{name} must be an OpenTelemetry provider, not {given[name]!r}"
            )
    if "observer" in given:
        check_subscriber(given["observer"], "observer")
    source, service_name = option("service_name")
    if not isinstance(service_name, str | None):
        raise ConfigurationError(f"{source} must be text, not {service_name!r}")
    if (integrations := option("integrations")[1]) is not None:
        registry.resolve(integrations)
    on_spans, in_events = _content(*option("capture_content"))
    return Options(
        service_name=service_name,
        endpoint=endpoints.resolve(given.get("endpoint")),
        store=option("store")[1] if "store" in given else None,
        tracer_provider=given.get("tracer_provider"),
        meter_provider=given.get("meter_provider"),
        content_on_spans=on_spans,
        content_in_events=in_events,
        redact=given.get("redact"),
        metrics=_flag(*option("metrics"), default=True),
        integrations=integrations,
        prices=_prices(*option("prices")),
        observer=given.get("observer"),
        approver=given.get("approver"),
        log=option("log")[1],
        diagnostics=option("diagnostics")[1],
        stream_usage=_flag(*option("stream_usage"), default=False),
        host_spans=_host_spans(*option("host_spans")),
    )


def _word(value: object) -> str:
    return str(value).strip().lower().replace("-", "_")


def _flag(source: str, value: object, *, default: bool) -> bool:
    if value is None:
        return default
    if _word(value) not in _YES + _NO:
        raise ConfigurationError(f"{source} must be true or false, not {value!r}")
    return _word(value) in _YES


def _content(source: str, value: object) -> tuple[bool, bool]:
    valid = "true, false, NO_CONTENT, SPAN_ONLY, EVENT_ONLY or SPAN_AND_EVENT"
    if value is not None:
        if _word(value) not in _CONTENT_MODES:
            raise ConfigurationError(f"{source} must be {valid}, not {value!r}")
        return _CONTENT_MODES[_word(value)]
    # Other libraries read this variable too, so a value that we do not know is no reason to fail.
    standard = _word(os.environ.get(STANDARD_CONTENT_VARIABLE, "")) or "no_content"
    if standard not in _CONTENT_MODES:
        message = "%s should be %s, not %r; content stays off."
        warn_once(STANDARD_CONTENT_VARIABLE, message, STANDARD_CONTENT_VARIABLE, valid, standard)
    return _CONTENT_MODES.get(standard, (False, False))


def _prices(source: str, value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ConfigurationError(f"{source} is not valid JSON: {error}") from None


def _host_spans(source: str, value: object) -> HostSpans | None:
    if value is not None and _word(value) not in get_args(HostSpans):
        raise ConfigurationError(f"{source} must be all, runs or none, not {value!r}")
    return None if value is None else cast(HostSpans, _word(value))
