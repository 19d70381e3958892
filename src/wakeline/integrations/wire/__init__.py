"""The integration named `http`: model requests, known by their shape, whatever sends them."""

from functools import partial
from importlib import import_module
from types import ModuleType

from wakeline.integrations.patching import Patches

_LIBRARIES = ("httpx", "httpx2", "requests", "aiohttp")
# The clients of one generator, which take any exception for a lost connection and try again.
_RETRYING = ("openai", "anthropic", "groq", "cerebras.cloud.sdk", "together", "perplexity")
# Where each WebSocket client sends a message
SOCKETS = {
    "aiohttp.client_ws": ("ClientWebSocketResponse.send_str", "ClientWebSocketResponse.send_bytes"),
    "websocket._core": ("WebSocket.send_frame",),
    "websockets.asyncio.client": ("ClientConnection.send",),
    "websockets.sync.client": ("ClientConnection.send",),
}


def patch(patches: Patches) -> None:
    def on_import(library: str, ours: str, function: str) -> None:
        patches.when_imported(library, partial(_patch, ours, function, patches))

    for library in _LIBRARIES:
        on_import(library, "http_libraries", f"patch_{library.rstrip('2')}")
    for package in _RETRYING:
        on_import(f"{package}._base_client", "http_libraries", "let_stops_out")
    for module in SOCKETS:
        on_import(module, "sockets", "patch")


def _patch(ours: str, function: str, patches: Patches, module: ModuleType) -> None:
    # A program with no HTTP library does not pay for importing the readers.
    getattr(import_module(f"{__name__}.{ours}"), function)(patches, module)
