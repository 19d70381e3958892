"""Carry the open run into greenlets, which start with an empty context."""

import sys
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import ModuleType
from typing import Any

from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope


def patch(patches: Patches, loan: Callable[[], scope.Snapshot | None]) -> None:
    """A greenlet borrows its starter's call, as a thread does."""

    def lend(greenlet: Any) -> None:
        if greenlet.gr_context is None and (here := loan()):
            own = Context()
            own.run(scope.borrowed.set, here)
            greenlet.gr_context = own

    def lend_to_instance(wrapped: Any, greenlet: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        lend(greenlet)

    def lend_to_result(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
        spawned = wrapped(*args, **kwargs)
        lend(spawned[1] if type(spawned) is tuple else spawned)
        return spawned

    def patch_gevent(module: ModuleType) -> None:
        module.Greenlet.add_spawn_callback(lend)
        patches.on_undo(partial(module.Greenlet.remove_spawn_callback, lend))
        patches.wrap(module, "spawn_raw", lend_to_result)

    def patch_eventlet(module: ModuleType) -> None:
        patches.wrap(module, "GreenThread.__init__", lend_to_instance)
        patches.wrap(module, "_spawn_n", lend_to_result)

    def follow_parents(module: ModuleType) -> None:
        scope.lenders.append(lender := partial(_from_parents, module.getcurrent))
        patches.on_undo(partial(scope.lenders.remove, lender))

    patches.when_imported("gevent", patch_gevent)
    patches.when_imported("eventlet.greenthread", patch_eventlet)
    patches.when_imported("greenlet", follow_parents)


def _from_parents(getcurrent: Callable[[], Any]) -> scope.Snapshot | None:
    """A raw greenlet's start cannot be wrapped, so it borrows what is open in its parent."""
    greenlet = getcurrent()
    while greenlet.parent is not None and not _is_hub(greenlet):
        greenlet = greenlet.parent
        if (context := greenlet.gr_context) is None:
            continue
        if execution := context.get(scope.open_execution):
            if type(execution) is scope.Detached:
                return None
            return scope.snapshot()._replace(
                execution=execution, labels=context.get(scope.open_labels)
            )
        if loan := context.get(scope.borrowed):
            return loan  # type: ignore[no-any-return]
    return None


def _is_hub(greenlet: Any) -> bool:
    """A hub is the parent of all that it schedules, whoever started them."""
    gevent, eventlet = sys.modules.get("gevent.hub"), sys.modules.get("eventlet.hubs")
    if isinstance(greenlet, getattr(gevent, "Hub", ())):
        return True
    hub = getattr(getattr(eventlet, "_threadlocal", None), "hub", None)
    return hub is not None and hub.greenlet is greenlet
