"""The `openai` package, with its Azure and Bedrock clients."""

import importlib
import sys
from typing import Any

from wakeline._runtime.settings import settings
from wakeline.integrations.models.exchange import Exchange, or_unread
from wakeline.integrations.models.stainless import body_of, is_raw, patch_client, service_of
from wakeline.integrations.openai import background
from wakeline.integrations.openai.chat import Chat, Completion
from wakeline.integrations.openai.embeddings import Embeddings
from wakeline.integrations.openai.responses import Responses
from wakeline.integrations.patching import Patches

_SHAPES: dict[str, type[Exchange]] = {
    "/chat/completions": Chat,
    "/completions": Completion,
    "/embeddings": Embeddings,
    "/responses": Responses,
    "/responses/compact": Responses,
}


def patch(patches: Patches) -> None:
    patch_client(patches, "openai", _open)
    if "openai._httpx2" in sys.modules:
        # openai 2 looks for it in `sys.modules`, and fails if the prices' thread is importing it.
        importlib.import_module("httpx2")
    patches.on_undo(background.forget)


def _open(client: Any, options: Any, streamed: bool) -> Exchange | None:
    path = options.url.partition("?")[0]
    if (shape := _SHAPES.get(path)) is None:
        return background.poll(path, streamed)
    if options.method != "post":
        return None
    return or_unread(_read, shape, client, options, streamed, streamed=streamed)


def _read(shape: type[Exchange], client: Any, options: Any, streamed: bool) -> Exchange:
    request = body_of(options)
    if shape is Responses and request.get("background") is True:
        shape = background.Background
    exchange = shape(service_of(client, "openai"), request, streamed)
    if streamed and isinstance(exchange, Chat):
        # The extra chunk cannot be hidden from a caller who may read the raw bytes.
        exchange.expect_usage(may_ask=settings.stream_usage and not is_raw(options))
    return exchange
