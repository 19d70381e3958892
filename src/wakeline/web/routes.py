"""Every page and action."""

from starlette.routing import BaseRoute

ROUTES: list[BaseRoute] = []
