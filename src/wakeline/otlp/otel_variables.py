"""Read the standard `OTEL_*` variables that the SDK would raise an error for.

Other programs read them too. As the specification asks, letter case does not matter, an empty one
is unset, and a value that cannot be used is ignored with a warning.
"""

import math
import os
from collections.abc import Collection
from functools import partial
from importlib import import_module
from typing import Any

from wakeline._runtime.faults import warn_once
from wakeline._runtime.paths import exists

OTLP = "OTEL_EXPORTER_OTLP"
_DEFAULT_COUNT_LIMIT = 128
_UNLIMITED = -1  # the SDK's `UNSET`
_DEFAULT_TIMEOUT, _MAX_TIMEOUT = 10.0, 86_400.0


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def ignore(name: str, usable: str) -> None:
    warn_once((name, text(name)), "wakeline ignores %s=%r: it takes %s.", name, text(name), usable)


def for_signal(signal: str, setting: str) -> tuple[str, str]:
    """The names of an OTLP setting, the stronger first."""
    return f"{OTLP}_{signal.upper()}_{setting}", f"{OTLP}_{setting}"


def choice(names: Collection[str], usable: Collection[str]) -> str | None:
    for name in filter(text, names):
        if (value := text(name).lower()) in usable:
            return value
        ignore(name, " or ".join(usable))
    return None


def positive(names: Collection[str], unit: str) -> float | None:
    for name in filter(text, names):
        try:
            value = float(text(name))
        except ValueError:
            value = math.nan
        if value > 0:
            return value
        ignore(name, f"a number of {unit} above 0")
    return None


def exporter_options(signal: str, protocol: str) -> dict[str, Any]:
    """Arguments for an official exporter, in place of the variables that it would fail on."""
    timeout = positive(for_signal(signal, "TIMEOUT"), "seconds") or _DEFAULT_TIMEOUT
    options: dict[str, Any] = {"timeout": min(timeout, _MAX_TIMEOUT)}
    if protocol == "grpc":
        from grpc import Compression

        gzip = choice(for_signal(signal, "COMPRESSION"), ("gzip", "none")) == "gzip"
        options["compression"] = Compression.Gzip if gzip else Compression.NoCompression
    for setting in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"):
        name = next(filter(text, for_signal(signal, setting)), None)
        if name and not exists(os.environ[name]):
            message = "wakeline cannot find the file that %s names: %r"
            warn_once((name, text(name)), message, name, os.environ[name])
        elif name and setting == "CERTIFICATE" and protocol == "http":
            options |= _trusting(os.environ[name])
    return options


def _trusting(certificate: str) -> dict[str, Any]:
    """requests prefers `REQUESTS_CA_BUNDLE` to a session's certificate, but not to a request's."""
    if any(name.startswith("OTEL_PYTHON_EXPORTER_OTLP_HTTP") for name in os.environ):
        return {}  # a credential provider makes the session
    session = import_module("requests").Session()
    session.request = partial(session.request, verify=certificate)
    return {"session": session}


def span_limits() -> dict[str, int]:
    """The arguments of the SDK's `SpanLimits`."""
    limits = _attribute_limits()
    count, length = limits.values()
    return limits | {
        "max_events": _limit("SPAN_EVENT_COUNT", _DEFAULT_COUNT_LIMIT),
        "max_links": _limit("SPAN_LINK_COUNT", _DEFAULT_COUNT_LIMIT),
        "max_span_attributes": _limit("SPAN_ATTRIBUTE_COUNT", count),
        "max_event_attributes": _limit("EVENT_ATTRIBUTE_COUNT", count),
        "max_link_attributes": _limit("LINK_ATTRIBUTE_COUNT", count),
        "max_span_attribute_length": _limit("SPAN_ATTRIBUTE_VALUE_LENGTH", length),
    }


def log_record_limits() -> dict[str, int]:
    """The arguments of the SDK's `LogRecordLimits`, which has no word for unlimited."""
    limits = _attribute_limits(unlimited=2**31)
    count, length = limits.values()
    return limits | {
        "max_log_record_attributes": _limit("LOGRECORD_ATTRIBUTE_COUNT", count),
        "max_log_record_attribute_length": _limit("LOGRECORD_ATTRIBUTE_VALUE_LENGTH", length),
    }


def _attribute_limits(unlimited: int = _UNLIMITED) -> dict[str, int]:
    return {
        "max_attributes": _limit("ATTRIBUTE_COUNT", _DEFAULT_COUNT_LIMIT),
        "max_attribute_length": _limit("ATTRIBUTE_VALUE_LENGTH", unlimited),
    }


def _limit(of: str, default: int) -> int:
    name = f"OTEL_{of}_LIMIT"
    if text(name).isdecimal():
        return min(int(text(name)), 2**31)
    if text(name):
        ignore(name, "a whole number, 0 or more")
    return default
