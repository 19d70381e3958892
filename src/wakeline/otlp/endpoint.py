"""Where telemetry goes: an option or the standard variables, as one URL for each signal."""

import re
from hashlib import sha256
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import urlsplit

from wakeline._runtime.faults import warn_once
from wakeline.otlp import otel_variables
from wakeline.otlp.otel_variables import OTLP
from wakeline.schema.errors import ConfigurationError

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

Signal = Literal["traces", "metrics", "logs"]
Protocol = Literal["http", "grpc"]

SIGNALS: tuple[Signal, ...] = ("traces", "metrics", "logs")
GRPC_PORT = 4317
# The last two are the names that the Python SDK gives to its own exporters.
_OTLP_EXPORTERS = {"otlp", "otlp_proto_http", "otlp_proto_grpc"}
_SIGNAL_PATH = re.compile(r"/*(/v1/(traces|metrics|logs)/*)*$")


class Destination(NamedTuple):
    """One signal's address, ready for the `endpoint=` of the official exporter."""

    url: str
    protocol: Protocol

    def __repr__(self) -> str:
        return f"Destination({self.label!r}, {self.protocol!r})"

    @property
    def label(self) -> str:
        """The URL without the parts that may hold a credential."""
        parts = urlsplit(self.url if "://" in self.url else f"//{self.url}")
        scheme = f"{parts.scheme}://" if parts.scheme else ""
        path = re.sub(r"[^/]{20,}", "***", parts.path)
        return f"{scheme}{parts.netloc.rpartition('@')[2]}{path}"

    @property
    def key(self) -> str:
        """Names the destination in the outbox. A changed password leaves it the same."""
        address = re.sub(r"//[^/]*@", "//", self.url, count=1)
        return sha256(f"{self.protocol} {address}".encode("utf-8", "replace")).hexdigest()[:32]


class LogTarget:
    """The runtime holds one while logs go to our endpoint. `log_export` is loaded on first use."""

    def __init__(self, destination: Destination, resource: "Resource | None") -> None:
        self.destination, self.resource = destination, resource


class Endpoint(NamedTuple):
    """A signal that is switched off, or has no address, is None."""

    traces: Destination | None
    metrics: Destination | None
    logs: Destination | None
    from_otel_variables: bool

    def is_served_by(self, theirs: str) -> bool:
        """Whether a host's OTLP span exporter with this URL sends to this collector too."""
        if not self.traces:
            return False
        # The standard variables are the host's settings, whichever port its exporter has taken.
        return self.from_otel_variables or _address(theirs) == _address(self.traces.url)


def resolve(endpoint: str | None = None, *, strict: bool = False) -> Endpoint | None:
    """The argument, else WAKELINE_ENDPOINT, else the OTEL_EXPORTER_OTLP_* variables.

    Those may be meant for another program, so an unusable one raises an error only if `strict`.
    """
    if endpoint is not None and not isinstance(endpoint, str):
        raise ConfigurationError(f"endpoint must be a URL, not {type(endpoint).__name__}")
    source, named = "endpoint", (endpoint or "").strip()
    if not named:
        source, named = "WAKELINE_ENDPOINT", otel_variables.text("WAKELINE_ENDPOINT")
    found = {signal: _choose(signal, source, named, strict) for signal in SIGNALS}
    if not any(found.values()):
        return None
    return Endpoint(found["traces"], found["metrics"], found["logs"], not named)


def _address(url: str) -> str:
    return url.split("://", 1)[-1].rstrip("/")


def _choose(signal: Signal, source: str, url: str, strict: bool) -> Destination | None:
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    exporters = set(otel_variables.text(variable).lower().replace(",", " ").split())
    if exporters == {"none"}:
        return None
    if url:
        return _destination(signal, source, url, exact=False)
    if others := exporters - _OTLP_EXPORTERS - {"none"}:
        message = "wakeline itself exports only OTLP, and leaves %s in %s to the application."
        warn_once((variable, *sorted(others)), message, ", ".join(sorted(others)), variable)
    own, shared = otel_variables.for_signal(signal, "ENDPOINT")
    source = own if otel_variables.text(own) else shared
    if not (url := otel_variables.text(source)) or (exporters and not exporters & _OTLP_EXPORTERS):
        return None
    try:
        return _destination(signal, source, url, exact=source == own)
    except ConfigurationError as error:
        if strict:
            raise
        warn_once(str(error), "wakeline sends nothing to that endpoint: %s", error)
        return None


def _destination(signal: Signal, source: str, url: str, *, exact: bool) -> Destination:
    scheme, port = _check(source, url)
    parts = urlsplit(url if scheme else f"//{url}")
    protocol = _protocol(signal) or ("grpc" if port == GRPC_PORT else "http")
    if scheme in ("grpc", "grpcs"):
        protocol, scheme = "grpc", "https" if scheme == "grpcs" else "http"
    if protocol == "grpc":
        if "@" in parts.netloc:
            raise ConfigurationError(f"{source}: gRPC takes credentials from {OTLP}_HEADERS only")
        return Destination(f"{scheme}://{parts.netloc}" if scheme else parts.netloc, protocol)
    if not scheme:
        raise ConfigurationError(f"{source} must start with http:// or https://")
    # The specification has a signal's own variable used as it is.
    path = parts.path if exact else f"{_SIGNAL_PATH.sub('', parts.path)}/v1/{signal}"
    return Destination(parts._replace(path=path, fragment="").geturl(), protocol)


def _check(source: str, url: str) -> tuple[str, int | None]:
    """Return the scheme and the port. No message quotes the URL, which may hold a password."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        port = parts.port
    except ValueError:
        raise ConfigurationError(f"{source} has a host or a port that is not valid") from None
    if parts.scheme not in ("", "http", "https", "grpc", "grpcs"):
        raise ConfigurationError(f"{source} must be an http(s) URL, not {parts.scheme}://")
    if not parts.hostname or re.search(r"[\s\x00-\x1f]", url):
        raise ConfigurationError(f"{source} must be a URL such as http://localhost:4318")
    return parts.scheme, port


def _protocol(signal: Signal) -> Protocol | None:
    names = otel_variables.for_signal(signal, "PROTOCOL")
    chosen = otel_variables.choice(names, ("grpc", "http/protobuf", "http/json", "http"))
    if chosen == "http/json":
        warn_once(chosen, "wakeline cannot send http/json, and sends http/protobuf in its place.")
    return None if chosen is None else "grpc" if chosen == "grpc" else "http"
