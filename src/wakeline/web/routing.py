"""How a plain function becomes a page or an action, and an error becomes a page."""

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from wakeline.schema import errors
from wakeline.store import active
from wakeline.web.guard import form_of
from wakeline.web.rendering import STATIC, render

Form = dict[str, str]

_STATUSES = {
    errors.RunNotFound: 404,
    errors.ApprovalNotFound: 404,
    errors.InvalidTransition: 409,
    errors.StoreError: 503,
}
_TITLES = {
    403: "That is not allowed",
    404: "Not found",
    409: "Nothing was changed",
    503: "The store cannot be reached",
}


def page(path: str, show: Callable[[Request], Response]) -> Route:
    """Answers GET. Like an action, it runs in a thread, so it may wait for the store."""

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(_answer, show, request)

    return Route(path, endpoint)


def action(path: str, act: Callable[[Request, Form], Response]) -> Route:
    """Answers POST, usually with `redirect`."""

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(_answer, act, request, await form_of(request))

    return Route(path, endpoint, methods=["POST"])


def _answer(function: Callable[..., Response], request: Request, *form: Form) -> Response:
    # Answered here, or the handlers of an app that this one is mounted in would do so.
    try:
        if (store := active.require()).engine.is_gone():  # it would read as empty
            raise errors.StoreError(
                f"the store at {store.location} was deleted or moved. "
                "Put it back, or run an agent to start a new one."
            )
        return function(request, *form)
    except HTTPException as error:
        return refusal(request, error)
    except errors.WakelineError as error:
        status = next((_STATUSES[kind] for kind in _STATUSES if isinstance(error, kind)), 400)
        return refusal(request, HTTPException(status, str(error)))


def refusal(request: Request, error: HTTPException) -> Response:
    """A page for a person who is signed in, and plain text for anyone else."""
    status = error.status_code
    if not (hasattr(request.state, "person") and "text/html" in request.headers.get("accept", "")):
        text = error.detail.encode(errors="backslashreplace")
        return PlainTextResponse(text, status, error.headers)
    title = _TITLES.get(status, "That cannot be done")
    return render(request, "error.html", status, code=status, title=title, message=error.detail)


async def not_found(*_: object) -> None:
    raise HTTPException(404, "No page has this address. Check the link, or start from the runs.")


def static_file(request: Request) -> Response:
    if file := STATIC.get(request.path_params["name"]):
        # Its address holds a hash of its content.
        return FileResponse(file, headers={"cache-control": "private, max-age=31536000"})
    return refusal(request, HTTPException(404, "No file has this name. Reload the page."))
