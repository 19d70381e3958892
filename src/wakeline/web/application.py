"""Put the pages and the receiver of spans behind the guard."""

import os
from collections.abc import Collection, Mapping

from starlette.routing import Router
from starlette.types import ASGIApp

from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import flag
from wakeline.store import active
from wakeline.web.guard import Authorize, Guard
from wakeline.web.ingest import Receiver
from wakeline.web.routes import ROUTES
from wakeline.web.routing import not_found, refusal


def app(
    store: str | os.PathLike[str] | None = None,
    *,
    authorize: Authorize,
    read_only: bool = False,
    hosts: Collection[str] | None = None,
    ingest_token: str | None = None,
    capture_content: bool | str | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
) -> ASGIApp:
    """An ASGI app that shows a store and acts on it. Mount it under any prefix.

    Args:
        store: A path or a `postgresql://` URL. By default, the one that the process uses.
        authorize: Gets Starlette's request, and returns the person's name or None. It may be
            async. The name goes on each decision.
        read_only: Refuse whatever would change anything, such as an upgrade of `store`.
        hosts: The only names that the `Host` header may have. By default, that is yours to check.
        ingest_token: Opens `POST /v1/traces`, and nothing else. By default
            `WAKELINE_INGEST_TOKEN`; with none, no spans are taken.
        capture_content: For the spans that it takes, as in `instrument()`. So is `prices`.
    """
    if not callable(authorize):
        raise ConfigurationError(f"authorize must be a function of the request, not {authorize!r}")
    read_only = flag("read_only", read_only)
    own = None if store is None else active.beside(store, may_upgrade=not read_only)
    if store is not None and own is None:
        raise ConfigurationError("the web app needs a store: give a path or a postgresql:// URL")
    token = ingest_token or os.environ.get("WAKELINE_INGEST_TOKEN", "").strip() or None
    return Guard(
        Router(ROUTES, default=not_found),
        refusal,
        Receiver(capture_content, prices),
        store=own,
        authorize=authorize,
        ingest_token=token,
        hosts=hosts,
        read_only=read_only,
    )
