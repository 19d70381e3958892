"""Whether an Ollama model runs on the user's own machines, where nobody bills it."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".svc", ".home.arpa")


@lru_cache(maxsize=256)
def runs_locally(model: str, url: str | None) -> bool:
    """With no URL, the server is Ollama's default one. That passes cloud models on."""
    if model.lower().endswith(("-cloud", ":cloud")):
        return False
    host = urlsplit(url or "").hostname or "localhost"
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)
