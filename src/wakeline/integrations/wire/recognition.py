"""Tell from a POST's path and body whether it asks a model, and in which format."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from wakeline.integrations.models.exchange import Exchange, Unread
from wakeline.integrations.models.fields import NOTHING, Fields, fields, items, word
from wakeline.integrations.models.http import decoded
from wakeline.integrations.models.services import provider_at, service_at


class Shape(NamedTuple):
    endings: str  # of the path, with spaces between
    reader_at: str  # in `integrations`. A program imports only the readers that it needs
    maker: str
    prompts: tuple[str, ...]  # the body has one of these fields
    plain: bool = False  # other services use such paths too, so the request must name a model
    named: str = ""  # the last part of the path has this word

    @property
    def reader(self) -> type[Exchange]:
        return _reader(self.reader_at)


@cache
def _reader(place: str) -> type[Exchange]:
    import pkgutil

    reader: type[Exchange] = pkgutil.resolve_name(f"wakeline.integrations.{place}")
    return reader


_RESPONSES_PROMPTS = ("input", "prompt", "instructions", "previous_response_id", "conversation")
_RAW_PREDICT = ":rawPredict :streamRawPredict"
_CHAT, _MESSAGES = "openai.chat:Chat", "anthropic.messages_api:Messages"
_UNREAD = "models.exchange:Unread"
_SHAPES = (
    Shape("/api/chat", "ollama:Chat", "ollama", ("messages",), plain=True),
    Shape("/api/generate", "ollama:Generate", "ollama", ("prompt", "images"), plain=True),
    Shape("/api/embed /api/embeddings", "ollama:Embed", "ollama", ("input", "prompt"), plain=True),
    Shape("/chat/completions", _CHAT, "openai", ("messages",)),
    Shape("/agents/completions", _CHAT, "mistral_ai", ("messages",)),
    Shape("/completions", _CHAT, "openai", ("messages",), plain=True),
    Shape("/completions", "openai.chat:Completion", "openai", ("prompt",), plain=True),
    Shape(
        "/responses /responses/compact",
        "openai.responses:Responses",
        "openai",
        _RESPONSES_PROMPTS,
        plain=True,
    ),
    Shape("/embeddings", "openai.embeddings:Embeddings", "openai", ("input",), plain=True),
    Shape("/messages", _MESSAGES, "anthropic", ("messages",), plain=True),
    Shape(_RAW_PREDICT, _MESSAGES, "anthropic", ("anthropic_version",)),
    Shape(_RAW_PREDICT, _CHAT, "gcp.vertex_ai", ("messages",)),
    Shape(
        ":generateContent :streamGenerateContent",
        "gemini:GenerateContent",
        "gcp.gemini",
        ("contents",),
    ),
    Shape(
        ":embedContent :batchEmbedContents",
        "gemini:EmbedContent",
        "gcp.gemini",
        ("content", "requests"),
    ),
    Shape(":predict", "gemini:EmbedContent", "gcp.vertex_ai", ("instances",), named="embed"),
    Shape("/v2/chat", "cohere:Chat", "cohere", ("messages",), plain=True),
    Shape("/v1/chat", "cohere:FirstChat", "cohere", ("message",), plain=True),
    Shape(
        "/v1/embed /v2/embed", "cohere:Embed", "cohere", ("texts", "inputs", "images"), plain=True
    ),
    # Paid work that gateways pass on too
    Shape("/images/generations /images/edits", _UNREAD, "openai", ("prompt",), plain=True),
    Shape("/audio/speech", _UNREAD, "openai", ("input",), plain=True),
    Shape(
        "/audio/transcriptions /audio/translations",
        _UNREAD,
        "openai",
        ("file", "file_url", "url"),
        plain=True,
    ),
    Shape("/rerank", _UNREAD, "cohere", ("documents",), plain=True),
    Shape("/ocr", _UNREAD, "mistral_ai", ("document",), plain=True),
)
PATH_HINTS = (
    *("chat", "generate", "embed", "embeddings", "completions", "responses", "compact"),
    *("messages", "Content", "Contents", "redict"),
    *("generations", "edits", "speech", "transcriptions", "translations", "rerank", "/ocr"),
)
_MODEL_IN_PATH = r"/(?:models?|deployments)/(?!chat/|embeddings$)([^/:]+)"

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
# LiteLLM sends its logs with the same client, so only these paths of it are taken to be paid.
_LITELLM = "litellm/"
_LITELLM_WORK = r"(?i)image|video|audio|rerank|/ocr|speech|/fal-ai/|/(listen|interactions|batches)$"
_CLIENT_BYTES = tuple(name.encode() for name in (*_CLIENT_NAMES, _LITELLM))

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
_STORED_CONVERSATION = r"/conversations(/[^/]+)?/?$"  # Mistral's ask a model
_WORK = "(?i)image|video|audio|batch|rerank|ocr"
_FORM_FIELD = rb'form-data; name="(\w+)"(?:\r\n\r\n([^\r]{0,200})\r\n)?'


class Post(NamedTuple):
    """A request as an HTTP library holds it."""

    host: str
    path: str
    url: object
    header: Callable[[str], Any]
    body: object  # bytes, text, JSON data or a form's fields. None if reading it would use it up.
    maker: str | None = None  # of the client, if its headers do not say


class Found(NamedTuple):
    reader: type[Exchange]
    provider: str
    request: Fields
    reader_at: str = ""


class Undecided(Exception):
    """The path is a model's, and the body that would tell cannot be read."""


def names_a_provider(host: str, client: bytes) -> bool:
    return client.startswith(_CLIENT_BYTES) or provider_at(host) is not None


def shapes_at(path: str) -> tuple[Shape, ...]:
    return _matching(path) if path.rstrip("/").endswith(PATH_HINTS) else ()


@lru_cache(maxsize=1024)
def _matching(path: str) -> tuple[Shape, ...]:
    path = path.removesuffix("/")
    return tuple(
        shape
        for shape in _SHAPES
        if path.endswith(tuple(shape.endings.split())) and shape.named in path.rpartition("/")[2]
    )


def provider_of(post: Post) -> str | None:
    return provider_at(post.host) or post.maker or _maker_of(post.header("user-agent"))


def recognise(post: Post) -> Found | None:
    shapes, provider = shapes_at(post.path), provider_of(post)
    if not (shapes or provider) and str(post.header("user-agent")).startswith(_LITELLM):
        provider = "litellm" if re.search(_LITELLM_WORK, post.path) else None
    if not shapes and (provider is None or _is_free(post.path, provider)):
        return None
    request = _fields_of(post)
    if request is None:
        for shape in shapes:
            if provider or not shape.plain:
                return Found(shape.reader, provider or shape.maker, NOTHING, shape.reader_at)
        if shapes and "json" in (post.header("content-type") or "") and _is_opaque(post):
            raise Undecided(f"{post.host}, at {shapes[0].endings.split()[0]}")
    else:
        names_model = provider or word(request.get("model")) or "/deployments/" in post.path
        for shape in shapes:
            if (names_model or not shape.plain) and _has_prompt(shape, request, provider):
                return Found(shape.reader, provider or shape.maker, request, shape.reader_at)
    if provider is None or _is_free(post.path, provider):
        return None
    return Found(Unread, provider, request or NOTHING)


def exchange_for(post: Post, found: Found, provider: str | None) -> Exchange:
    """`provider` is what a framework says, which counts where the host says nothing."""
    reader, request = found.reader, found.request
    service = service_at(str(post.url), provider or found.provider)
    in_path = re.search(_MODEL_IN_PATH, post.path)
    model = word(request.get("model")) or (unquote(in_path[1]) if in_path else None)
    if reader is Unread:
        work = re.search(_WORK, post.path)
        return Unread(service, request, model=model, operation=work[0].lower() if work else "other")
    by_default = found.reader_at in ("ollama:Chat", "ollama:Generate")
    streamed = ":stream" in post.path or request.get("stream", by_default) is True
    if found.reader_at.startswith("gemini:") and in_path:
        model = in_path[1]
    exchange = reader(service, request, model=model, streamed=streamed)
    if streamed and found.reader_at.startswith("openai.chat:") and service.provider == "openai":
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
    if provider != "mistral_ai" and re.search(_STORED_CONVERSATION, path):
        return True
    return re.search(_FREE, path, re.VERBOSE | re.IGNORECASE) is not None


def _fields_of(post: Post) -> Fields | None:
    body = post.body
    if isinstance(body, bytes) and body.startswith(b"--"):  # multipart; a file's value is empty
        parts = re.findall(_FORM_FIELD, body)
        return {name.decode(): value.decode(errors="replace") for name, value in parts}
    if isinstance(body, bytes) and re.match(rb"\w+=", body):  # a form with no file
        return dict(parse_qsl(body.decode(errors="replace")))
    if isinstance(body, bytes | bytearray | str):
        body = decoded(body)
    return fields(body) if isinstance(body, dict) else None


def _is_opaque(post: Post) -> bool:
    return post.body is None or bool(post.header("content-encoding"))
