"""Turn a template and its values into a page."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, pass_context
from jinja2.runtime import Context
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from wakeline.gates.approval_decisions import count_pending
from wakeline.reports import templating
from wakeline.schema import formats
from wakeline.schema.errors import StoreError
from wakeline.web.guard import own_path

# By name. The style sheets that the report has too lie beside its templates.
STATIC = {
    file.name: file
    for file in (*Path(__file__).with_name("static").iterdir(), *templating.STYLE_SHEETS)
}
MAX_NOTICE_LENGTH = 300  # quoted, it must fit a cookie

_NOTICE = "wakeline-notice"


def render(request: Request, template: str, /, status: int = 200, **values: Any) -> Response:
    # A refresh in the background must not use up the notice of a page that is on its way.
    waiting = None if "x-refresh" in request.headers else request.cookies.get(_NOTICE)
    tone, _, text = unquote(waiting or "").partition(":")
    page = _templates().get_template(template)
    html = page.render(request=request, notice=(tone, text) if text else None, **values)
    response = HTMLResponse(html.encode(errors="backslashreplace"), status)
    if waiting:
        response.delete_cookie(_NOTICE, url(request))
    return response


def redirect(request: Request, address: str, notice: str = "", tone: str = "good") -> Response:
    """The answer to a form. The next page shows the notice once, as `good`, `warn` or `bad`."""
    response = RedirectResponse(address, 303)
    if notice:
        value = quote(f"{tone}:{formats.printable(notice)[:MAX_NOTICE_LENGTH]}", safe="")
        response.set_cookie(_NOTICE, value, 60, path=url(request), httponly=True)
    return response


def url(request: Request, /, *segments: object, **query: object) -> str:
    """`url(request, "runs", id, step=3)`, under the app's prefix. Empty values are left out."""
    path = "/".join(quote(str(each), safe="", errors="replace") for each in segments)
    return f"{quote(request.scope.get('root_path', '').rstrip('/'))}/{path}{_query(query)}"


def here(request: Request, /, **changes: object) -> str:
    """This page's address, with some of its query changed, or dropped with None."""
    given = {name: request.query_params.getlist(name) for name in request.query_params}
    path = quote(own_path(request)[1:])
    for value in map(str, request.path_params.values()):  # a slash in an id is part of it
        path = path.replace(quote(value), quote(value, safe=""), 1)
    return url(request) + path + _query(given | changes)


def _query(query: dict[str, Any]) -> str:
    pairs = [
        (name, each)
        for name, value in query.items()
        for each in (value if isinstance(value, list | tuple) else [value])
        if each not in (None, "")
    ]
    return f"?{urlencode(pairs, errors='replace')}" if pairs else ""


@cache
def _templates() -> Environment:
    templates = templating.environment("wakeline.web")
    templates.globals.update(
        url=_with_request(url),
        here=_with_request(here),
        static=_with_request(_static),
        pending=_pending,
    )
    return templates


def _with_request(function: Any) -> Any:
    @pass_context
    def bound(context: Context, /, *args: object, **kwargs: object) -> Any:
        return function(context["request"], *args, **kwargs)

    return bound


def _static(request: Request, name: str) -> str:
    return url(request, "static", name, v=_version(name))


@cache
def _version(name: str) -> str:
    return hashlib.sha256(STATIC[name].read_bytes()).hexdigest()[:8]


def _pending() -> int | None:
    try:
        return count_pending()
    except StoreError:  # the page itself says so
        return None
