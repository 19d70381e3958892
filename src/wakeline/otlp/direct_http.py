"""A transport for the official OTLP/HTTP client, on `http.client`.

Its own uses requests, which takes a quarter of a short script's start-up to import, and three times
as long to post. So that is kept for what only it does: proxies, credentials and other certificates.
"""

import os
import re
import ssl
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies

from wakeline._runtime import otel_internals
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import exists

_PLAIN_URL = re.compile(r"https?://[!-?A-~]+")  # with no user, and nothing to escape
_FOR_REQUESTS = re.compile(r"(REQUESTS|CURL)_CA_BUNDLE|NETRC|OTEL_\w+_(CERTIFICATE|CREDENTIAL_\w+)")
_NETRC_FILES = ("~/.netrc", "~/_netrc")


def client(
    signal: str, url: str, timeout: float, session: object = None
) -> otel_internals.HttpClient | None:
    needs_requests = (
        not _PLAIN_URL.fullmatch(url)
        or any(map(_FOR_REQUESTS.fullmatch, os.environ))
        or any(map(exists, map(os.path.expanduser, _NETRC_FILES)))
        or getproxies().keys() - {"no"}
    )
    transport = None if needs_requests else DirectHttp()
    return otel_internals.http_client(signal, url, transport, timeout, session)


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
    """Keeps its connection. The client tries again at once if that has gone stale."""

    def __init__(self) -> None:
        self._idle: list[HTTPConnection] = []
        self._tls: ssl.SSLContext | None = None

    def request(
        self, method: str, url: str, *, headers: dict[str, str], timeout: float | None, data: bytes
    ) -> Result:
        connection = None
        try:
            parts = urlsplit(url)
            connection = self._idle.pop() if self._idle else self._connection(*parts[:2])
            connection.timeout = timeout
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
        import certifi

        self._tls = self._tls or ssl.create_default_context(cafile=certifi.where())
        return HTTPSConnection(host, context=self._tls)
