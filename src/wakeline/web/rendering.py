"""Turn a template and its values into a page."""

import hashlib
import json
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from wakeline.gates.approval_decisions import count_pending
from wakeline.schema import formats
from wakeline.schema.errors import StoreError
from wakeline.web.guard import own_path

STATIC = Path(__file__).with_name("static")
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
    return url(request, *own_path(request).split("/")[1:]) + _query(given | changes)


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
    templates = Environment(
        loader=PackageLoader("wakeline.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(
        url=_with_request(url),
        here=_with_request(here),
        static=_with_request(_static),
        pending=_pending,
    )
    templates.filters.update(
        money=partial(_figure, formats.format_cost, "a call of unknown cost"),
        tokens=partial(_figure, formats.format_tokens, "a call of unknown usage"),
        duration=formats.format_duration,
        number="{:,}".format,
        percent=lambda share: formats.UNKNOWN if share is None else f"{share:.0%}",
        plural=formats.plural,
        short=formats.short_id,
        words=lambda name: str(name).replace("_", " "),
        json=partial(json.dumps, indent=2, ensure_ascii=False, default=str),
        time=_time,
        ago=partial(_time, form="ago"),
    )
    return templates


def _with_request(function: Any) -> Any:
    @pass_context
    def bound(context: Context, /, *args: object, **kwargs: object) -> Any:
        return function(context["request"], *args, **kwargs)

    return bound


def _visible(value: object) -> object:
    """Spell out control characters in users' text. Our own markup passes as it is."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return formats.printable(value.replace("\r\n", "\n"), lines=True)
    return value


def _figure(write: Any, left_out: str, value: float | None, is_partial: bool = False) -> Markup:
    if value is None:
        return Markup('<span class="muted">{}</span>').format(formats.UNKNOWN)
    if is_partial:
        marked = Markup('<span class="partial" title="At least. It leaves out {}.">{}</span>')
        return marked.format(left_out, write(value, True))
    return Markup.escape(write(value))


def _time(moment: datetime, form: str = "full") -> Markup:
    """The script puts it in the reader's time zone."""
    marked = Markup('<time datetime="{}" data-form="{}">{}</time>')
    return marked.format(moment.isoformat(), form, f"{moment:%Y-%m-%d %H:%M:%S %Z}")


def _static(request: Request, name: str) -> str:
    return url(request, "static", name, v=_version(name))


@cache
def _version(name: str) -> str:
    return hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8]


def _pending() -> int | None:
    try:
        return count_pending()
    except StoreError:  # the page itself says so
        return None
