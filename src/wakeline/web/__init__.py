"""The web app, from the extra `web`."""

try:
    from wakeline.web.application import app
except ModuleNotFoundError as error:
    advice = 'the web app needs the extra web: pip install "wakeline[web]"'
    raise ModuleNotFoundError(f"{advice} ({error})", name=error.name) from None

__all__ = ["app"]
