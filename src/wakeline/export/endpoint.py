"""Where telemetry goes: an option or the standard variables, as one URL for each signal."""

import os
import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal
from urllib.parse import urlsplit

from wakeline.schema.errors import ConfigurationError

Signal = Literal["traces", "metrics", "logs"]
Protocol = Literal["http", "grpc"]

SIGNALS: tuple[Signal, ...] = ("traces", "metrics", "logs")
GRPC_PORT = 4317
_OTLP = "OTEL_EXPORTER_OTLP"
_SIGNAL_PATH = re.compile(r"/*(/v1/(traces|metrics|logs)/*)*$")


@dataclass(frozen=True)
class Destination:
    """One signal's address, ready for the `endpoint=` of the official exporter."""

    url: str = field(repr=False)
    protocol: Protocol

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


@dataclass(frozen=True)
class Endpoint:
    """A signal that is switched off, or has no address, is None."""

    traces: Destination | None
    metrics: Destination | None
    logs: Destination | None
    from_otel_variables: bool


def resolve(endpoint: str | None = None) -> Endpoint | None:
    """The argument, else WAKELINE_ENDPOINT, else the OTEL_EXPORTER_OTLP_* variables."""
    if endpoint is not None and not isinstance(endpoint, str):
        raise ConfigurationError(f"endpoint must be a URL, not {type(endpoint).__name__}")
    source, named = "endpoint", (endpoint or "").strip()
    if not named:
        source, named = "WAKELINE_ENDPOINT", _variable("WAKELINE_ENDPOINT")
    found = {signal: _destination(signal, source, named) for signal in SIGNALS}
    if not any(found.values()):
        return None
    return Endpoint(found["traces"], found["metrics"], found["logs"], not named)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _destination(signal: Signal, source: str, url: str) -> Destination | None:
    exporters = _variable(f"OTEL_{signal.upper()}_EXPORTER").lower()
    if exporters == "none" or (exporters and "otlp" not in exporters and not url):
        return None
    exact = False
    if not url:
        source = f"{_OTLP}_{signal.upper()}_ENDPOINT"
        if not (exact := bool(_variable(source))):
            source = f"{_OTLP}_ENDPOINT"
        if not (url := _variable(source)):
            return None

    scheme, port = _check(source, url)
    parts = urlsplit(url if scheme else f"//{url}")
    protocol = _protocol(signal) or ("grpc" if port == GRPC_PORT else "http")
    if scheme in ("grpc", "grpcs"):
        protocol, scheme = "grpc", "https" if scheme == "grpcs" else "http"
    if protocol == "grpc":
        if "@" in parts.netloc:
            raise ConfigurationError(f"{source}: gRPC takes credentials from {_OTLP}_HEADERS only")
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
    for name in (f"{_OTLP}_{signal.upper()}_PROTOCOL", f"{_OTLP}_PROTOCOL"):
        match _variable(name).lower():
            case "":
                continue
            case "grpc":
                return "grpc"
            case "http/protobuf" | "http":
                return "http"
            case other:
                raise ConfigurationError(f"{name} must be grpc or http/protobuf, not {other!r}")
    return None
