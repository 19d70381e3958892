"""The `anthropic` package, with its Bedrock, Vertex and Foundry clients."""

from typing import Any

from wakeline.integrations import client_tools
from wakeline.integrations.anthropic.messages_api import Messages
from wakeline.integrations.models.exchange import Exchange, or_unread, sending
from wakeline.integrations.models.stainless import body_of, patch_client, service_of
from wakeline.integrations.patching import Patches

_BASE = "anthropic._base_client"


def patch(patches: Patches) -> None:
    # Not at the top: the wire reads this API in programs that lack the package.
    from anthropic._base_client import BaseClient, SyncAPIClient

    # Newer clients read a request's generators and files only inside `request`.
    prepares_late = hasattr(SyncAPIClient, "_copy_and_prepare")

    def open_exchange(client: Any, options: Any, streamed: bool) -> Exchange | None:
        if options.url.partition("?")[0] != "/v1/messages" or options.method != "post":
            return None
        return or_unread(read, client, options, streamed, streamed=streamed)

    def read(client: Any, options: Any, streamed: bool) -> Exchange:
        request = body_of(options)
        exchange = Messages(service_of(client, "anthropic"), request, streamed)
        exchange.prompt_comes_later = prepares_late
        return exchange

    patch_client(patches, "anthropic", open_exchange)
    client_tools.patch_anthropic(patches)
    if prepares_late:
        patches.wrap(_BASE, "SyncAPIClient._copy_and_prepare", _record_prompt)
        patches.wrap(_BASE, "AsyncAPIClient._copy_and_prepare", _record_prompt_async)
    if hasattr(BaseClient, "_tracer"):
        patches.wrap(_BASE, "start_api_call_span", _unless_ours)


def _unless_ours(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """The client's own span would carry the same usage as ours."""
    return wrapped(*args, **kwargs) if sending.get() is None else None


def _record_prompt(wrapped: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    return _recorded(wrapped(*args, **kwargs))


async def _record_prompt_async(wrapped: Any, _client: Any, args: Any, kwargs: Any) -> Any:
    return _recorded(await wrapped(*args, **kwargs))


def _recorded(options: Any) -> Any:
    if (exchange := sending.get()) is not None and exchange.prompt_comes_later:
        exchange.prompt_comes_later = False
        exchange.record_prompt(options.json_data)
    return options
