"""Tell from a POST's path and body whether it asks a model, and in which format."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from wakeline.integrations import cohere, ollama
from wakeline.integrations.anthropic.messages_api import Messages
from wakeline.integrations.gemini import EmbedContent, GenerateContent
from wakeline.integrations.models.exchange import Exchange, Unread
from wakeline.integrations.models.fields import NOTHING, Fields, fields, items, word
from wakeline.integrations.models.http import decoded
from wakeline.integrations.models.services import provider_at, service_at
from wakeline.integrations.openai.chat import Chat, Completion
from wakeline.integrations.openai.embeddings import Embeddings
from wakeline.integrations.openai.responses import Responses


class Shape(NamedTuple):
    ending: str  # of the path
    reader: type[Exchange]
    maker: str
    prompts: tuple[str, ...]  # the body has one of these fields
    plain: bool = False  # other services use such paths too, so the request must name a model


_RESPONSES_PROMPTS = ("input", "prompt", "instructions", "previous_response_id", "conversation")
_SHAPES = (
    Shape("/api/chat", ollama.Chat, "ollama", ("messages",), plain=True),
    Shape("/api/generate", ollama.Generate, "ollama", ("prompt", "images"), plain=True),
    Shape("/api/embed(dings)?", ollama.Embed, "ollama", ("input", "prompt"), plain=True),
    Shape("/chat/completions", Chat, "openai", ("messages",)),
    Shape("/completions", Chat, "openai", ("messages",), plain=True),
    Shape("/completions", Completion, "openai", ("prompt",), plain=True),
    Shape("/responses(/compact)?", Responses, "openai", _RESPONSES_PROMPTS, plain=True),
    Shape("/embeddings", Embeddings, "openai", ("input",), plain=True),
    Shape("/messages", Messages, "anthropic", ("messages",), plain=True),
    Shape(":(streamR|r)awPredict", Messages, "anthropic", ("anthropic_version",)),
    Shape(":(streamR|r)awPredict", Chat, "gcp.vertex_ai", ("messages",)),
    Shape(":(streamG|g)enerateContent", GenerateContent, "gcp.gemini", ("contents",)),
    Shape(
        ":(embedContent|batchEmbedContents)", EmbedContent, "gcp.gemini", ("content", "requests")
    ),
    Shape("embed[^/]*:predict", EmbedContent, "gcp.vertex_ai", ("instances",)),
    Shape("/v2/chat", cohere.Chat, "cohere", ("messages",), plain=True),
    Shape("/v1/chat", cohere.FirstChat, "cohere", ("message",), plain=True),
    Shape("/v[12]/embed", cohere.Embed, "cohere", ("texts", "inputs", "images"), plain=True),
)
PATH_HINTS = (
    *("chat", "generate", "embed", "embeddings", "completions", "responses", "compact"),
    *("messages", "Content", "Contents", "redict"),
)
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/(?!chat/|embeddings$)([^/:]+)")

# A provider's own client names it, whichever gateway it is pointed at.
_CLIENTS = {
    "OpenAI/": "openai",
    "AzureOpenAI/": "azure.ai.openai",
    "Anthropic": "anthropic",
    "Groq/": "groq",
    "mistral-client": "mistral_ai",
    "cohere/": "cohere",
    "google-genai-sdk/": "gcp.gemini",
}
_CLIENT_NAMES = tuple(prefix + name for name in _CLIENTS for prefix in ("", "Async"))
_CLIENT_BYTES = tuple(name.encode() for name in _CLIENT_NAMES)

# At a known provider every POST is taken to be paid, but for these. Compiled on first use.
_FREE = r"""
    # They count, read, stop or remove something.
    [/:](count_?tokens|computeTokens|input_tokens|(de)?tokenize(-text)?|moderations|check-api-key
        |fetchPredictOperation|validate|cancel|pause|hangup|reject|close|archive|(batch)?delete)/?$
    # They keep files, settings and telemetry.
    |/(files|uploads?|datasets|vector_stores|fileSearchStores|ragCorpora|libraries|assistants|skills
        |prompts|vaults|connectors|environments|(memory|history)_stores|reasoningEngines|webhooks?
        |webhook_endpoints|organizations?|projects/[^/]+/(api_keys|users)|service-accounts|api-keys
        |keys|oauth2?|auth|client_secrets|traces|metrics|logs|telemetry|observability)(/|:|$)
    |/(agents|threads|evals|chat/completions)(/(?!completions|runs|sessions)[^/]+)?/?$(?<!completions)
    |/threads/[^/]+/messages|/conversations/[^/]+/items
    |/api/(show|pull|push|create|copy|blobs/.*|me)$
"""
_STORED_CONVERSATION = re.compile(r"/conversations(/[^/]+)?/?$")  # Mistral's ask a model
_WORK = re.compile("image|video|audio|batch|rerank|ocr", re.IGNORECASE)


class Post(NamedTuple):
    """A request as an HTTP library holds it."""

    host: str
    path: str
    url: object
    header: Callable[[str], Any]
    body: object  # bytes, text or JSON data. None if reading it would use it up.


class Found(NamedTuple):
    reader: type[Exchange]
    provider: str
    request: Fields


class Undecided(Exception):
    """The path is a model's, and the body that would tell cannot be read."""


def names_a_provider(host: str, client: bytes) -> bool:
    return client.startswith(_CLIENT_BYTES) or provider_at(host) is not None


def shapes_at(path: str) -> tuple[Shape, ...]:
    return _matching(path) if path.rstrip("/").endswith(PATH_HINTS) else ()


@lru_cache(maxsize=1024)
def _matching(path: str) -> tuple[Shape, ...]:
    return tuple(shape for shape in _SHAPES if re.search(f"(?:{shape.ending})/?$", path))


def recognise(post: Post) -> Found | None:
    shapes, provider = shapes_at(post.path), provider_at(post.host)
    if provider is None and (client := post.header("user-agent")):
        provider = _maker_of(client)
    if not shapes and (provider is None or _is_free(post.path, provider)):
        return None
    request = _json_of(post)
    if request is None:
        for shape in shapes:
            if provider or not shape.plain:
                return Found(shape.reader, provider or shape.maker, NOTHING)
        if shapes and "json" in (post.header("content-type") or "") and _is_opaque(post):
            raise Undecided
    else:
        names_model = provider or word(request.get("model")) or "/deployments/" in post.path
        for shape in shapes:
            if (names_model or not shape.plain) and _has_prompt(shape, request, provider):
                return Found(shape.reader, provider or shape.maker, request)
    if provider is None or _is_free(post.path, provider):
        return None
    return Found(Unread, provider, request or NOTHING)


def exchange_for(post: Post, found: Found, provider: str | None) -> Exchange:
    """`provider` is what a framework says, which counts where the host says nothing."""
    reader, request = found.reader, found.request
    service = service_at(str(post.url), provider or found.provider)
    in_path = _MODEL_IN_PATH.search(post.path)
    model = word(request.get("model")) or (unquote(in_path[1]) if in_path else None)
    if reader is Unread:
        work = _WORK.search(post.path)
        return Unread(service, request, model=model, operation=work[0].lower() if work else "other")
    by_default = reader in (ollama.Chat, ollama.Generate)
    streamed = ":stream" in post.path or request.get("stream", by_default) is True
    if reader in (GenerateContent, EmbedContent) and in_path:
        model = in_path[1]
    exchange = reader(service, request, model=model, streamed=streamed)
    if streamed and isinstance(exchange, Chat) and service.provider == "openai":
        exchange.why_no_usage = "the stream reported no usage: set stream_options.include_usage"
    return exchange


def _has_prompt(shape: Shape, request: Fields, provider: str | None) -> bool:
    said = items(request.get("messages")) if shape.plain and not provider else ()
    if said and not any("role" in fields(message) for message in said):
        return False  # a chat service's, which has a "model" of another kind
    if shape.maker == "ollama":  # with an empty one, it only loads or unloads the model
        return any(request.get(name) for name in shape.prompts)
    return any(request.get(name) is not None for name in shape.prompts)


def _maker_of(client: object) -> str | None:
    if not isinstance(client, str) or not client.startswith(_CLIENT_NAMES):
        return None
    client = client.removeprefix("Async")
    return next(maker for name, maker in _CLIENTS.items() if client.startswith(name))


def _is_free(path: str, provider: str) -> bool:
    if provider != "mistral_ai" and _STORED_CONVERSATION.search(path):
        return True
    return re.search(_FREE, path, re.VERBOSE | re.IGNORECASE) is not None


def _json_of(post: Post) -> Fields | None:
    body = post.body
    if isinstance(body, bytes | bytearray | str):
        body = decoded(body)
    return fields(body) if isinstance(body, dict) else None


def _is_opaque(post: Post) -> bool:
    return post.body is None or bool(post.header("content-encoding"))
