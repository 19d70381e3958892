"""The web app, from the extra `web`."""

from wakeline.web.application import app

__all__ = ["app"]
