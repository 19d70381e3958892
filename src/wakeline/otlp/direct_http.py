"""A transport for the official OTLP/HTTP client, on `http.client`.

Its own uses requests, which takes a quarter of a short script's start-up to import, and three times
as long to post. So that is kept for what only it does: proxies, credentials and other certificates.
"""

import os
import re
import selectors
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPMessage
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies

from wakeline._runtime import otel_internals
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import exists
from wakeline.otlp.otel_variables import choice, for_signal, text

if TYPE_CHECKING:
    from ssl import SSLContext

# With no user, no dot at the end of its host, and nothing in its path to escape or resolve
_PLAIN_URL = re.compile(r"https?://[][\w.:-]+(?<!\.)(/[\w~-][\w.~-]*)*/?(\?[\w.~=&-]*)?", re.ASCII)
_FOR_REQUESTS = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NETRC")
_OTEL_FOR_REQUESTS = ("_CERTIFICATE", "_CREDENTIAL_PROVIDER")
_NETRC_FILES = ("~/.netrc", "~/_netrc")
_COMPRESSIONS = ("gzip", "deflate", "none")


def client(
    signal: str, url: str, timeout: float, session: object = None
) -> otel_internals.HttpClient | None:
    return otel_internals.http_client(
        signal,
        None if _needs_requests(url) else DirectHttp(),
        session,
        _headers(signal),
        endpoint=url,
        timeout=timeout,
        compression=choice(for_signal(signal, "COMPRESSION"), _COMPRESSIONS) or "none",
    )


def _needs_requests(url: str) -> bool:
    return bool(
        not _PLAIN_URL.fullmatch(url)
        or ".:" in url
        or any(map(os.environ.__contains__, _FOR_REQUESTS))
        or any(
            name.startswith("OTEL_") and name.endswith(_OTEL_FOR_REQUESTS) for name in os.environ
        )
        or any(map(exists, map(os.path.expanduser, _NETRC_FILES)))
        or getproxies().keys() - {"no"}
    )


def _headers(signal: str) -> Mapping[str, str]:
    if not (given := next(filter(None, map(text, for_signal(signal, "HEADERS"))), None)):
        return {}
    from opentelemetry.util.re import parse_env_headers

    return parse_env_headers(given, liberal=True)


class Result(NamedTuple):
    status_code: int | None = None
    reason: str | None = None
    error: Exception | None = None
    body: bytes = b""
    message: HTTPMessage = HTTPMessage()

    def content(self) -> bytes:
        return self.body

    def headers(self) -> HTTPMessage:
        return self.message


class DirectHttp:
    """Keeps its connection. The client tries again at once if that breaks during a request."""

    def __init__(self) -> None:
        self._idle: list[HTTPConnection] = []
        self._tls: SSLContext | None = None

    def request(
        self, method: str, url: str, *, headers: dict[str, str], timeout: float | None, data: bytes
    ) -> Result:
        connection = None
        try:
            parts = urlsplit(url)
            connection = self._idle.pop() if self._idle else self._connection(*parts[:2])
            connection.timeout = timeout
            if connection.sock and _has_spoken(connection):
                connection.close()
            if was_open := connection.sock:
                connection.sock.settimeout(timeout)
            else:
                connection.connect()
            target = (parts.path or "/") + (parts.query and f"?{parts.query}")
            # A server may refuse a body, and hang up before all of it is sent.
            with suppress(ConnectionError):
                connection.request(method, target, data, headers)
            response = connection.getresponse()
            if was_open and response.status == HTTPStatus.REQUEST_TIMEOUT:
                raise ConnectionResetError("the server closed the idle connection")
            result = Result(response.status, response.reason, None, response.read(), response.msg)
            self._idle.append(connection)
            connection = None
        except Exception as error:
            pass_on()
            return Result(error=error)
        finally:
            if connection:
                connection.close()
        return result

    def is_connection_error(self, error: Exception | None) -> bool:
        return isinstance(error, OSError | HTTPException)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    __del__ = close  # a forked child drops its copy

    def _connection(self, scheme: str, host: str) -> HTTPConnection:
        if scheme == "http":
            return HTTPConnection(host)
        import ssl
        from http.client import HTTPSConnection

        import certifi

        self._tls = self._tls or ssl.create_default_context(cafile=certifi.where())
        return HTTPSConnection(host, context=self._tls)


def _has_spoken(idle: HTTPConnection) -> bool:
    """Whatever a server sends between requests is a farewell, and no answer to the next one."""
    with selectors.DefaultSelector() as selector:
        selector.register(idle.sock, selectors.EVENT_READ)
        return bool(selector.select(0))
