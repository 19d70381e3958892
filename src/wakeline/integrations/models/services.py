"""Who a client talks to. A compatible service is known by its host."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from wakeline.pricing.charges import PriceExtra
from wakeline.schema import attributes

_BY_HOST = {
    r"api\.anthropic\.com": "anthropic",
    r"api\.cerebras\.ai": "cerebras",
    r"api\.cohere\.(ai|com)": "cohere",
    r"api\.deepseek\.com": "deepseek",
    r"api\.fireworks\.ai": "fireworks",
    r"api\.groq\.com": "groq",
    r"api\.mistral\.ai": "mistral_ai",
    r"api\.openai\.com|\w+\.api\.openai\.com": "openai",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.together\.(xyz|ai)": "together",
    r"api\.x\.ai": "x_ai",
    r"(api\.)?ollama\.com": "ollama",
    r"(api\.)?openrouter\.ai": "openrouter",
    r"bedrock-(runtime|mantle)\..+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r".*aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r".+\.openai\.azure\.com": "azure.ai.openai",
}
_OLLAMA_PORT = 11434


class Service:
    def __init__(self, provider: str, url: str | None, attributes: dict[str, str | int]) -> None:
        self.provider = provider
        self.url = url  # without credentials or query
        self.attributes = attributes
        self.price_extra = PriceExtra(url)  # until a reply says more


@lru_cache(maxsize=1024)
def provider_at(host: str) -> str | None:
    return next((name for pattern, name in _BY_HOST.items() if re.fullmatch(pattern, host)), None)


@lru_cache(maxsize=256)
def service_at(url: str | None, provider: str) -> Service:
    """`provider` is the client's own, for a host that we do not know."""
    try:
        parts = urlsplit(url or "")
        host, port = parts.hostname, parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        host = None
    if not host:
        return Service(provider, None, {})
    return Service(
        provider_at(host) or ("ollama" if port == _OLLAMA_PORT else provider),
        f"{parts.scheme}://{host}{parts.path}",
        {attributes.SERVER_ADDRESS: host, attributes.SERVER_PORT: port},
    )
