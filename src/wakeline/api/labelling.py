"""`context`: labels for the runs and calls inside a block."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from wakeline._runtime.faults import contained
from wakeline._runtime.interrupts import is_interrupt
from wakeline.calls import wrappers
from wakeline.pipeline import scope
from wakeline.pipeline.records import MAX_NAME_LENGTH, NO_LABELS
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.labels import checked, merged, within_limit
from wakeline.schema.limits import flag

F = TypeVar("F", bound=Callable[..., Any])


class _Labelling:
    """Takes a call's place in the wrappers, but sets labels and has no span."""

    replayed = deferred = False
    result: Any = None
    corrected: Any = None
    labels = NO_LABELS
    untie: Callable[[], None] | None = None
    _outside: scope.Snapshot | None = None

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given

    def begin(self) -> None:
        changes: dict[str, Any] = dict(self._given)
        if run_id := changes.pop("run_id", None):
            changes["next_run_id"] = [run_id]
        outer = NO_LABELS if changes.pop("detached", False) else scope.labels(scope.current())
        if custom := changes.get("custom"):
            changes["custom"] = within_limit(merged(outer.custom, custom))
        self.labels = outer._replace(**changes)

    def item_reader(self) -> None:
        return None

    async def begin_async(self) -> None:
        self.begin()

    def enter(self) -> None:
        self._outer_labels = scope.open_labels.get()
        if "detached" in self._given:
            self._outside = scope.swap(scope.detached())
        scope.open_labels.set(self.labels)

    def leave(self) -> None:
        if scope.open_labels.get() is self.labels:
            scope.open_labels.set(self._outer_labels)
            if self._outside:
                scope.swap(self._outside)

    def finish(self, error: BaseException | None = None, result: Any = None) -> None: ...
    async def finish_async(
        self, error: BaseException | None = None, result: Any = None
    ) -> None: ...
    def surface(self, error: BaseException) -> None: ...

    def recover(self, error: BaseException) -> None:
        if is_interrupt(error):
            with contained("restoring labels"):
                self.leave()


class Context:
    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self._open: list[_Labelling] = []

    def __call__(self, function: F) -> F:
        return cast(F, wrappers.wrap(function, lambda *_: _Labelling(self._given)))

    def __enter__(self) -> None:
        self._enter()

    def _enter(self) -> None:
        labelling = _Labelling(self._given)
        labelling.begin()
        labelling.enter()
        labelling.untie = scope.tie_to_generator(sys._getframe(2))
        self._open.append(labelling)

    def __exit__(self, *_: object) -> None:
        current = scope.open_labels.get()
        labelling = next((each for each in self._open if each.labels is current), self._open[-1])
        self._open.remove(labelling)
        if labelling.untie:
            labelling.untie()
        labelling.leave()

    async def __aenter__(self) -> None:
        self._enter()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def context(
    *,
    conversation_id: object = None,
    user_id: object = None,
    case: object = None,
    version: object = None,
    run_id: object = None,
    parent_run_id: object = None,
    labels: Mapping[str, object] | None = None,
    detached: bool = False,
) -> Context:
    """Label what runs inside. Each value is turned into text; one left out is inherited.

    Args:
        conversation_id: Groups the runs of one dialogue.
        user_id: Whom the work is for. Limits, costs and `forget` can go by it.
        case: The task that a run tries, such as a test's id. `compare` pairs runs by it.
        version: Of the agent, such as a commit's id. `compare` sets two against each other.
        run_id: Names the next outermost run, and continues it if it is blocked, paused or failed.
        parent_run_id: Ties outermost runs to a run in another service.
        labels: Your own, such as `{"tenant": "acme"}`. They add to the enclosing ones.
        detached: What runs inside belongs to no enclosing run, and inherits no labels.
    """
    values = {
        "conversation_id": conversation_id,
        "user_id": user_id,
        "case": case,
        "version": version,
        "run_id": run_id,
        "parent_run_id": parent_run_id,
    }
    given = {name: str(value) for name, value in values.items() if value is not None}
    for name in given.keys() & {"run_id", "parent_run_id"}:
        given[name] = given[name].strip()
        if not 0 < len(given[name]) <= MAX_NAME_LENGTH or given[name].lower() == "last":
            raise ConfigurationError(
                f"{name} must have 1 to {MAX_NAME_LENGTH} characters, and cannot be 'last'"
            )
    more: dict[str, Any] = {"detached": True} if flag("detached", detached) else {}
    if labels is not None and (own := checked(labels)):
        more["custom"] = own
    return Context({**{name: text[:MAX_NAME_LENGTH] for name, text in given.items()}, **more})
