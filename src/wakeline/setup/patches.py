"""Install and remove all that wakeline changes in other code."""

from typing import Any

from wakeline._runtime.settings import settings
from wakeline.calls import finalisers
from wakeline.integrations import registry, threads
from wakeline.integrations.patching import Patches
from wakeline.pipeline import observers

_threads: list[Patches] = []


def install(integrations: Any = None) -> None:
    registry.install(integrations)
    if not _threads:
        _threads.append(patches := Patches("threads"))
        threads.patch(patches)
        finalisers.watch()


def uninstall() -> None:
    registry.uninstall()
    finalisers.unwatch()
    while _threads:
        _threads.pop().undo()


def _for_gates() -> None:
    """After `instrument()`, its choice of integrations stands."""
    if not settings.instrumented and not _threads:
        install()


observers.patchers.append(_for_gates)
