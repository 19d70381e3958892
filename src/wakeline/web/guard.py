"""What every request passes: its host, its origin, its token and its size."""

import hmac
import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TypeAlias
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeline.schema.errors import ConfigurationError
from wakeline.store import Store, active
from wakeline.web import ingest

# A `Response` is sent in place of the page, as to ask the person to sign in.
Verdict: TypeAlias = str | Response | None
Authorize: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]

INGEST_PATH = "/v1/traces"
ANY_ADDRESS = "*address*"  # among `hosts`: an IP address cannot be rebound as a name can
MAX_FORM_BYTES = 1 << 20

_READS = ("GET", "HEAD")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # with none, a browser would send its forms from no origin
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    """A page finds the person's name in `request.state.person`, and `read_only` beside it.

    Spans never reach the pages' router, so their token can open nothing else.
    """

    def __init__(
        self,
        pages: ASGIApp,
        explain: Callable[[Request, HTTPException], Response],
        receiver: ingest.Receiver,
        *,
        store: Store | None,
        authorize: Authorize,
        ingest_token: str | None,
        hosts: Collection[str] | None,
        read_only: bool,
    ) -> None:
        self._pages, self._explain, self._receiver = pages, explain, receiver
        self._store, self._authorize, self._ingest_token = store, authorize, ingest_token
        names = [hosts] if isinstance(hosts, str) else hosts
        self._hosts = None if names is None else set(map(_host_named, names))
        self._read_only = read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        if scope["type"] != "http":
            await self._pages(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # The host's own state stays readable, and is not changed.
        scope = {**scope, "state": dict(scope.get("state", {}))}
        request = Request(scope, receive)
        is_spans = own_path(request) == INGEST_PATH
        with active.using(self._store), suppress(ClientDisconnect):
            try:
                self._check_source(request)
                await (self._take_spans if is_spans else self._show_page)(request, send_guarded)
            except HTTPException as error:
                explain = ingest.refusal if is_spans else self._explain
                refusal = await run_in_threadpool(explain, request, error)
                await refusal(scope, receive, send_guarded)

    def _check_source(self, request: Request) -> None:
        if not self._knows(request.headers.get("host", "")):
            advice = "If it should, add the name with --allow-host, or to `hosts`."
            raise HTTPException(400, f"This server does not answer to that host name. {advice}")
        if request.method not in _READS and not _is_same_origin(request):
            raise HTTPException(403, "A request from another origin cannot change anything.")

    def _check_writable(self, request: Request) -> None:
        if self._read_only and request.method not in _READS:
            advice = "Use one that was started without --read-only."
            raise HTTPException(403, f"This server is read-only. {advice}")

    async def _take_spans(self, request: Request, send: Send) -> None:
        if not (self._ingest_token and matches(bearer(request), self._ingest_token)):
            advice = "Send the ingest token, as Authorization: Bearer TOKEN."
            raise HTTPException(401, advice, {"www-authenticate": "Bearer"})
        self._check_writable(request)
        answer = await self._receiver.receive(request, await _body(request, ingest.MAX_BYTES))
        await answer(request.scope, request.receive, send)

    async def _show_page(self, request: Request, send: Send) -> None:
        scope, body = request.scope, await _body(request, MAX_FORM_BYTES)
        found = await run_in_threadpool(self._authorize, Request(scope, _again(request, body)))
        if inspect.isawaitable(found):
            found = await found
        if isinstance(found, Response):
            await found(scope, request.receive, send)
            return
        # Only a name will do: `True` would put nobody on a decision.
        if not (isinstance(found, str) and found.strip()):
            raise HTTPException(403, "You are not allowed here. Sign in, then try again.")
        request.state.person, request.state.read_only = found, self._read_only
        self._check_writable(request)
        await self._pages(scope, _again(request, body), send)

    def _knows(self, header: str) -> bool:
        if self._hosts is None:
            return True
        with suppress(ValueError):
            name = urlsplit(f"//{header}").hostname or ""
            if name in self._hosts or (ANY_ADDRESS in self._hosts and ipaddress.ip_address(name)):
                return not set(header) & set("@/?#")
        return False


def _host_named(typed: str) -> str:
    """From a name, with or without a port, or from a whole address."""
    text = typed.strip().lower()
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    with suppress(ValueError):
        if name := urlsplit(text if "//" in text else f"//{text}").hostname:
            return name
    raise ConfigurationError(f"a host must be a name such as wakeline.example.com, not {typed!r}")


def _is_same_origin(request: Request) -> bool:
    """A browser says where a request comes from. A program says nothing, and has no cookie."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):  # sent over HTTPS, and to this machine
        return site in ("same-origin", "none")
    if (origin := headers.get("origin")) is None:
        return True
    # A proxy in front may have replaced the host. A page of another origin cannot set these.
    hosts = (headers.get(name, "").lower() for name in ("host", "x-forwarded-host"))
    return origin.lower().partition("://")[2] in filter(None, hosts)


async def _body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise HTTPException(413, f"The body is over {most >> 20} MiB. Send less at a time.")
    return bytes(body)


def _again(request: Request, body: bytes) -> Receive:
    """So that both `authorize` and the page can read the body."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return receive


def own_path(request: Request) -> str:
    """Without the prefix that the app is mounted under."""
    path, prefix = request.scope["path"], request.scope.get("root_path", "")
    return str(path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path)


def bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def matches(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))


async def form_of(request: Request) -> dict[str, str]:
    text = (await request.body()).decode(errors="replace")
    return dict(parse_qsl(text, keep_blank_values=True))
