"""The integration named `http`: model requests, known by their shape, whatever sends them."""

from functools import partial
from importlib import import_module
from types import ModuleType

from wakeline.integrations.patching import Patches

_LIBRARIES = ("httpx", "httpx2", "requests", "aiohttp")
# The clients of one generator, which take any exception for a lost connection and try again.
_RETRYING = ("openai", "anthropic", "groq", "cerebras.cloud.sdk", "together", "perplexity")


def patch(patches: Patches) -> None:
    for library in _LIBRARIES:
        patches.when_imported(library, partial(_patch, f"patch_{library.rstrip('2')}", patches))
    for package in _RETRYING:
        patches.when_imported(f"{package}._base_client", partial(_patch, "let_stops_out", patches))


def _patch(function: str, patches: Patches, module: ModuleType) -> None:
    # A program with no HTTP library does not pay for importing the readers.
    getattr(import_module(f"{__name__}.http_libraries"), function)(patches, module)
