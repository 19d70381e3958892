"""A stop leaves LiteLLM's router at once: no retry, no fallback, and no cool-down of a model."""

import asyncio
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from wakeline.integrations import stops
from wakeline.integrations.patching import Patches, Wrapper

# Who is inside a call of LiteLLM. Its background tasks inherit this, and must not be taken for it.
_caller: ContextVar[object] = ContextVar("wakeline.litellm.caller", default=None)


def patch(patches: Patches, functions: list[str]) -> None:
    def patch_router(router: type) -> None:
        for name in functions:
            if name in vars(router):
                patches.wrap(router, name, _entering)

    patch_router(sys.modules["litellm"].Router)
    # In newer releases `Router` only passes each call on to this, which loads on first use.
    patches.when_imported("litellm.router_rust.core", lambda core: patch_router(core.RustCore))


def _entering(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return stops.within(_inside, wrapped, *args, **kwargs)


def past_retries(wrapper: Wrapper) -> Wrapper:
    """For one of LiteLLM's functions, which the router and its own fallbacks call in turn."""
    return lambda *call: stops.within(_inside_or_escaping, wrapper, *call)


def _here() -> object:
    with suppress(RuntimeError):
        return asyncio.current_task() or threading.current_thread()
    return threading.current_thread()


@contextmanager
def _inside() -> Iterator[None]:
    token = _caller.set(_here())
    try:
        with stops.landing():
            yield
    finally:
        with suppress(ValueError):  # a pending coroutine is collected in another context
            _caller.reset(token)


@contextmanager
def _inside_or_escaping() -> Iterator[None]:
    with stops.escaping() if _caller.get() is _here() else nullcontext(), _inside():
        yield
