"""The integration named `http`: model requests, known by their shape, whatever sends them."""

from functools import partial
from importlib import import_module
from types import ModuleType

from wakeline.integrations.patching import Patches

_LIBRARIES = ("httpx", "httpx2", "requests", "aiohttp")
# The clients of one generator, which take any exception for a lost connection and try again.
_RETRYING = ("openai", "anthropic", "groq", "cerebras.cloud.sdk", "together", "perplexity")


def patch(patches: Patches) -> None:
    def on_import(library: str, ours: str, function: str) -> None:
        patches.when_imported(library, partial(_patch, ours, function, patches))

    for library in _LIBRARIES:
        on_import(library, "http_libraries", f"patch_{library.rstrip('2')}")
    for package in _RETRYING:
        on_import(f"{package}._base_client", "http_libraries", "let_stops_out")
    on_import("aiohttp", "sockets", "patch_aiohttp")
    for way in "asyncio", "sync":
        on_import(f"websockets.{way}.client", "sockets", "patch_websockets")


def _patch(ours: str, function: str, patches: Patches, module: ModuleType) -> None:
    # A program with no HTTP library does not pay for importing the readers.
    getattr(import_module(f"{__name__}.{ours}"), function)(patches, module)
