"""What every request passes: its host, its origin, its token and its size."""

import hmac
import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from typing import TypeAlias
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeline.store import Store, active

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
    """A page finds the person's name in `request.state.person`, and `read_only` beside it."""

    def __init__(
        self,
        inner: ASGIApp,
        store: Store | None,
        authorize: Authorize,
        ingest_token: str | None,
        hosts: Collection[str] | None,
        explain: Callable[[Request, HTTPException], Response],
        *,
        read_only: bool,
    ) -> None:
        self._inner, self._store, self._authorize = inner, store, authorize
        self._ingest_token, self._explain, self._read_only = ingest_token, explain, read_only
        names = [hosts] if isinstance(hosts, str) else hosts
        self._hosts = None if names is None else {name.lower().strip("[]") for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        if scope["type"] != "http":
            await self._inner(scope, receive, send)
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
        try:
            instead = await self._refusal(request)
            with active.using(self._store):
                await (instead or self._inner)(scope, receive, send_guarded)
        except HTTPException as error:
            with active.using(self._store):
                refusal = await run_in_threadpool(self._explain, request, error)
            await refusal(scope, receive, send_guarded)

    async def _refusal(self, request: Request) -> Response | None:
        if not self._knows(request.headers.get("host", "")):
            raise HTTPException(400, "This server does not answer to that host name.")
        writes = request.method not in _READS
        if writes and not _is_same_origin(request):
            raise HTTPException(403, "A request from another origin cannot change anything.")
        if own_path(request) == INGEST_PATH:
            if not (self._ingest_token and matches(bearer(request), self._ingest_token)):
                advice = "Send the ingest token, as Authorization: Bearer TOKEN."
                raise HTTPException(401, advice, {"www-authenticate": "Bearer"})
        elif isinstance(person := await self._person(request), Response):
            return person
        else:
            request.state.person, request.state.read_only = person, self._read_only
        if writes and self._read_only:
            raise HTTPException(403, "This server is read-only.")
        return None

    async def _person(self, request: Request) -> str | Response:
        found = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(found):
            found = await found
        # Only a name will do: `True` would put nobody on a decision.
        if isinstance(found, Response) or (isinstance(found, str) and found.strip()):
            return found
        raise HTTPException(403, "You are not allowed here. Sign in, then try again.")

    def _knows(self, header: str) -> bool:
        if self._hosts is None:
            return True
        try:
            name = urlsplit(f"//{header}").hostname or ""
            if name in self._hosts:
                return "@" not in header
            return ANY_ADDRESS in self._hosts and bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _is_same_origin(request: Request) -> bool:
    """A browser says where a request comes from. A program says nothing, and has no cookie."""
    if site := request.headers.get("sec-fetch-site"):
        same = site in ("same-origin", "none")
        if not same or "origin" not in request.headers:
            return same
    if (origin := request.headers.get("origin")) is None:
        return True
    # A proxy in front may have replaced the host. A page of another origin cannot set these.
    hosts = (request.headers.get(name, "").lower() for name in ("host", "x-forwarded-host"))
    return origin.lower().partition("://")[2] in filter(None, hosts)


def own_path(request: Request) -> str:
    """Without the prefix that the app is mounted under."""
    path, prefix = request.scope["path"], request.scope.get("root_path", "")
    return str(path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path)


def bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def matches(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))


async def body_of(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise HTTPException(413, f"The body is over {most >> 20} MiB. Send less at a time.")
    return bytes(body)


async def form_of(request: Request) -> dict[str, str]:
    text = (await body_of(request, MAX_FORM_BYTES)).decode(errors="replace")
    return dict(parse_qsl(text, keep_blank_values=True))
