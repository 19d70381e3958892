"""`wakeline serve`."""

import ipaddress
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated
from urllib.parse import quote

import typer

from wakeline._runtime.settings import settings
from wakeline.api.fleet_verbs import login
from wakeline.cli.output import BAD_USAGE, fail, note, say
from wakeline.pricing.prices import prices_from_environment
from wakeline.schema import policy_file
from wakeline.store import active

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 4319,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also answer to this host name, as behind a proxy."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", envvar="WAKELINE_POLICY", help="Show its limits too."),
    ] = None,
) -> None:
    """See, search and approve in a browser, and take spans from any language.

    Example: wakeline serve --port 8080 --read-only
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        fail('serve needs the extra web: pip install "wakeline[web]"', BAD_USAGE)
    import uvicorn

    from wakeline import web
    from wakeline.web.guard import ANY_ADDRESS, INGEST_PATH
    from wakeline.web.sign_in import TokenSignIn

    token, ingest_token = _token("WAKELINE_TOKEN"), _token("WAKELINE_INGEST_TOKEN")
    if token == ingest_token:
        problem = "must differ, or an agent could approve its own calls"
        fail(f"WAKELINE_TOKEN and WAKELINE_INGEST_TOKEN {problem}", BAD_USAGE)
    if policy and policy.strip():
        settings.policy = policy_file.load(policy.strip())
    store = active.require_read_only() if read_only else active.require()
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except OSError as error:
        fail(f"cannot listen on {host}:{port}: {error.strerror}. Try another --port", BAD_USAGE)
    bound, port = listener.getsockname()[:2]
    hosts = {*_LOOPBACK, host, *(allow_host or ())}
    if not (listening := ipaddress.ip_address(bound)).is_loopback:
        hosts |= {ANY_ADDRESS, socket.gethostname()}
        note("Other machines can reach this, without encryption. Put a proxy with TLS in front.")
    application = web.app(
        authorize=TokenSignIn(token, login() or "operator"),
        read_only=read_only,
        hosts=hosts,
        ingest_token=ingest_token,
        prices=prices_from_environment(),
    )
    shown = "127.0.0.1" if listening.is_unspecified else host.strip("[]")
    url = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}"
    say(f"Open {url}/?token={quote(token, safe='')}", style="bold")
    say(f"The store is {store.location}{', read-only' * read_only}.")
    if not read_only:
        say(f"Spans go to {url}{INGEST_PATH}, with Authorization: Bearer {ingest_token}")
    sys.stdout.flush()
    # No access log, since the first address holds the token.
    config = uvicorn.Config(
        application, log_level="warning", access_log=False, timeout_graceful_shutdown=2
    )
    # uvicorn raises the signal again once it has stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _token(variable: str) -> str:
    return os.environ.get(variable, "").strip() or secrets.token_urlsafe(24)
