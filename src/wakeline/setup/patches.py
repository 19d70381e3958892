"""Install all that wakeline changes in other code."""

from typing import Any

from wakeline._runtime.settings import settings
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.calls import finalisers, policies
from wakeline.integrations import registry, threads, unfollowed
from wakeline.integrations.patching import Patches
from wakeline.pipeline import observers


class _ThreadPatches(Part):
    stage = Stage.PATCHES

    def __init__(self) -> None:
        self.patches = Patches("threads")

    def close(self) -> None:
        self.patches.undo()


def install(integrations: Any = None) -> None:
    registry.install(integrations)
    if runtime.find(_ThreadPatches) is None:
        threads.patch(runtime.get(_ThreadPatches).patches)
        finalisers.watch()
    unfollowed.check()


def _for_gates() -> None:
    """After `instrument()`, its choice of integrations stands."""
    from wakeline.integrations import uncovered

    if not settings.instrumented and runtime.find(_ThreadPatches) is None:
        install()
    else:
        unfollowed.check()
    uncovered.watch(registry.is_patched)


def keep_for_gates() -> None:
    """A gate by name outlives `shutdown()`, and stands in the patches."""
    policy = settings.policy
    if policies.gated_names() or (policy and (policy.agents or policy.limits)):
        install()


observers.patchers.append(_for_gates)
