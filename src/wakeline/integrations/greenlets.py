"""Carry the open run into gevent's greenlets, which start with an empty context."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import ModuleType
from typing import Any

from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope


def patch(patches: Patches, loan: Callable[[], scope.Snapshot | None], module: ModuleType) -> None:
    """A greenlet borrows its starter's call, as a thread does."""

    def lend(greenlet: Any) -> None:
        if greenlet.gr_context is None and (here := loan()):
            own = Context()
            own.run(scope.borrowed.set, here)
            greenlet.gr_context = own

    module.Greenlet.add_spawn_callback(lend)
    patches.on_undo(partial(module.Greenlet.remove_spawn_callback, lend))
