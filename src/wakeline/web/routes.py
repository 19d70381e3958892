"""Every page and action."""

from starlette.routing import BaseRoute

from wakeline.web.rendering import render
from wakeline.web.routing import page, static_file

ROUTES: list[BaseRoute] = [
    page("/static/{name}", static_file),
    page("/pending", lambda request: render(request, "pending.html")),
]
