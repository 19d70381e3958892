"""Every page and action."""

from starlette.routing import BaseRoute, Route

from wakeline.web import agent_pages, change_pages, cost_pages, inbox_pages, run_list, run_pages
from wakeline.web.rendering import render
from wakeline.web.routing import page, static_file

ROUTES: list[BaseRoute] = [
    Route("/static/{name}", static_file),  # also while the store is away
    page("/pending", lambda request: render(request, "pending.html")),
    *run_list.ROUTES,
    *inbox_pages.ROUTES,
    *cost_pages.ROUTES,
    *agent_pages.ROUTES,
    *change_pages.ROUTES,
    *run_pages.ROUTES,  # last, since a run's id may hold a slash
]
